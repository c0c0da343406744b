"""Run the plugins' simulators, and write a ROOT file whose events hold both the online and the offline objects.

`sr simulate` calls this, and so do other commands when they are to run on simulated events. A declaration
(`ObjectType`) is a plugin's description of one type of physics object, and names its simulator. A `Simulator`
uses the toy detector in `detector.py`, which several types can share in one event. An `OwnDetector` makes whole events
by itself.

A simulator returns tables, which are named sets of columns. A layout says which branch of a file holds which column.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scouting_sr.core._util.progress import progress
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.simulator import EXTRA, Generated, OwnDetector, Simulator, WithPileUp
from scouting_sr.core.interfaces.tables import Array, Columns, Table
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.layouts.inheritance import one_type_per_collection
from scouting_sr.core.io.output.writers import TreeWriter
from scouting_sr.core.simulation.branches import SimulatedType, to_branches
from scouting_sr.core.simulation.detector import collide
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import PluginError, UsageError

_SHARED_DETECTOR_LAYOUT = "replay"
"""The name of the built-in layout in which the toy detector's files are written."""
_EVENTS_PER_CHUNK = 5000
_EVENTS_PER_LUMI_BLOCK = 1000
_DEFAULT_PILEUP = 15.0


def layout_of(declaration: ObjectType) -> str:
    """Return the name of the built-in layout that a type's simulated files are in."""
    if isinstance(declaration.simulator, OwnDetector):
        return declaration.simulator.layout
    return _SHARED_DETECTOR_LAYOUT


def to_simulate(declarations: Sequence[ObjectType], *, every: bool) -> list[ObjectType]:
    """Return the object types to put into one file.

    `every` says that the user asked for all types. Only those that use the shared toy detector are then kept, because a
    file cannot hold two detectors.
    """
    if not every:
        return list(declarations)
    return [declaration for declaration in declarations if isinstance(declaration.simulator, Simulator)]


def write_sample(path: Path, declarations: Sequence[ObjectType], catalogue: LayoutCatalogue, config: Config) -> None:
    """Simulate events that each hold objects of all the given types, and write them to a ROOT file."""
    _check_one_detector(declarations)
    n_events = config.simulation.events
    layout = catalogue.get(layout_of(declarations[0]))
    declarations = one_type_per_collection(declarations, layout)
    with TreeWriter(path) as writer, progress("Simulating", n_events) as advance:
        for first in range(0, n_events, _EVENTS_PER_CHUNK):
            entries = np.arange(first, min(first + _EVENTS_PER_CHUNK, n_events), dtype=np.uint64)
            rng = np.random.default_rng([config.seed, first])
            event, simulated = _simulate_chunk(rng, entries, declarations, config)
            event = event.with_columns(**_identifiers(entries, config.seed))
            writer.write(*to_branches(layout, event, simulated))
            advance(len(entries), "")


def _check_one_detector(declarations: Sequence[ObjectType]) -> None:
    """Raise unless each type has a simulator, and all use the shared detector or the very same simulator."""
    for declaration in declarations:
        if not declaration.simulator:
            raise UsageError(f"The plugin '{declaration.name}' has no simulator.", "Give it files to learn from.")
    first = declarations[0]
    for other in declarations[1:]:
        both_in_shared_detector = layout_of(first) == layout_of(other) == _SHARED_DETECTOR_LAYOUT
        if not both_in_shared_detector and other.simulator != first.simulator:
            cause = f"{first.name} and {other.name} are simulated in different detectors, so no file holds both."
            raise UsageError(cause, "Take one at a time.")


