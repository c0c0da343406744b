"""Finding and loading the models that the user names, for every command that takes a run folder or --model.

An earlier stage is a trained model whose outputs another model reads, as a model of the missing momentum reads
corrected objects. A declaration is the `ObjectType` with which a plugin describes one kind of object. A model stores a
copy of its declaration. A fixed algorithm is an object type that learns nothing; it is named in place of a run folder.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands.run_folder import read_record, refuse_several_types
from scouting_sr.core.dataset.plan import require_learning
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.model.fixed import FixedModel
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.stages import Stages
from scouting_sr.core.model.storage import STAGES
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.manifest import Origin, StageRecord


def load_trained_model(run: Path, device: str, registry: Registry) -> Model:
    """Load the model of one run folder, without its earlier stages."""
    local_path(run, "The run folder")
    refuse_several_types(run)
    fixed = fixed_algorithm(run, registry)
    if fixed is not None:
        require_learning(fixed.declaration)  # Raises, and says that this type has nothing to train.
    model = Model(run, device)
    _warn_if_plugin_differs(model, run, registry)
    return model


def _warn_if_plugin_differs(model: Model, run: Path, registry: Registry) -> None:
    """Tell the user if the model's plugin has changed or gone. The model still works: it carries its declaration."""
    name = model.declaration.name
    installed = [_configured_like(declaration, model) for declaration in registry.types if declaration.name == name]
    reassurance = "The model uses its stored declaration."
    if not installed:
        log.warning("The plugin of the model in %s, '%s', is not installed. %s", run, name, reassurance)
    elif all(declaration.fingerprint() != model.declaration.fingerprint() for declaration in installed):
        log.warning("The plugin '%s' has changed since the model in %s was trained. %s", name, run, reassurance)


def _configured_like(declaration: ObjectType, model: Model) -> ObjectType:
    """Return the declaration with the model's configuration applied, or unchanged if it rejects that configuration."""
    try:
        return declaration.configured(model.manifest.config)
    except UsageError:
        return declaration


def fixed_algorithm(name: Path, registry: Registry, layout: str | Path | None = None) -> Model | None:
    """Return the fixed algorithm of this name, or None if there is none or a run folder has the same name."""
    is_run_folder = bool(read_record(name))
    if is_run_folder or not registry.providers(str(name).lower()):
        return None
    declaration = registry.get(str(name))
    if declaration.learns:
        return None
    return FixedModel.of(declaration, LayoutCatalogue(registry).choice(declaration, layout).layouts)


def load_models_in(
    folder: Path, registry: Registry, layout: str | Path | None = None, device: str = "cpu"
) -> list[Model]:
    """Load what one --model names: a run folder's model, all models of a run of several types, or a fixed algorithm."""
    local_path(folder, "--model")
    fixed = fixed_algorithm(folder, registry, layout)
    if fixed is not None:
        return [fixed]
    record = read_record(folder)
    # The record of a run of several types lists them under "objects". Each has a subfolder.
    run_folders = [folder / name for name in record["objects"]] if "objects" in record else [folder]
    return [load_trained_model(run, device, registry) for run in run_folders]


def attach_stages(model: Model, loaded: Sequence[Model]) -> Model:
    """Fill `model.stages` with the earlier models that it was trained with, and return `model`.

    A stage that is among the `loaded` models is shared, and not read from disk again.
    """
    model.stages = find_stages(model.manifest.origin, model.folder, loaded, str(model.device))
    return model


def find_stages(origin: Origin, folder: Path, loaded: Sequence[Model], device: str) -> dict[str, Model]:
    """Return the earlier stages of the model or dataset in `folder`, by object type, each with its own stages."""
    return {
        type_name: attach_stages(_find_stage(type_name, record, folder, loaded, device), loaded)
        for type_name, record in origin.stages.items()
    }


def _find_stage(type_name: str, record: StageRecord, folder: Path, loaded: Sequence[Model], device: str) -> Model:
    """Return the earlier stage whose hash is in `record`. Raise if it cannot be found.

    It is looked for among the `loaded` models, and then in `folder`, where a model or dataset keeps copies of its
    stages. Format version 1 kept no copies, so two more places are tried: the folder of that type beside the run
    folder, and the path that was recorded during training.
    """
    for model in loaded:
        if model.hash == record.hash:
            return model
    stored_copy = folder / STAGES / type_name
    candidate = Model(stored_copy, device) if stored_copy.exists() else None
    beside_run_folder = folder.resolve().parent.parent / type_name
    for place in (beside_run_folder, Path(record.folder)):
        if candidate is not None and candidate.hash == record.hash:
            break
        with suppress(DataError):
            candidate = Model(place, device)
    if candidate is not None and candidate.hash == record.hash:
        return candidate
    problem = "it cannot be found" if candidate is None else f"{candidate.folder} is another"
    raise DataError(
        f"{folder} builds on the {type_name} model {record.hash[:12]} from {record.folder}, and {problem}.",
        f"Copy that model's `model` folder to {stored_copy}, or prepare and train this stage again.",
    )


def load_earlier_stages(
    folders: Sequence[str], declarations: Sequence[ObjectType], registry: Registry
) -> dict[str, Model]:
    """Load from the folders of --model the models that these types build on, and return them by object type."""
    needed_types = {name for declaration in declarations for name in declaration.needs}
    stages: dict[str, Model] = {}
    for folder in folders:
        models = load_models_in(Path(folder), registry)
        needed_models = [model for model in models if model.declaration.name in needed_types]
        if not needed_models:
            later_types = " or ".join(declaration.name for declaration in declarations)
            remedy = f"Give a model of: {', '.join(sorted(needed_types))}." if needed_types else "Leave --model out."
            raise UsageError(f"{folder} holds no model that {later_types} builds on.", remedy)
        for model in needed_models:
            attach_stages(model, models)
            first_of_its_type = stages.setdefault(model.declaration.name, model)
            if first_of_its_type.hash != model.hash:
                raise UsageError(f"Two {model.declaration.name} models were given.", "Give one of each type.")
    return stages


def stages_for(declaration: ObjectType, models: Mapping[str, Model], device: str) -> Stages | None:
    """Pick from `models`, given by object type, the earlier stages that this type reads.

    Return None if there are none and the type works without them. Raise if it needs one.
    """
    references = {name: models[name].to_reference() for name in declaration.needs if name in models}
    if references:
        return Stages(references, device)
    if declaration.stands_alone or not declaration.needs:
        return None
    raise UsageError(
        f"{declaration.name} is a second stage: it needs a model of one or more of {', '.join(declaration.needs)}.",
        "Give their run folders with --model, or train them too with --object all.",
    )
