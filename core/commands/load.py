"""`sr.load`: a trained model, for use in Python.

An earlier stage is a trained model whose outputs another model reads, as a model of the missing momentum reads
corrected objects. A fixed algorithm is an object type that learns nothing, and is loaded by its name. Reference values
are a few inputs that a model stores with their outputs, to show at each load that it still computes the same.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from scouting_sr.core.commands.model_loading import attach_stages, fixed_algorithm, load_models_in, load_trained_model
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.paths import Files, as_list
from scouting_sr.core.model.model import Model
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.locations import local_path


def load(run: str | Path, *, models: Files = (), device: str = "cpu", plugins: Sequence[str | Path] = ()) -> Model:
    """Load a trained model with its earlier stages, and check it against its checksums and its reference values.

    Args:
        run: a run folder, the `model` folder in it, or the name of a fixed algorithm.
        models: run folders with the earlier stages of a model of format version 1, if they are neither beside it nor
            where they were during training. Later models carry their own.
        device: where the network runs: "cpu", "cuda", "cuda:N" or "auto".
        plugins: Python files with plugins that are not installed.

    Returns:
        The model. Its `correct` method takes events in memory.

    Raises:
        DataError: if the model or one of its stages is missing or damaged, or no longer gives its reference values.
        UsageError: if one of `models` is not a stage of this model.
    """
    registry = Registry(plugins)
    folder = local_path(run, "The run folder")
    given_stages = {name: load_models_in(Path(name), registry) for name in as_list(models)}
    model = fixed_algorithm(folder, registry)
    if model is None:
        model = load_trained_model(folder, device, registry)
        attach_stages(model, [stage for stages in given_stages.values() for stage in stages])

    # Each folder of `models` must have supplied a stage. Ignoring one silently would mislead the user.
    used_hashes = {stage.hash for stage in _all_stages(model)}
    for name, stages in given_stages.items():
        if not any(stage.hash in used_hashes for stage in stages):
            raise UsageError(
                f"The model in {model.folder} was not trained on the model in {name}, so it cannot use it.",
                f"Leave --model out, or train {model.declaration.name} again on that model.",
            )
    return model


def _all_stages(model: Model) -> Iterator[Model]:
    """Yield the model's stages, their stages, and so on."""
    for stage in model.stages.values():
        yield stage
        yield from _all_stages(stage)
