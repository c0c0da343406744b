"""What a plugin's simulator and the core's detector simulation hand each other."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.schemas.config import SimulationConfig


@dataclass(frozen=True)
class Generated:
    """A plugin's true objects and the particles that they are made of."""

    primaries: Table
    """pt, eta, phi and any other columns, with offsets into the events."""
    particles: Table
    """pt, eta, phi and pdgId, with offsets into the primaries."""


@dataclass(frozen=True)
class Collisions:
    """Simulated events as the detector saw them."""

    event: Table
    """The event fields, `vertex_z` in cm, and `lag`: the relative error of the trigger's ECAL calibration."""
    online: Table
    """The trigger's candidates: pt, eta, phi, pdgId, dz, dxy, normChi2."""
    offline: Table
    """The offline candidates, with the same columns."""
    tracks: Table
    """The trigger's pixel tracks, promoted or not."""

    def of_events(self, name: str, table: Table) -> Array:
        """An event column, repeated for the rows of `table`."""
        return np.repeat(self.event[name], np.diff(table.offsets))


@runtime_checkable
class OwnDetector(Protocol):
    """A simulator that makes whole events by itself."""

    @property
    def layout(self) -> str:
        """The built-in layout that its files are written in."""

    def simulate(self, rng: np.random.Generator, events: int, settings: SimulationConfig) -> dict[str, Table]:
        """The type's online and true tables, by name. A column of "event" that is no field is written as it is."""


@runtime_checkable
class Simulator(Protocol):
    """Puts its objects into the toy detector that all such simulators share."""

    def generate(self, rng: np.random.Generator, events: int, settings: SimulationConfig) -> Generated:
        """Put this type's objects into each of so many events."""

    def reconstruct(self, rng: np.random.Generator, primaries: Table, collisions: Collisions) -> dict[str, Table]:
        """The tables "online" and "offline", and any others of this type's own, with offsets into the events.

        A table with no offsets has one row per event.
        """