def _identifiers(entries: Array, seed: int) -> Columns:
    """Return run, lumi and event numbers. The run is 1, as in any simulation, and two seeds share no event number."""
    return {
        "run": np.ones(len(entries), np.uint32),
        "lumi": (1 + entries // _EVENTS_PER_LUMI_BLOCK).astype(np.uint32),
        "number": np.uint64(seed << 32) + entries + np.uint64(1),
    }


def _simulate_chunk(
    rng: np.random.Generator, entries: Array, declarations: Sequence[ObjectType], config: Config
) -> tuple[Table, list[SimulatedType]]:
    """Return the table "event" of these entries of the file, and each type's other tables."""
    simulator = declarations[0].simulator
    if not isinstance(simulator, OwnDetector):
        return _simulate_in_shared_detector(rng, entries, declarations, config)
    tables = simulator.simulate(rng, len(entries), config.simulation)
    _check_tables(declarations[0], tables, len(entries))
    event = tables.pop("event", Table({}))
    return event, [SimulatedType(declaration, tables) for declaration in declarations]


def _simulate_in_shared_detector(
    rng: np.random.Generator, entries: Array, declarations: Sequence[ObjectType], config: Config
) -> tuple[Table, list[SimulatedType]]:
    """Generate every type's objects, pass them through the detector together, and let each type reconstruct its own."""
    settings = config.simulation
    n_events = len(entries)
    simulators = [each.simulator for each in declarations if isinstance(each.simulator, Simulator)]
    generated = [simulator.generate(rng, n_events, settings) for simulator in simulators]
    for declaration, truth in zip(declarations, generated, strict=True):
        if not isinstance(truth, Generated):
            cause = f"The simulator of '{declaration.name}' returns a {type(truth).__name__} from generate."
            raise PluginError(cause, "Return what simulation.single_particles or simulation.particles_of gives.")

    # Each event's time, as a fraction of the data taking.
    elapsed = (entries + rng.random(n_events)) / settings.events
    pileup = _DEFAULT_PILEUP if settings.pileup is None else settings.pileup
    pileup_simulators = [simulator for simulator in simulators if isinstance(simulator, WithPileUp)]
    collisions = collide(rng, generated, pileup, elapsed, pileup_simulators)

    shared_tables = {"candidates": collisions.online, "tracks": collisions.tracks}
    simulated = []
    for declaration, simulator, truth in zip(declarations, simulators, generated, strict=True):
        tables = simulator.reconstruct(rng, truth.primaries, collisions)
        _check_tables(declaration, tables, n_events)
        simulated.append(SimulatedType(declaration, shared_tables | tables))

    # The event's other columns are true values, which no file would have.
    recorded = (*Event.specs(), "timestamp")
    event = Table({name: values for name, values in collisions.event.columns.items() if name in recorded})
    return event, simulated


def _check_tables(declaration: ObjectType, tables: dict[str, Table], n_events: int) -> None:
    """Raise if a plugin's simulator has returned tables that would make a file that cannot be read."""
    culprit = f"The simulator of '{declaration.name}'"
    allowed = [*declaration.online_tables(), *declaration.truth_tables()]
    if isinstance(declaration.simulator, OwnDetector) and isinstance(tables, dict):
        allowed += tables  # The simulator may also return tables for other types, so any name is allowed.
    are_named_tables = isinstance(tables, dict) and all(
        (name in allowed or str(name).endswith(EXTRA)) and isinstance(table, Table) for name, table in tables.items()
    )
    if not are_named_tables:
        remedy = f"Return a dict of Tables, with keys from: {', '.join(allowed)}, NAME{EXTRA}."
        raise PluginError(f"{culprit} returns something other than named tables.", remedy)

    for name, table in tables.items():
        if table.offsets is not None and len(table.offsets) != n_events + 1:
            cause = f"{culprit} gives '{name}' offsets that are not into the events."
            raise PluginError(cause, "Use those of the primaries.")
        n_rows = n_events if table.offsets is None else table.offsets[-1]
        for field, values in table.columns.items():
            if np.shape(values) != (n_rows,):
                cause = f"{culprit} gives {name}.{field} the shape {np.shape(values)}, for {n_rows} rows."
                raise PluginError(cause, "Give one value per row.")
