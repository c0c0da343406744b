"""Loading a model for use."""

from collections.abc import Sequence
from pathlib import Path

from scouting_sr.core.model.model import Model
from scouting_sr.core.progress import log
from scouting_sr.core.registry import Registry


def load(run: str | Path, *, device: str = "cpu", plugins: Sequence[str | Path] = ()) -> Model:
    """The model of a run folder, checked against its checksums and its reference values."""
    return load_model(Path(run), device, Registry(plugins))


def load_model(run: Path, device: str, registry: Registry) -> Model:
    """A model carries its own declaration, so it outlives changes to its plugin. The user is told of them."""
    model = Model(run, device)
    name = model.declaration.name
    installed = [found.variant(model.manifest.config.base) for found in registry.types if found.name == name]
    if not installed:
        log.warning(
            "The plugin of the model in %s, '%s', is not installed. The model uses its stored declaration.", run, name
        )
    elif all(found.fingerprint() != model.declaration.fingerprint() for found in installed):
        log.warning(
            "The plugin '%s' has changed since the model in %s was trained. The model uses its stored declaration.",
            name,
            run,
        )
    return model
