"""`sr simulate`: writing a ROOT file of toy events that has both online and offline objects.

Each plugin's simulator makes the events, and its layout gives the names of the branches. The file is written under a
temporary name (a `Draft`), and renamed once it is complete.
"""

import functools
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

_IDENTIFIER_BRANCHES = {"run", "luminosityBlock", "event"}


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
    """Write a ROOT file of toy events with online and offline objects, in the layout of the types' simulators.

    Args:
        object: the name or the declaration of an object type, a list of them, or "all". The types that these build on
            are simulated too.
        out: the file to write.
        events: the number of events. By default the configuration gives it.
        seed: the random seed. Different seeds also give different event numbers.
        config: "default", "paper" for the published method that docs/method.md describes, a TOML file, or the settings
            themselves.
        plugins: Python files with plugins that are not installed.
        overwrite: replace an earlier toy simulation. No other file is ever replaced.

    Returns:
        The path of the file.

    Raises:
        UsageError: if a type has no simulator, or a file is in the way.
    """
    path = local_path(out, "--out")
    settings = load_config(config).overridden(events=events, seed=seed)
    registry = Registry(plugins)
    requested = registry.several(object)
    with_earlier_stages = registry.with_needs(requested)
    declarations = to_simulate(with_earlier_stages, every=means_all(object))
    # Check for a file in the way now, to fail before the slow simulation, and again just before the rename.
    _writable_path(path, overwrite)
    # MOUNTED is the ordinary file system. `writing` turns its errors into messages for the user.
    with writing(path), Draft(MOUNTED, path, subject=path.name) as draft:
        with MOUNTED.creating(draft.path):
            write_sample(draft.path, declarations, LayoutCatalogue(registry, declarations), settings)
        draft.publish_in_turn(functools.partial(_writable_path, path, overwrite))
    return path


def _writable_path(path: Path, overwrite: bool) -> Path:
    """Return the path, or raise if a file is there that must not be replaced."""
    if not os.path.lexists(path):
        return path
    if not _is_toy_simulation(path):
        cause = f"{path} already exists, and was not written by sr simulate."
        raise UsageError(cause, "Move it away, or choose another file with --out.")
    if not overwrite:
        raise UsageError(f"{path} already exists.", "Choose another file with --out, or replace it with --overwrite.")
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
            identifiers = source.branches.keys() & _IDENTIFIER_BRANCHES
            if not identifiers:
                return True
            first_event = source.head(identifiers)
    except DataError:
        return False
    if first_event is None:
        return False
    # In a toy file, run, luminosity block and event number all start at 1. The seed is in the event number's upper
    # 32 bits, so only the lower 32 are compared.
    numbers = [int(value) for column in first_event.columns.values() for value in column.values]
    return all(number % 2**32 == 1 for number in numbers)
