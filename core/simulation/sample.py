"""Writing simulated events as a paired file, in a built-in layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scouting_sr.core._util.progress import progress
from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.event import Event
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.simulator import Generated, OwnDetector, Simulator
from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.output.writers import TreeWriter
from scouting_sr.core.simulation.detector import collide
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import PluginError, UsageError
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.layout import Layout

LAYOUT = "replay"
_CHUNK = 5000
_EVENTS_PER_BLOCK = 1000
_PILEUP = 15.0

Made = list[tuple[ObjectType, dict[str, Table]]]


def layout_of(declaration: ObjectType) -> str:
    return declaration.simulator.layout if isinstance(declaration.simulator, OwnDetector) else LAYOUT


def to_simulate(declarations: Sequence[ObjectType], *, every: bool) -> list[ObjectType]:
    """If `every` type was asked for, those of the shared detector."""
    return [d for d in declarations if not every or isinstance(d.simulator, Simulator)]


def write_sample(path: Path, declarations: Sequence[ObjectType], catalogue: LayoutCatalogue, config: Config) -> None:
    """Events that each hold objects of all the given types. The run number is 1, as in any simulation."""
    for declaration in (declaration for declaration in declarations if not declaration.simulator):
        raise UsageError(f"The plugin '{declaration.name}' has no simulator.", "Give it files to learn from.")
    first_type = declarations[0]
    for other in declarations:
        if other.simulator != first_type.simulator and {layout_of(other), layout_of(first_type)} != {LAYOUT}:
            cause = f"{first_type.name} and {other.name} are simulated in different detectors, so no file holds both."
            raise UsageError(cause, "Take one at a time.")
    total, layout = config.simulation.events, catalogue.get(layout_of(first_type))
    with TreeWriter(path) as writer, progress("Simulating", total) as advance:
        for first in range(0, total, _CHUNK):
            entries = np.arange(first, min(first + _CHUNK, total), dtype=np.uint64)
            rng = np.random.default_rng([config.seed, first])
            writer.write(*_chunk(rng, entries, declarations, layout, config))
            advance(len(entries), "")


def _chunk(
    rng: np.random.Generator, entries: Array, declarations: Sequence[ObjectType], layout: Layout, config: Config
) -> tuple[dict[str, Array], dict[str, Table]]:
    simulator = declarations[0].simulator
    if isinstance(simulator, OwnDetector):
        tables = _checked(declarations[0], simulator.simulate(rng, len(entries), config.simulation), len(entries))
        event, made = tables.pop("event", Table({})), [(declaration, tables) for declaration in declarations]
    else:
        event, made = _in_shared_detector(rng, entries, declarations, config)
    identifiers = {
        "run": np.ones(len(entries), np.uint32),
        "lumi": (1 + entries // _EVENTS_PER_BLOCK).astype(np.uint32),
        "number": np.uint64(config.seed << 32) + entries + np.uint64(1),
    }
    scalars = _branches(layout, "", "event", event.with_columns(**identifiers), Event.specs())
    scalars |= {name: values for name, values in event.columns.items() if name not in Event.specs()}
    collections: dict[str, Table] = {}
    for declaration, tables in made:
        schemas = declaration.online_tables() | declaration.truth_tables()
        for name, table in tables.items():
            for branch, values in _branches(layout, declaration.name, name, table, schemas.get(name, {})).items():
                prefix, _, field = branch.partition("_")
                if table.offsets is None:
                    scalars[branch] = values
                elif field:
                    collections[prefix] = collections.get(prefix, Table({}, table.offsets)).with_columns(
                        **{field: values}
                    )
                else:
                    raise PluginError(
                        f"The branch {branch} of '{declaration.name}' cannot be simulated.", "Name it PREFIX_field."
                    )
    return scalars, collections


def _in_shared_detector(
    rng: np.random.Generator, entries: Array, declarations: Sequence[ObjectType], config: Config
) -> tuple[Table, Made]:
    simulators = [d.simulator for d in declarations if isinstance(d.simulator, Simulator)]
    generated = [simulator.generate(rng, len(entries), config.simulation) for simulator in simulators]
    for declaration, truth in zip(declarations, generated, strict=True):
        if not isinstance(truth, Generated):
            cause = f"The simulator of '{declaration.name}' returns a {type(truth).__name__} from generate."
            raise PluginError(cause, "Return what simulation.single_particles or simulation.particles_of gives.")
    elapsed, pileup = (entries + rng.random(len(entries))) / config.simulation.events, config.simulation.pileup
    collisions = collide(rng, generated, _PILEUP if pileup is None else pileup, elapsed)
    shared = {"candidates": collisions.online, "tracks": collisions.tracks}
    made = [
        (
            declaration,
            shared | _checked(declaration, simulator.reconstruct(rng, truth.primaries, collisions), len(entries)),
        )
        for declaration, simulator, truth in zip(declarations, simulators, generated, strict=True)
    ]
    written = {
        name: values for name, values in collisions.event.columns.items() if name in (*Event.specs(), "timestamp")
    }
    return Table(written), made


def _checked(declaration: ObjectType, tables: dict[str, Table], events: int) -> dict[str, Table]:
    """A table that does not add up would make a file that cannot be read."""
    whose, known = f"The simulator of '{declaration.name}'", [*declaration.online_tables(), *declaration.truth_tables()]
    if isinstance(declaration.simulator, OwnDetector) and isinstance(tables, dict):
        known += tables  # It may serve several types, of which this one reads less.
    if not isinstance(tables, dict) or not all(name in known and isinstance(t, Table) for name, t in tables.items()):
        raise PluginError(
            f"{whose} returns something else than named tables.",
            f"Return a dict of Tables, with keys from: {', '.join(known)}.",
        )
    for name, table in tables.items():
        if table.offsets is not None and len(table.offsets) != events + 1:
            raise PluginError(
                f"{whose} gives '{name}' offsets that are not into the events.", "Use those of the primaries."
            )
        rows = events if table.offsets is None else table.offsets[-1]
        for field, values in table.columns.items():
            if np.shape(values) != (rows,):
                raise PluginError(
                    f"{whose} gives {name}.{field} the shape {np.shape(values)}, for {rows} rows.",
                    "Give one value per row.",
                )
    return tables


def _branches(layout: Layout, owner: str, name: str, table: Table, schema: Schema) -> dict[str, Array]:
    """The layout read backwards: a column goes to the branch that its field would be read from."""
    sections = layout.find(owner, name)
    if not sections:
        raise PluginError(
            f"The layout {layout.name} has no section [{owner}.{name}].",
            f"Add it to {layout.name}.toml, in the folder that the declaration's `layouts` names.",
        )
    branches = {}
    for field, entry in sections[0].entries.items():
        if field in table and entry.alternatives and (branch := parse(entry.alternatives[0])).is_name:
            values = np.asarray(table[field])
            integer = schema[field].dtype == "int32" if field in schema else values.dtype.kind == "i"
            branches[branch.names[0]] = (
                values if values.dtype.kind == "u" else values.astype(np.int32 if integer else np.float32)
            )
    return branches
