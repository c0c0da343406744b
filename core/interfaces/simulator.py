"""The interface between a plugin's simulator and the core's toy detector, which `sr simulate` uses to make events.

The plugin's `Simulator` generates true objects and their particles. The toy detector adds pile-up, and measures the
particles once as the trigger does and once as the offline reconstruction does. The simulator then builds its online and
offline objects from the result.

A `Table` holds flat columns, with offsets that say which rows belong to which event or object.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.schemas.config import SimulationConfig

EXTRA = ".extra"
"""Ends the name of a simulator's table whose columns are written to the file without a section in the layout."""


@dataclass(frozen=True)
class Generated:
    """A plugin's generator-level objects, and the particles that they are made of.

    Attributes:
        primaries: pt (GeV), eta, phi and any other columns, with offsets into the events.
        particles: pt (GeV), eta, phi and pdgId, with offsets into the primaries. Particles that do not start at the
            leading vertex, which is that of the hard collision, also have their true impact parameters dz and dxy (cm).
    """

    primaries: Table
    particles: Table


@dataclass(frozen=True)
class Collisions:
    """Simulated events, with pile-up, as the toy detector saw them. Each table has offsets into the events.

    Attributes:
        event: the event's fields, `vertex_z` in cm, and `lag`, the relative error of the trigger's ECAL calibration.
        online: the trigger's particle-flow candidates, with pt, eta, phi, pdgId, dz, dxy, their significances dzSig and
            dxySig, normChi2, and vertex. That is 0 for the leading vertex, positive for pile-up, and -1 for none.
        offline: the offline candidates, with the same columns.
        tracks: the trigger's pixel tracks, whether or not a candidate was made from them.
        pileup: the true pt, eta and phi of the objects that simulators have made in `generate_pileup`.
    """

    event: Table
    online: Table
    offline: Table
    tracks: Table
    pileup: Table

    def of_events(self, name: str, table: Table) -> Array:
        """Return the event's column `name`, repeated for each row of `table`."""
        return np.repeat(self.event[name], np.diff(table.offsets))


@runtime_checkable
class Simulator(Protocol):
    """Generates and reconstructs one object type, using the core's toy detector for the step between."""

    def generate(self, rng: np.random.Generator, events: int, settings: SimulationConfig) -> Generated:
        """Return this type's generator-level objects for the given number of events."""

    def reconstruct(self, rng: np.random.Generator, primaries: Table, collisions: Collisions) -> dict[str, Table]:
        """Return the tables "online" and "offline", and any others of this type, with offsets into the events.

        A table with no offsets has one row for each event. A table "NAME.extra" holds branches that the layout does not
        name. If NAME is another of the tables, such as "offline", they join its collection, and need the same rows.
        Otherwise NAME is a collection of its own, such as "GenPart", to which several simulators may add rows.
        """


@runtime_checkable
class WithPileUp(Protocol):
    """A `Simulator` whose type of object is also made by pile-up collisions."""

    def generate_pileup(self, rng: np.random.Generator, n_collisions: Array) -> Generated:
        """Return the objects that pile-up makes, given the number of pile-up collisions in each event."""


@runtime_checkable
class OwnDetector(Protocol):
    """A simulator that makes whole events by itself, without the toy detector."""

    @property
    def layout(self) -> str:
        """The name of the built-in layout, the mapping of fields to branches, with which its files are written."""

    def simulate(self, rng: np.random.Generator, events: int, settings: SimulationConfig) -> dict[str, Table]:
        """Return the type's online and true tables, by name, for the given number of events.

        A column of the table "event" that is not a declared field is written under its own name.
        """
