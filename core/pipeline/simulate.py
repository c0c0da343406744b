"""`sr simulate`: a paired file from the plugins' simulators."""

from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.io.atomic import atomic
from scouting_sr.core.layouts.catalogue import Catalogue
from scouting_sr.core.registry import Registry, Wanted, means_all
from scouting_sr.core.simulation.sample import to_simulate, write_sample
from scouting_sr.schemas.config import ConfigLike, load_config
from scouting_sr.schemas.errors import UsageError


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
    """Write events with both views of one or more object types, in the built-in layout of their simulator."""
    settings, registry, path = load_config(config).overridden(events=events, seed=seed), Registry(plugins), Path(out)
    declarations = to_simulate(registry.with_needs(registry.several(object)), every=means_all(object))
    if path.is_dir() or (path.exists() and not overwrite):
        raise UsageError(
            f"{path} already exists.", "Choose another file with --out, or replace a file with --overwrite."
        )
    with atomic(path) as partial:
        write_sample(partial, declarations, Catalogue([*declarations, *registry.types]), settings)
    return path
