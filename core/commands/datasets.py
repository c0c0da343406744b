"""Making the datasets of run folders, and keeping those that are already right."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.inputs import SIMULATED, InputFiles
from scouting_sr.core.dataset.builder import DatasetBuilder
from scouting_sr.core.dataset.index import Index
from scouting_sr.core.dataset.notes import check_enough, outcome_notes
from scouting_sr.core.dataset.pairing import PairingResult
from scouting_sr.core.dataset.plan import Plan
from scouting_sr.core.dataset.store import MANIFEST, Dataset
from scouting_sr.core.io.layouts.units import refuse_other_units
from scouting_sr.core.io.output.atomic import atomic, scratch, write_json
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.manifest import DatasetManifest, Origin


def build(
    plans: Mapping[Path, Plan],
    found: InputFiles,
    config: Config,
    *,
    overwrite: bool = False,
    later: Sequence[Plan] = (),
    trained_now: bool = False,
) -> dict[Path, DataError]:
    """Write each plan's dataset into its run folder, reading the files once. Returns those with too few pairs.

    Args:
        later: plans whose branches are copied aside on the way, so that they need not read the files again.
        trained_now: whether the caller goes on to train with `config`. If not, `sr train` will take its settings from
            the dataset, so a dataset that holds other settings cannot be kept.
    """
    wanted, failures = {}, {}
    for work, plan in plans.items():
        kept = _already_prepared(work, _request(plan, found, config), None if trained_now else config, overwrite)
        if kept is None:
            wanted[work] = plan
            continue
        try:
            check_enough(kept.manifest, config.data.min_pairs)
        except DataError as error:
            failures[work] = error
    if not wanted:
        return failures
    for plan in wanted.values():
        _announce(plan, found)
    with scratch(next(iter(wanted)), "building") as temporary:
        folders = [temporary / f"dataset{number}" for number in range(len(wanted))]
        parts = (
            found.online,
            found.offline,
            found.mask,
            config.data.chunk_events,
            temporary,
            found.workers,
            later if wanted == plans else (),
            config.data.split == "time",
        )
        harvests, index = DatasetBuilder(list(wanted.values()), folders, *parts).build()
        for (work, plan), folder, harvest in zip(wanted.items(), folders, harvests, strict=True):
            manifest = _manifest(plan, found, config, harvest, index)
            refuse_other_units(manifest, {})  # Only here do the values of separate offline files meet the online ones.
            try:
                check_enough(manifest, config.data.min_pairs)
            except DataError as error:
                failures[work] = error
            else:
                if plan.stages:
                    plan.stages.copy_into(folder)
                _publish(manifest, folder, work)
    return failures


def build_one(
    work: Path, plan: Plan, found: InputFiles, config: Config, *, overwrite: bool = False, trained_now: bool = False
) -> Dataset:
    for failure in build({work: plan}, found, config, overwrite=overwrite, trained_now=trained_now).values():
        raise failure
    return Dataset(work / run_folder.DATASET)


def _manifest(
    plan: Plan, found: InputFiles, config: Config, harvest: PairingResult, index: Index | None
) -> DatasetManifest:
    notes = outcome_notes(plan, harvest, index)
    for note in notes:
        log.warning(note)
    return DatasetManifest(
        request=_request(plan, found, config),
        declaration=plan.declaration.stored(),
        config=config,
        origin=_origin(plan, found, harvest.runs),
        cut_flow=harvest.cut_flow(),
        parents=harvest.parents,
        shards=harvest.shards,
        notes=[*plan.notes, *notes],
    )


def _publish(manifest: DatasetManifest, folder: Path, work: Path) -> None:
    name, config, origin = manifest.declaration["name"], manifest.config, manifest.origin
    log.info("%s pairs: %s.", name, ", ".join(f"{count:,} for {split}" for split, count in manifest.counts.items()))
    write_json(folder / MANIFEST, manifest.document())
    inputs = origin.model_dump(mode="json", include={"files", "offline_files", "lumi_mask", "simulation"})
    settings = {"seed": config.seed, "config": config.model_dump(mode="json")}
    run_folder.update_record(
        work, object=name, layout=origin.layout.name, dataset=run_folder.DATASET, **inputs, **settings
    )
    with atomic(work / run_folder.DATASET, sync=False) as partial:
        folder.rename(partial)


def _announce(plan: Plan, found: InputFiles) -> None:
    declaration, online = plan.declaration, plan.online[0]
    if found.mask and not {"run", "lumi"} <= online.tables["event"].read.keys():
        cause = f"--lumi-mask needs run and lumi, which the layout {plan.layout.name} does not find."
        raise UsageError(cause, "Add them to [event].")
    cloud = declaration.cloud_in(online.tables)
    ends = " to ".join(filter(None, [online.collection(declaration.anchor), plan.truth[0].collection("offline")]))
    log.info("%s, in the layout %s: %s. Cloud: %s.", declaration.name, plan.layout.name, ends, cloud or "none")
    for note in plan.notes:
        log.warning(note)


def _origin(plan: Plan, found: InputFiles, runs: set[int]) -> Origin:
    files = found.online.records()
    if found.simulated:
        files = tuple(file.replace(name=SIMULATED, signature="", checksum="") for file in files)
    return Origin(
        layout=plan.layout,
        online=plan.online[0],
        truth=plan.truth[0],
        simulation=plan.simulation,
        runs=(min(runs), max(runs)) if runs and "run" in plan.online[0].tables["event"].read else None,
        files=files,
        offline_files=found.offline.records() if found.offline else (),
        lumi_mask=found.mask and found.mask.name,
        stages=plan.stages.records() if plan.stages else {},
    )


def _request(plan: Plan, found: InputFiles, config: Config) -> str:
    # An earlier stage is known by its hash. The same model in another folder gives the same pairs.
    origin = _origin(plan, found, set()).model_dump(mode="json", exclude={"stages": {"__all__": {"folder"}}})
    types = [choice.declaration.name for choice in found.choices]
    simulation = [config.seed, config.simulation.model_dump(), types] if found.simulated else None
    decisive = [
        plan.declaration.fingerprint(),
        config.base,
        config.data.split,
        origin,
        simulation,
        found.mask and found.mask.signature,
    ]
    return hashlib.sha256(json.dumps(decisive).encode()).hexdigest()


def _already_prepared(work: Path, request: str, config: Config | None, overwrite: bool) -> Dataset | None:
    """Return the run folder's dataset if it is the one that is asked for, and None if a new one is to be made.

    With a `config`, the dataset must hold those very settings. Raises if another dataset is in the way.
    """
    if not (work / run_folder.DATASET).exists():
        return None
    try:
        dataset = Dataset(work / run_folder.DATASET)
        manifest = dataset.manifest
        if all(file.checksum is None for file in manifest.origin.files):
            in_the_way = "a dataset from version 0.1.0, which has no checksums to show that its files are unchanged"
        elif manifest.request != request or config not in (None, manifest.config):
            in_the_way = "a dataset from other files or settings"
        else:
            dataset.verify()
            log.info("%s already holds these pairs.", work)
            return dataset
    except DataError as error:
        in_the_way = f"a dataset that cannot be used ({error.cause.rstrip('.')})"
    if not overwrite:
        raise run_folder.occupied(work, in_the_way)
    return None
