"""Loading models for use, with the earlier stages that they were trained on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands.run_folder import read_record
from scouting_sr.core.dataset.plan import require_learning
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.paths import Files, as_list
from scouting_sr.core.model.fixed import FixedModel
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.stages import Stages
from scouting_sr.core.model.storage import STAGES
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.manifest import Origin


def load(run: str | Path, *, models: Files = (), device: str = "cpu", plugins: Sequence[str | Path] = ()) -> Model:
    """The model of a run folder, checked against its checksums and its reference values. Or a fixed algorithm.

    Args:
        models: the earlier stages of a model of format version 1, if they are neither beside it nor where they were
            during training. Later models carry their own.
    """
    registry = Registry(plugins)
    folder = local_path(run, "The run folder")
    given = {name: load_all(Path(name), registry) for name in as_list(models)}
    offered = [model for found in given.values() for model in found]
    model = fixed_algorithm(folder, registry) or link_stages(load_model(folder, device, registry), offered)
    used = {stage.hash for stage in _every_stage(model)}
    for name, found in given.items():
        if not any(other.hash in used for other in found):
            raise UsageError(
                f"The model in {model.folder} was not trained on the model in {name}, so it cannot use it.",
                f"Leave --model out, or train {model.declaration.name} again on that model.",
            )
    return model


def load_model(run: Path, device: str, registry: Registry) -> Model:
    """A model carries its own declaration, so it outlives changes to its plugin. The user is told of them."""
    local_path(run, "The run folder")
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
    return FixedModel.of(declaration, LayoutCatalogue(registry).choice(declaration, layout).layouts)


def load_all(folder: Path, registry: Registry, layout: str | Path | None = None) -> list[Model]:
    """The model of a run folder, or each model of a run of several object types."""
    local_path(folder, "--model")
    if fixed := fixed_algorithm(folder, registry, layout):
        return [fixed]
    return [load_model(folder / name, "cpu", registry) for name in read_record(folder).get("objects", [""])]


def link_stages(model: Model, given: Sequence[Model]) -> Model:
    """Attach the very models that `model` was trained on."""
    model.stages = find_stages(model.manifest.origin, model.folder, given, str(model.device))
    return model


def find_stages(origin: Origin, folder: Path, given: Sequence[Model], device: str) -> dict[str, Model]:
    """Return the earlier stages of the model or dataset in `folder`, by object type.

    It carries copies of them. One of format version 1 does not, so its stages are also looked for among the `given`
    models, beside its run folder, and where they were when it was made.
    """
    stages = {}
    for name, record in origin.stages.items():
        found = next((model for model in given if model.hash == record.hash), None)
        copy = folder / STAGES / name
        if found is None and copy.exists():
            found = Model(copy, device)
        for place in (folder.resolve().parent.parent / name, Path(record.folder)):
            if found is None or found.hash != record.hash:
                with suppress(DataError):
                    found = Model(place, device)
        if found is None or found.hash != record.hash:
            problem = f"{found.folder} is another" if found else "it cannot be found"
            raise DataError(
                f"{folder} builds on the {name} model {record.hash[:12]} from {record.folder}, and {problem}.",
                f"Copy that model's `model` folder to {copy}, or prepare and train this stage again.",
            )
        stages[name] = link_stages(found, given)
    return stages


def _every_stage(model: Model) -> Iterator[Model]:
    for stage in model.stages.values():
        yield stage
        yield from _every_stage(stage)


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
