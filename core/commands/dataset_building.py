"""Building the dataset of a run folder, or reusing the existing one if it was made from the same files and settings.

A dataset holds pairs: online objects with their matched offline objects. `DatasetBuilder` does the matching. This
module, which `prepare`, `run` and `evaluate` call, decides whether to build, writes the manifest (the dataset's JSON
description), and moves the result into place.

`work` is always an output folder that the caller has locked. A `Plan` says which branches of the files give the fields
of one object type, on the online side and on the offline ("truth") side. An earlier stage is a trained model whose
outputs another model reads, as a model of the missing momentum reads corrected objects.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.input_files import SIMULATED, InputFiles, InputOptions, open_or_simulate
from scouting_sr.core.dataset.builder import DatasetBuilder
from scouting_sr.core.dataset.earlier_stages import EarlierStages
from scouting_sr.core.dataset.index import Index
from scouting_sr.core.dataset.notes import dataset_notes, require_enough_pairs
from scouting_sr.core.dataset.pairing import PairingResult
from scouting_sr.core.dataset.plan import Plan
from scouting_sr.core.dataset.store import MANIFEST, Dataset
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.layouts.units import refuse_wrong_units
from scouting_sr.core.io.output.atomic import atomic, scratch, write_json
from scouting_sr.schemas.config import PAIRING_SETTINGS, Config
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.manifest import DatasetManifest, Origin


def prepare_in(
    work: Path,
    declaration: ObjectType,
    stages: EarlierStages | None,
    registry: Registry,
    options: InputOptions,
    config: Config,
    *,
    overwrite: bool,
    training_follows: bool,
) -> Dataset:
    """Go from the user's files to the dataset of one object type, in a run folder that the caller has locked.

    This is all of `sr prepare`, and the first step of `sr run`. See `build_datasets` for the last two arguments.
    """
    with open_or_simulate([declaration], registry, options, config, work) as files:
        plan = files.plan(declaration, config).building_on(stages, files.online)
        return build_dataset(work, plan, files, config, overwrite=overwrite, training_follows=training_follows)


def build_dataset(
    work: Path,
    plan: Plan,
    files: InputFiles,
    config: Config,
    *,
    overwrite: bool = False,
    training_follows: bool = False,
) -> Dataset:
    """Do `build_datasets` for one run folder, and return its dataset. Raise if there are too few pairs."""
    failures = build_datasets({work: plan}, files, config, overwrite=overwrite, training_follows=training_follows)
    if failures:
        raise failures[work]
    return Dataset(work / run_folder.DATASET)


def build_datasets(
    plans: Mapping[Path, Plan],
    files: InputFiles,
    config: Config,
    *,
    overwrite: bool = False,
    training_follows: bool = False,
    later_plans: Sequence[Plan] = (),
) -> dict[Path, DataError]:
    """Write a dataset into each of several run folders, reading the files once. An up-to-date dataset is kept.

    Args:
        plans: for each run folder, how its object type is read.
        files: the files to read.
        config: the settings.
        overwrite: replace a dataset from other files or settings.
        training_follows: whether the caller goes on to train with `config`. If not, `sr train` will take its settings
            from the dataset, so a dataset that holds other training settings cannot be kept.
        later_plans: the plans of types that are built later. Their branches are copied to local files during this
            pass, so that the original files are read only once.

    Returns:
        The error of each run folder that gets too few pairs.
    """
    required_config = None if training_follows else config
    to_build = {}
    failures = {}
    for work, plan in plans.items():
        existing = _reusable_dataset(work, _request_hash(plan, files, config), required_config, overwrite)
        if existing is None:
            to_build[work] = plan
        elif error := _too_few_pairs_error(existing.manifest, config):
            failures[work] = error
    if not to_build:
        return failures
    # A later plan also needs the branches of its earlier stages, which are read only if all of those are built now.
    builds_all = len(to_build) == len(plans)
    return failures | _build(to_build, files, config, later_plans if builds_all else ())


def _build(
    plans: Mapping[Path, Plan], files: InputFiles, config: Config, later_plans: Sequence[Plan]
) -> dict[Path, DataError]:
    """Build the datasets in a scratch folder, and move each one that has enough pairs into its run folder."""
    for plan in plans.values():
        _check_lumi_mask(plan, files)
        _log_plan(plan)
    failures = {}
    with scratch(next(iter(plans)), "building") as temporary:
        folders = [temporary / f"dataset{number}" for number in range(len(plans))]
        builder = DatasetBuilder(
            list(plans.values()),
            folders,
            files.online,
            files.offline,
            files.lumi_mask,
            config.data.chunk_events,
            temporary,
            files.workers,
            later_plans,
            config.data,
        )
        pairings, index = builder.build()
        for (work, plan), folder, pairing in zip(plans.items(), folders, pairings, strict=True):
            manifest = _manifest(plan, files, config, pairing, index)
            # If the offline objects are in separate files, this is the first chance to compare the two sides' units.
            refuse_wrong_units(manifest, {})
            if error := _too_few_pairs_error(manifest, config):
                failures[work] = error
                continue
            if plan.stages:
                plan.stages.copy_into(folder)
            _move_into_run_folder(manifest, folder, work)
    return failures


def _too_few_pairs_error(manifest: DatasetManifest, config: Config) -> DataError | None:
    """Return the error to report if the dataset has too few pairs, and otherwise None."""
    try:
        require_enough_pairs(manifest, config.data.min_pairs)
    except DataError as error:
        return error
    return None


def _check_lumi_mask(plan: Plan, files: InputFiles) -> None:
    """Raise if a luminosity mask was given, but the files have no run or luminosity block numbers."""
    event_fields = plan.online[0].tables["event"].read
    if files.lumi_mask and not {"run", "lumi"} <= event_fields.keys():
        cause = f"--lumi-mask needs run and lumi, which the layout {plan.layout.name} does not find."
        raise UsageError(cause, "Add them to [event].")


def _log_plan(plan: Plan) -> None:
    """Tell the user which collections are about to be paired."""
    declaration = plan.declaration
    online = plan.online[0]
    collections = [online.collection(declaration.anchor), plan.truth[0].collection("offline")]
    pairing = " to ".join(name for name in collections if name)
    cloud = declaration.cloud_in(online.tables) or "none"
    log.info("%s, in the layout %s: %s. Cloud: %s.", declaration.name, plan.layout.name, pairing, cloud)
    if target := plan.truth[0].target:
        log.info("%s", target)
    for note in plan.notes:
        log.warning(note)


def _manifest(
    plan: Plan, files: InputFiles, config: Config, pairing: PairingResult, index: Index | None
) -> DatasetManifest:
    """Describe a dataset that has just been built, and log the notes about it."""
    notes = dataset_notes(plan, pairing, index)
    for note in notes:
        log.warning(note)
    return DatasetManifest(
        request=_request_hash(plan, files, config),
        declaration=plan.declaration.stored(),
        config=config,
        origin=_origin(plan, files, pairing.runs),
        cut_flow=pairing.cut_flow(),
        parents=pairing.parents,
        shards=pairing.shards,
        notes=[*plan.notes, *notes],
    )


def _move_into_run_folder(manifest: DatasetManifest, folder: Path, work: Path) -> None:
    """Complete the dataset in `folder` with its manifest, and move it into the run folder `work`."""
    type_name = manifest.declaration["name"]
    counts = ", ".join(f"{count:,} for {split}" for split, count in manifest.counts.items())
    log.info("%s pairs: %s.", type_name, counts)
    write_json(folder / MANIFEST, manifest.document())
    run_folder.update_record(
        work,
        object=type_name,
        layout=manifest.origin.layout.name,
        dataset=run_folder.DATASET,
        **manifest.origin.model_dump(mode="json", include={"files", "offline_files", "lumi_mask", "simulation"}),
        seed=manifest.config.seed,
        config=manifest.config.model_dump(mode="json"),
    )
    with atomic(work / run_folder.DATASET, sync=False) as partial:
        folder.rename(partial)


def _origin(plan: Plan, files: InputFiles, runs: set[int]) -> Origin:
    """Describe where the pairs come from: the files, how they are read, and their run numbers."""
    online_files = files.online.records()
    if files.simulated:
        # The simulated file is temporary, and its bytes differ each time that it is written.
        online_files = tuple(file.replace(name=SIMULATED, signature="", checksum="") for file in online_files)
    has_run_numbers = "run" in plan.online[0].tables["event"].read
    return Origin(
        layout=plan.layout,
        online=plan.online[0],
        truth=plan.truth[0],
        simulation=plan.simulation,
        runs=(min(runs), max(runs)) if runs and has_run_numbers else None,
        files=online_files,
        offline_files=files.offline.records() if files.offline else (),
        lumi_mask=files.lumi_mask.name if files.lumi_mask else None,
        stages=plan.stages.records() if plan.stages else {},
    )


def _request_hash(plan: Plan, files: InputFiles, config: Config) -> str:
    """Return a hash of the files and settings that decide a dataset's pairs. No event is read to compute it."""
    # An earlier stage is known by its hash. The same model in another folder gives the same pairs.
    origin = _origin(plan, files, runs=set()).model_dump(mode="json", exclude={"stages": {"__all__": {"folder"}}})
    simulation = None
    if files.simulated:
        simulated_types = [choice.declaration.name for choice in files.layout_choices]
        simulation = [config.seed, config.simulation.model_dump(), simulated_types]
    lumi_mask = files.lumi_mask.signature if files.lumi_mask else None
    splitting = config.data.model_dump(include={*PAIRING_SETTINGS} - {"source", "target"})
    request = [plan.declaration.fingerprint(), config.base, splitting, origin, simulation, lumi_mask]
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()


def _reusable_dataset(work: Path, request_hash: str, required_config: Config | None, overwrite: bool) -> Dataset | None:
    """Return the run folder's dataset if it is the one that is asked for, and None if a new one is to be made.

    Raise if another dataset is in the way, unless `overwrite` is given.
    """
    if not (work / run_folder.DATASET).exists():
        return None
    try:
        dataset = Dataset(work / run_folder.DATASET)
        manifest = dataset.manifest
        other_settings = required_config is not None and required_config != manifest.config
        if all(file.checksum is None for file in manifest.origin.files):
            in_the_way = "a dataset from version 0.1.0, which has no checksums to show that its files are unchanged"
        elif manifest.request != request_hash or other_settings:
            in_the_way = "a dataset from other files or settings"
        else:
            dataset.verify()
            log.info("%s already holds these pairs.", work)
            return dataset
    except DataError as error:
        in_the_way = f"a dataset that cannot be used ({error.cause.rstrip('.')})"
    if not overwrite:
        raise run_folder.already_holds(work, in_the_way)
    return None
