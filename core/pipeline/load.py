"""Loading models for use, with the earlier stages that they were trained on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from scouting_sr.core.dataset.plan import require_learning
from scouting_sr.core.declaration import ObjectType
from scouting_sr.core.io.paths import Files, as_list
from scouting_sr.core.layouts.catalogue import Catalogue
from scouting_sr.core.model.fixed import FixedModel
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.stages import Stages
from scouting_sr.core.pipeline.folder import read_record
from scouting_sr.core.progress import log
from scouting_sr.core.registry import Registry
from scouting_sr.schemas.errors import DataError, UsageError


def load(run: str | Path, *, models: Files = (), device: str = "cpu", plugins: Sequence[str | Path] = ()) -> Model:
    """The model of a run folder, checked against its checksums and its reference values. Or a fixed algorithm.

    Args:
        models: its earlier stages, if they are neither beside it nor where they were during training.
    """
    registry = Registry(plugins)
    given = [model for folder in as_list(models) for model in load_all(Path(folder), registry)]
    return fixed_algorithm(Path(run), registry) or link_stages(load_model(Path(run), device, registry), given)


def load_model(run: Path, device: str, registry: Registry) -> Model:
    """A model carries its own declaration, so it outlives changes to its plugin. The user is told of them."""
    if types := read_record(run).get("objects"):
        raise UsageError(f"{run} holds several models.", f"Give one of its folders, such as {run / types[0]}.")
    if fixed := fixed_algorithm(run, registry):
        require_learning(fixed.declaration)
    model = Model(run, device)
    name = model.declaration.name
    installed = [_as_configured(found, model) for found in registry.types if found.name == name]
    stored = "The model uses its stored declaration."
    if not installed:
        log.warning("The plugin of the model in %s, '%s', is not installed. %s", run, name, stored)
    elif all(found.fingerprint() != model.declaration.fingerprint() for found in installed):
        log.warning("The plugin '%s' has changed since the model in %s was trained. %s", name, run, stored)
    return model


def _as_configured(declaration: ObjectType, model: Model) -> ObjectType:
    with suppress(UsageError):
        return declaration.configured(model.manifest.config)
    return declaration


def fixed_algorithm(name: Path, registry: Registry, layout: str | Path | None = None) -> Model | None:
    """The model of a type that learns nothing, unless a run folder has that name."""
    if read_record(name) or not registry.providers(str(name).lower()):
        return None
    declaration = registry.get(str(name))
    if declaration.learns:
        return None
    return FixedModel.of(declaration, Catalogue(registry.types).choice(declaration, layout).layouts)


def load_all(folder: Path, registry: Registry, layout: str | Path | None = None) -> list[Model]:
    """The model of a run folder, or each model of a run of several object types."""
    if fixed := fixed_algorithm(folder, registry, layout):
        return [fixed]
    return [load_model(folder / name, "cpu", registry) for name in read_record(folder).get("objects", [""])]


def link_stages(model: Model, given: Sequence[Model]) -> Model:
    """Attach the very models that `model` was trained on. Another model of the same type is refused."""
    for name, stage in model.manifest.origin.stages.items():
        offered = [other for other in given if other.declaration.name == name]
        places = [] if offered else [model.folder.resolve().parent.parent / name, Path(stage.folder)]
        for place in places:
            with suppress(DataError):
                offered.append(Model(place, str(model.device)))
        found = next((other for other in offered if other.hash == stage.hash), None)
        if found is None:
            problem = f"{offered[0].folder} is another" if offered else "it cannot be found"
            raise DataError(
                f"The model in {model.folder} was trained on the {name} model {stage.hash[:12]} from "
                f"{stage.folder}, and {problem}.",
                f"Give that model with --model, or train {model.declaration.name} again on the one that you want.",
            )
        model.stages[name] = link_stages(found, given)
    return model


def given_models(folders: Sequence[str], users: Sequence[ObjectType], registry: Registry) -> dict[str, Model]:
    """The earlier stages that --model names, by object type."""
    needed, given = {name for declaration in users for name in declaration.needs}, dict[str, Model]()
    for folder in folders:
        found = load_all(Path(folder), registry)
        useful = [model for model in found if model.declaration.name in needed]
        if not useful:
            cause = f"{folder} holds no model that {' or '.join(declaration.name for declaration in users)} builds on."
            raise UsageError(
                cause, f"Give a model of: {', '.join(sorted(needed))}." if needed else "Leave --model out."
            )
        for model in useful:
            if given.setdefault(model.declaration.name, link_stages(model, found)).hash != model.hash:
                raise UsageError(f"Two {model.declaration.name} models were given.", "Give one of each type.")
    return given


def stages_for(declaration: ObjectType, models: dict[str, Model], device: str) -> Stages | None:
    chosen = {name: models[name].pointer() for name in declaration.needs if name in models}
    if not chosen and (declaration.stands_alone or not declaration.needs):
        return None
    if not chosen:
        raise UsageError(
            f"{declaration.name} is a second stage: it needs a model of one or more of {', '.join(declaration.needs)}.",
            "Give their run folders with --model, or train them too with --object all.",
        )
    return Stages(chosen, device)
