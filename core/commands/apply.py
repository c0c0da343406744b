"""`sr apply`: a friend for each file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands.load import link_stages, load_all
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
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.schemas.errors import DataError, UsageError, unknown
from scouting_sr.schemas.locations import is_url, local_path

_FAILURES_SHOWN = 100


class ApplyError(DataError):
    """Some files failed. `outcomes` covers all of them, those that were written too."""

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
    """Write the corrected objects of each file to a friend in `out`, skipping friends that are up to date.

    A friend keeps the collections that other models gave it. Any number of commands may write to one folder at once.

    Args:
        models: run folders, or the names of fixed algorithms. "NAME=FOLDER" names the collection.
            Models of one collection share out the runs.
        out: a folder, or the root:// URL of one.
        overwrite: drop the collections that the friends have from other models.

    Raises:
        ApplyError: if any file failed, once all the others are done.
    """
    format, registry = format.lower(), Registry(plugins)
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    if chunk_events < 1:
        raise UsageError(f"--chunk-events is {chunk_events}.", "Give 1 or more.")
    if scheduler is None:
        choose_device(device)
    system, folder = locate(out, "--out")
    require_folder(folder, system)
    groups = _collections(as_list(models), registry, layout)
    declarations = [model.declaration for group in groups.values() for model in group]
    chosen_layout = LayoutCatalogue(registry, declarations).get(layout) if layout else None
    writer = FriendWriter(
        models={name: [model.pointer() for model in group] for name, group in groups.items()},
        layout=chosen_layout,
        format=format,
        chunk_events=chunk_events,
        device=device,
        allow_other_kind=allow_other_kind,
    )
    wanted = {name: record_of(name, group, chosen_layout) for name, group in groups.items()}
    job = FriendJob(writer, wanted, system, overwrite)
    sources = [name for name in expand(files) if not _is_friend(name)]
    if not sources:
        raise UsageError("There is no file to correct.", "Name the files that hold the online objects.")
    items = places_of_all(sources, folder, WRITERS[format].suffix)
    if system is MOUNTED:
        _refuse_overwriting_inputs(items)
    with Workers(workers, scheduler, plugins) as pool:
        outcomes = pool.map(
            "Correcting files",
            job,
            items,
            on_crash=lambda places: job.failure(places, f"{places.source} stopped every worker that tried it."),
        )
    for outcome in outcomes:
        for note in outcome.notes:
            log.warning("%s: %s", outcome.source, note)
    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        lines = [
            f"- {o.error if o.source in o.error else f'{o.source}: {o.error}'}".replace("\n", "\n  ")
            for o in failed[:_FAILURES_SHOWN]
        ]
        lines += [f"- {outcome.source}" for outcome in failed[_FAILURES_SHOWN:]]
        error = ApplyError(
            "\n".join([f"{len(failed)} of {len(outcomes)} files failed:", *lines]),
            "The same command redoes only these.",
        )
        error.outcomes = outcomes
        raise error
    return outcomes


def _collections(specs: Sequence[str], registry: Registry, layout: str | Path | None) -> dict[str, list[Model]]:
    if not specs:
        raise UsageError("No model was given.", "Give a run folder with --model.")
    groups: dict[str, list[Model]] = {}
    for spec in specs:
        is_named = "=" in spec and not is_url(spec) and not Path(spec).exists()
        name, _, folder = spec.partition("=") if is_named else ("", "", spec)
        path = local_path(folder, "--model")
        if name and not COLLECTION.fullmatch(name):
            raise UsageError(
                f"'{name}' cannot name a collection.", "Use letters and digits: analysis tools split names at '_'."
            )
        found = load_all(path.expanduser(), registry, layout)
        if name and len(found) > 1:
            raise UsageError(
                f"{folder} holds several models, which cannot all be called {name}.", "Name its folders one by one."
            )
        for model in found:
            group = groups.setdefault(name or model.declaration.output_name, [])
            if all(other.hash != model.hash for other in group):
                group.append(model)
    given = [model for group in groups.values() for model in group]
    for model in given:
        link_stages(model, given)
        for note in model.predictor.notes():
            log.warning("%s: %s", model.folder, note)
    for name, group in groups.items():
        check_compatible(name, group)
    check_distinct({name: group[0] for name, group in groups.items()})
    return groups


def _is_friend(name: str) -> bool:
    """A pattern such as *.root also matches the friends of an earlier command."""
    if Path(name).stem.endswith(FRIEND):
        with suppress(DataError):
            log.warning("%s is a friend of %s, and is left out.", name, provenance_of(name).source)
            return True
    return False


def _refuse_overwriting_inputs(items: Sequence[Places]) -> None:
    inputs = {Path(places.source).resolve() for places in items if not is_url(places.source)}
    for places in items:
        if places.preferred.resolve() in inputs:
            cause = f"The friend of {places.source} would overwrite the input {places.preferred}."
            raise UsageError(cause, "Choose another folder with --out.")
