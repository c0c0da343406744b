"""`sr apply`: correct the objects of each file, and write them to a friend file.

A friend, as in ROOT's friend trees, has the same events in the same order as its source, the input file. It holds one
collection of corrected objects, such as SRJet, for each model or group of models. A layout says which branch of a file
gives each field. An earlier stage is a trained model whose outputs another model reads, as a model of the missing
momentum reads corrected objects.

This module checks the options, loads the models and distributes the files. `FriendJob` does the work on each file.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands.model_loading import attach_stages, load_models_in
from scouting_sr.core.interfaces.object_type import COLLECTION
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.output.atomic import require_folder
from scouting_sr.core.io.output.filesystems import MOUNTED, locate
from scouting_sr.core.io.output.writers import WRITERS
from scouting_sr.core.io.paths import FRIEND, Files, as_list, expand
from scouting_sr.core.io.workers import Workers
from scouting_sr.core.model.friends.collection import check_compatible, check_distinct
from scouting_sr.core.model.friends.job import FriendJob
from scouting_sr.core.model.friends.places import Places, places_of_all
from scouting_sr.core.model.friends.provenance import provenance_of
from scouting_sr.core.model.friends.writer import FriendWriter, Outcome, record_of
from scouting_sr.core.model.model import Model
from scouting_sr.core.model.storage import ModelReference
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.schemas.errors import DataError, UsageError, unknown
from scouting_sr.schemas.locations import is_url, local_path

_MAX_ERRORS_SHOWN = 100
"""The number of failed files whose error is printed. Any further ones are listed by name alone."""


class ApplyError(DataError):
    """Some of the files that were given to `apply` failed. The friends of the others were written.

    Attributes:
        outcomes: the `Outcome` of every file, whether it failed or not.
    """

    outcomes: Sequence[Outcome] = ()


def apply(
    files: Files,
    models: Files,
    out: str | Path,
    *,
    format: str = "root",
    layout: str | Path | None = None,
    allow_other_kind: bool = False,
    chunk_events: int = 10_000,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> list[Outcome]:
    """Correct the objects of each file, and write them to a friend: a file with the same events in the same order.

    Friends that are up to date are skipped, and a friend keeps the collections that other models gave it. Any number
    of commands may write to one folder at once.

    Args:
        files: ROOT or Parquet files with the online objects: names, patterns, folders, URLs or "@list.txt".
        models: run folders, or the names of fixed algorithms. "NAME=FOLDER" names the collection. If several models
            write one collection, each event goes to the one that was trained on its run.
        out: the folder for the friends, or the root:// URL of one.
        format: "root" or "parquet".
        layout: the name of a layout or a TOML file, to use in place of the one that each model was trained with.
        allow_other_kind: use a model that was trained on data on simulation, or the reverse.
        chunk_events: the most events to correct at a time. It bounds the memory, and does not change the result.
        device: where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        workers: share the files among this many local processes.
        scheduler: share the files out on the Dask cluster at this address.
        plugins: Python files with plugins that are not installed.
        overwrite: drop the collections that the friends have from other models.

    Returns:
        What was done with each file, in the order in which they were given.

    Raises:
        ApplyError: if any file failed, once all the others are done.
        UsageError: if the options or the models do not fit together.
    """
    format = format.lower()
    registry = Registry(plugins)
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    if chunk_events < 1:
        raise UsageError(f"--chunk-events is {chunk_events}.", "Give 1 or more.")
    if scheduler is None:
        choose_device(device)  # Fail early if the device is missing. A cluster's devices cannot be checked here.
    file_system, folder = locate(out, "--out")
    require_folder(folder, file_system)

    # Workers load the models for themselves. This process then needs them only to check them.
    uses_workers = workers is not None or scheduler is not None
    collections = _load_collections(as_list(models), registry, layout, "cpu" if uses_workers else device)
    declarations = [model.declaration for group in collections.values() for model in group]
    chosen_layout = LayoutCatalogue(registry, declarations).get(layout) if layout else None
    writer = FriendWriter(
        models=_as_references(collections) if uses_workers else collections,
        layout=chosen_layout,
        format=format,
        chunk_events=chunk_events,
        device=device,
        allow_other_kind=allow_other_kind,
    )
    records = {name: record_of(name, group, chosen_layout) for name, group in collections.items()}
    for name, record in records.items():
        if record.target:
            log.info("%s: %s", name, record.target)
    job = FriendJob(writer, records, file_system, overwrite)

    # For each input file, the paths that its friend may get.
    all_places = places_of_all(_files_to_correct(files), folder, WRITERS[format].suffix)
    if file_system is MOUNTED:  # The output is an ordinary folder, not an XRootD server.
        _refuse_overwriting_inputs(all_places)

    def on_crash(places: Places) -> Outcome:
        return job.failure(places, f"{places.source} stopped every worker that tried it.")

    with Workers(workers, scheduler, plugins) as pool:
        outcomes = pool.map("Correcting files", job, all_places, on_crash=on_crash)
    for outcome in outcomes:
        for note in outcome.notes:
            log.warning("%s: %s", outcome.source, note)
    _raise_if_any_failed(outcomes)
    return outcomes


def _load_collections(
    arguments: Sequence[str], registry: Registry, layout: str | Path | None, device: str
) -> dict[str, list[Model]]:
    """Load the models that the arguments of --model name, and return them by the collection that they write."""
    if not arguments:
        raise UsageError("No model was given.", "Give a run folder with --model.")
    collections: dict[str, list[Model]] = {}
    for argument in arguments:
        name, folder = split_model_argument(argument)
        models = load_models_in(local_path(folder, "--model").expanduser(), registry, layout, device)
        if name and len(models) > 1:
            cause = f"{folder} holds several models, which cannot all be called {name}."
            raise UsageError(cause, "Name its folders one by one.")
        for model in models:
            group = collections.setdefault(name or model.declaration.output_name, [])
            if all(other.hash != model.hash for other in group):
                group.append(model)

    all_models = [model for group in collections.values() for model in group]
    for model in all_models:
        attach_stages(model, all_models)
        for note in model.predictor.notes():
            log.warning("%s: %s", model.folder, note)
    for name, group in collections.items():
        check_compatible(name, group)
    check_distinct({name: group[0] for name, group in collections.items()})
    return collections


def split_model_argument(argument: str) -> tuple[str, str]:
    """Split "NAME=FOLDER" into its two parts. The name is empty if there is none, or if "=" is part of a path."""
    if "=" not in argument or is_url(argument) or Path(argument).exists():
        return "", argument
    name, _, folder = argument.partition("=")
    if name and not COLLECTION.fullmatch(name):
        remedy = "Use letters and digits: analysis tools split names at '_'."
        raise UsageError(f"'{name}' cannot name a collection.", remedy)
    return name, folder


def _as_references(collections: Mapping[str, Sequence[Model]]) -> dict[str, list[ModelReference]]:
    """Replace each model by its folder and hash, from which a worker process loads it again."""
    return {name: [model.to_reference() for model in group] for name, group in collections.items()}


def _files_to_correct(files: Files) -> list[str]:
    """Expand the patterns, leaving out friends: a pattern such as *.root also matches those of an earlier command."""
    sources = []
    for name in expand(files):
        its_source = _source_if_friend(name)
        if its_source is None:
            sources.append(name)
        else:
            log.warning("%s is a friend of %s, and is left out.", name, its_source)
    if not sources:
        raise UsageError("There is no file to correct.", "Name the files that hold the online objects.")
    return sources


def _source_if_friend(name: str) -> str | None:
    """Return the name of the file that this one is a friend of, or None if it is no friend."""
    if Path(name).stem.endswith(FRIEND):
        with suppress(DataError):
            return provenance_of(name).source
    return None


def _refuse_overwriting_inputs(all_places: Sequence[Places]) -> None:
    """Raise if the friend of one input file would be written over an input file."""
    inputs = {Path(places.source).resolve() for places in all_places if not is_url(places.source)}
    for places in all_places:
        if places.preferred.resolve() in inputs:
            cause = f"The friend of {places.source} would overwrite the input {places.preferred}."
            raise UsageError(cause, "Choose another folder with --out.")


def _raise_if_any_failed(outcomes: Sequence[Outcome]) -> None:
    """Raise one `ApplyError` that lists all the files that failed."""
    failed = [outcome for outcome in outcomes if outcome.status == "failed"]
    if not failed:
        return
    lines = [f"{len(failed)} of {len(outcomes)} files failed:"]
    for outcome in failed[:_MAX_ERRORS_SHOWN]:
        names_its_file = outcome.source in outcome.error
        message = outcome.error if names_its_file else f"{outcome.source}: {outcome.error}"
        lines.append("- " + message.replace("\n", "\n  "))
    lines += [f"- {outcome.source}" for outcome in failed[_MAX_ERRORS_SHOWN:]]
    error = ApplyError("\n".join(lines), "The same command redoes only these.")
    error.outcomes = outcomes
    raise error
