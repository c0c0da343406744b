"""Writing simulated events as a paired file in the `replay` layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scouting_sr.core.declaration import ObjectType
from scouting_sr.core.event import Event
from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.simulator import Generated
from scouting_sr.core.interfaces.tables import Array, Table
from scouting_sr.core.io.writers import TreeWriter
from scouting_sr.core.layouts.catalogue import Catalogue
from scouting_sr.core.progress import progress
from scouting_sr.core.simulation.detector import collide
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import PluginError, UsageError
from scouting_sr.schemas.fields import Schema
from scouting_sr.schemas.layout import Layout

LAYOUT = "replay"
_CHUNK = 5000
_EVENTS_PER_BLOCK = 1000


def write_sample(path: Path, declarations: Sequence[ObjectType], catalogue: Catalogue, config: Config) -> None:
    """Events that each hold objects of all the given types. The run number is 1, as in any simulation."""
    total, layout = config.simulation.events, catalogue.get(LAYOUT)
    with TreeWriter(path) as writer, progress("Simulating", total) as advance:
        for first in range(0, total, _CHUNK):
            entries = np.arange(first, min(first + _CHUNK, total), dtype=np.uint64)
            rng = np.random.default_rng([config.seed, first])
            writer.write(*_chunk(rng, entries, declarations, layout, config))
            advance(len(entries), "")


def _chunk(
    rng: np.random.Generator, entries: Array, declarations: Sequence[ObjectType], layout: Layout, config: Config
) -> tuple[dict[str, Array], dict[str, Table]]:
    simulators = [declaration.simulator for declaration in declarations if declaration.simulator]
    for declaration in (declaration for declaration in declarations if not declaration.simulator):
        raise UsageError(f"The plugin '{declaration.name}' has no simulator.", "Give it files to learn from.")
    generated = [simulator.generate(rng, len(entries), config.simulation) for simulator in simulators]
    for declaration, made in zip(declarations, generated, strict=True):
        if not isinstance(made, Generated):
            cause = f"The simulator of '{declaration.name}' returns a {type(made).__name__} from generate."
            raise PluginError(cause, "Return what simulation.single_particles or simulation.particles_of gives.")
    elapsed = (entries + rng.random(len(entries))) / config.simulation.events
    collisions = collide(rng, generated, config.simulation.pileup, elapsed)
    identifiers = {
        "run": np.ones(len(entries), np.uint32),
        "lumi": (1 + entries // _EVENTS_PER_BLOCK).astype(np.uint32),
        "number": np.uint64(config.seed << 32) + entries + np.uint64(1),
    }
    scalars = _branches(layout, "", "event", collisions.event.with_columns(**identifiers), Event.specs())
    scalars["timestamp"] = collisions.event["timestamp"]
    collections: dict[str, Table] = {}
    for declaration, simulator, truth in zip(declarations, simulators, generated, strict=True):
        tables = {"candidates": collisions.online, "tracks": collisions.tracks}
        schemas = declaration.online_tables() | declaration.truth_tables()
        tables |= _checked(
            declaration.name, simulator.reconstruct(rng, truth.primaries, collisions), list(schemas), len(entries)
        )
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


def _checked(owner: str, tables: dict[str, Table], known: Sequence[str], events: int) -> dict[str, Table]:
    """A table that does not add up would make a file that cannot be read."""
    whose = f"The simulator of '{owner}'"
    if not isinstance(tables, dict) or not all(name in known and isinstance(t, Table) for name, t in tables.items()):
        raise PluginError(
            f"{whose} returns something else than named tables from reconstruct.",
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
            f"The layout {LAYOUT} has no section [{owner}.{name}].",
            f"Add it to {LAYOUT}.toml, in the folder that the declaration's `layouts` names.",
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
