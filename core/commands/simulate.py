"""`sr simulate`: a paired file from the plugins' simulators."""

import os
from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.interfaces.registry import Registry, Wanted, means_all
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.output.atomic import writing
from scouting_sr.core.io.output.drafts import Draft
from scouting_sr.core.io.output.filesystems import MOUNTED
from scouting_sr.core.io.output.writers import TREE, TreeWriter
from scouting_sr.core.simulation.sample import to_simulate, write_sample
from scouting_sr.schemas.config import ConfigLike, load_config
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path


def simulate(
    object: Wanted,
    out: str | Path,
    *,
    events: int | None = None,
    seed: int | None = None,
    config: ConfigLike = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Path:
    """Write events with both views of one or more object types, in the built-in layout of their simulator.

    `overwrite` replaces an earlier toy simulation, and no other file.
    """
    path = local_path(out, "--out")
    settings = load_config(config).overridden(events=events, seed=seed)
    registry = Registry(plugins)
    declarations = to_simulate(registry.with_needs(registry.several(object)), every=means_all(object))

    def path_if_free() -> Path:
        if not os.path.lexists(path):
            return path
        if not _is_toy_simulation(path):
            cause = f"{path} already exists, and was not written by sr simulate."
            raise UsageError(cause, "Move it away, or choose another file with --out.")
        if not overwrite:
            cause = f"{path} already exists."
            raise UsageError(cause, "Choose another file with --out, or replace it with --overwrite.")
        return path

    path_if_free()
    with writing(path), Draft(MOUNTED, path, subject=path.name) as draft:
        with MOUNTED.creating(draft.path):
            write_sample(draft.path, declarations, LayoutCatalogue(registry, declarations), settings)
        draft.publish_in_turn(path_if_free)
    return path


def _is_toy_simulation(path: Path) -> bool:
    """Recognise a simulated file of any version by how it is stored, and by how its first event is numbered."""
    try:
        with open_file(str(path)) as file:
            if file.root is None or file.root.classnames(cycle=False) != {TREE: "TTree"}:
                return False
            if file.root.file.compression != TreeWriter.compression:
                return False
            source = file.source(TREE)
            numbering = source.branches.keys() & {"run", "luminosityBlock", "event"}
            first = source.head(numbering) if numbering else None
    except DataError:
        return False
    if first is None:
        return not numbering
    # The upper half of an event number holds the seed.
    return all(int(value) % 2**32 == 1 for column in first.columns.values() for value in column.values)
