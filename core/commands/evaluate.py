"""`sr evaluate`: metrics, predictions and the report, on the test split or on new paired files."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.datasets import build_one
from scouting_sr.core.commands.inputs import SIMULATED, Inputs, open_files
from scouting_sr.core.commands.load import load, load_model, stages_for
from scouting_sr.core.commands.scorer import Scorer
from scouting_sr.core.commands.train import open_dataset
from scouting_sr.core.dataset.plan import plan_as_trained, require_learning
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.evaluation.common_sections import data_sections, model_sections
from scouting_sr.core.evaluation.page import REPORT, write_report
from scouting_sr.core.interfaces.evidence import Evidence, Predict
from scouting_sr.core.interfaces.parts import Ablatable
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Columns, Flag, concatenate
from scouting_sr.core.interfaces.task import Task
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.layouts.for_model import check_kind
from scouting_sr.core.io.layouts.inventory import LayoutChoice
from scouting_sr.core.io.layouts.units import refuse_other_units
from scouting_sr.core.io.output.atomic import atomic, remove, scratch, write_json
from scouting_sr.core.io.paths import RUN_RECORD, Files, as_list, expand
from scouting_sr.core.io.workers import Workers
from scouting_sr.core.model.fitting import learn, samples_of
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.inference import predict
from scouting_sr.schemas.errors import DataError, PluginError, UsageError
from scouting_sr.schemas.locations import local_path

_NOT_REPORTED: dict[str, Any] = {"profiles": True, "fields": {"__all__": {"magnitudes"}}}
_COORDINATES = {
    "run": "run",
    "lumi": "luminosityBlock",
    "number": "event",
    "file": "file",
    "entry": "entry",
    "row": "row",
}


@dataclass(frozen=True)
class Result:
    folder: Path
    metrics: dict[str, Any]
    verdict: str
    summary: Section
    tables: Sequence[Section] = ()
    """The baselines and the staleness, where there are any."""

    @property
    def stale(self) -> bool:
        """Whether new files have shown that the model no longer holds."""
        return bool(self.metrics.get("stale"))

    @property
    def report(self) -> Path:
        return self.folder / REPORT


def evaluate(
    run: str | Path,
    files: Files = (),
    *,
    out: str | Path | None = None,
    layout: str | Path | None = None,
    offline: Files = (),
    lumi_mask: str | Path | None = None,
    models: Files = (),
    baselines: bool = False,
    stale_above: float | None = None,
    device: str = "auto",
    allow_other_kind: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Result:
    """Judge a model on its test split, or on every pair of new `files` whose event it was not trained on.

    Results go to `out`: by default the run folder, or for new files a subfolder named after the model and the files.

    Args:
        baselines: also fit simpler models on the same splits, and rank the inputs. This trains the network again.
        stale_above: on new files, the relative shift of the response beyond which the model is stale; 0.01.
    """
    if stale_above is not None and not (stale_above > 0 and files):
        raise UsageError(f"--stale-above {stale_above} cannot be used.", "Give new files, and a shift above 0.")
    registry, pool = Registry(plugins), Workers(workers, scheduler, plugins)
    inputs = Inputs(files := as_list(files), as_list(offline), layout, lumi_mask, pool)
    if not files and (as_list(models) or allow_other_kind or workers or scheduler):
        cause = "--model, --allow-other-kind, --workers and --scheduler are for new files, and none was given."
        raise UsageError(cause, "Name the files, or leave the option out.")
    model = (
        load(run, models=models, device=device, plugins=plugins) if files else load_model(Path(run), device, registry)
    )
    require_learning(model.declaration)
    request = hashlib.sha256(repr((model.hash, sorted(expand(files)))).encode()).hexdigest()
    folder = local_path(out or (Path(run, f"evaluation-{request[:8]}") if files else run), "--out")
    own = folder.resolve() == Path(run).resolve()
    if own and files:
        raise UsageError(
            f"{folder} holds the results of the model's own test split.", "Give another folder with --out."
        )
    if not own and (folder / run_folder.MODEL).exists():
        raise UsageError(f"{folder} is another model's run folder.", "Give another folder with --out.")
    entries = run_folder.RESULTS if own else (RUN_RECORD, *run_folder.RESULTS)
    if baselines and type(model.declaration.task).baselines is Task.baselines:
        cause = f"The task of {model.declaration.name} has no baselines beyond those in its report."
        raise UsageError(cause, "Leave --baselines out.")
    try:
        training: Dataset | None = _own_dataset(model, open_dataset(Path(run)))
    except DataError:
        if baselines or not files:
            raise
        training = None
    # Baselines only add to the results of the test split, which come out as they were.
    overwrite |= baselines and own and not _has_baselines(folder)
    with run_folder.claim(folder, entries, [REPORT], overwrite=overwrite) as work:
        if not own:
            run_folder.update_record(
                work, object=model.declaration.name, model=str(model.folder.resolve()), model_hash=model.hash
            )
        with pool, scratch(work, "pairs") as temporary:
            dataset = _new_pairs(temporary, model, inputs, registry, allow_other_kind) if files else training
            assert dataset is not None
            scorer = Scorer(model, dataset, new=bool(files))
            contest = _contest(temporary, model, training, scorer) if baselines and training else None
            result = _evaluate(work, scorer, training, (stale_above or 0.01) if files else None, contest)
    return replace(result, folder=folder)


def _has_baselines(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return "baselines" in json.loads((folder / "metrics.json").read_bytes())
    return False


def _own_dataset(model: Model, dataset: Dataset) -> Dataset:
    if dataset.checksum != model.manifest.dataset:
        raise DataError(
            f"{dataset.folder} is not the dataset that the model was trained on.", "Give the files to evaluate on."
        )
    return dataset


def _contest(work: Path, model: Model, training: Dataset, scorer: Scorer) -> Evidence:
    config, cloud = model.manifest.config, model.declaration.cloud
    samples = samples_of(training, model.predictor, config, model.device)
    example = next(samples.validation())
    ablations: dict[str, Callable[[Batch], Batch]] = {}
    if model.manifest.start:  # The ablations start from nothing, so this is what they compare with.
        ablations["no fine-tuning"] = lambda batch: batch
    if len(example.inputs) > 1:
        ablations["no cloud"] = lambda batch: replace(batch, inputs={OBJECTS: batch.objects})
        ablations |= cloud.ablations(example) if isinstance(cloud, Ablatable) else {}

    def retrain(ablation: Callable[[Batch], Batch]) -> Predict:
        predictor, _ = learn(Dataset(training.folder, ablation), config, model.device, work / run_folder.CHECKPOINT)
        remove(work / run_folder.CHECKPOINT)
        return lambda batch: predict(predictor, ablation(batch), model.device)

    return replace(samples, test=scorer.test_blocks, ablations=ablations, retrain=retrain)


def _new_pairs(work: Path, model: Model, inputs: Inputs, registry: Registry, allow_other_kind: bool) -> Dataset:
    declaration, origin = model.declaration, model.manifest.origin
    layout = LayoutCatalogue(registry, [declaration]).get(inputs.layout) if inputs.layout else origin.layout
    found = open_files([LayoutChoice(declaration, [layout], chosen=True)], inputs)
    plan = plan_as_trained(declaration, layout, origin, found.online, found.offline)
    if not allow_other_kind:
        check_kind(found.online.files[0].name, plan.simulation, origin.simulation)
    plan = replace(plan, stages=stages_for(declaration, model.stages, str(model.device)), all_tested=True)
    dataset = build_one(work, plan, found, model.manifest.config.overridden(min_pairs=1, split="event"))
    refuse_other_units(dataset.manifest, model.expected_sizes)
    return dataset


def evaluate_in(work: Path, model: Model, dataset: Dataset) -> Result:
    return _evaluate(work, Scorer(model, _own_dataset(model, dataset), new=False), dataset, None, None)


def _evaluate(
    work: Path, scorer: Scorer, training: Dataset | None, stale_above: float | None, contest: Evidence | None
) -> Result:
    model, manifest = scorer.model, scorer.dataset.manifest
    task, state, name = model.declaration.task, model.manifest.state, model.declaration.name
    samples = (
        samples_of(training, model.predictor, model.manifest.config, model.device)
        if training
        else Evidence(model.predict)
    )
    assessment = task.assess(model.setup, state, replace(samples, scored=scorer.splits(), unpaired=scorer.unpaired()))
    if assessment.predictions is None or assessment.summary is None:
        raise PluginError(f"The task of {name} gives no predictions or no summary.", "Return both from its `assess`.")
    meta, verdict, notes = (
        concatenate(scorer.test_meta),
        assessment.verdict,
        [*manifest.notes, *model.predictor.notes()],
    )
    counts = {"test": len(meta["row"])} if scorer.new else manifest.counts
    metrics: dict[str, Any] = {"format_version": 1, "object": name, "counts": counts}
    if scorer.new:
        metrics["seen_in_training"] = scorer.seen
        notes.append(
            f"{scorer.seen:,} pairs are of events that the model was trained or validated on, and are not scored."
        )
        log.warning(notes[-1])
    flagged = {str(flag.name): int(np.count_nonzero(meta["flags"] & flag.value)) for flag in Flag}
    metrics |= assessment.metrics | {"test_flags": {flag: count for flag, count in flagged.items() if count}}
    tables: list[Section] = []
    if stale_above and (staleness := task.staleness(state, metrics, stale_above)):
        metrics |= staleness.metrics
        verdict = f"{staleness.verdict} {verdict}"
        tables += staleness.sections
    if contest and (findings := task.baselines(model.setup, model.predictor, contest)):
        metrics, tables = metrics | findings.metrics, [*tables, *findings.sections]
    metrics |= {"cut_flow": manifest.cut_flow.model_dump(mode="json", exclude=_NOT_REPORTED), "notes": notes}
    metrics |= {"simulation": manifest.origin.simulation, "model_hash": model.hash, "verdict": verdict}

    _write_arrays(work, assessment, meta, model, [file.name for file in manifest.origin.files])
    run_folder.write_exports(work, task.exports(model.setup, model.predictor))
    write_json(work / "metrics.json", metrics)
    kind = "toy " * (manifest.origin.files[0].name == SIMULATED) + "simulation" * manifest.origin.simulation
    sample = ", ".join(filter(None, [name, kind, f"{len(meta['row']):,} test pairs"]))
    common = [*data_sections(manifest.cut_flow, metrics, model.setup)]
    *learning, provenance = model_sections(model.manifest, model.hash, manifest.origin, task)
    sections = [assessment.summary, *tables, *common, *learning, *assessment.sections, provenance]
    write_report(work, f"Scouting super resolution: {name}", sample, verdict, notes, sections)
    return Result(work, metrics, verdict, assessment.summary, [section for section in tables if section.table])


def _write_arrays(work: Path, assessment: Assessment, meta: Columns, model: Model, files: list[str]) -> None:
    assert assessment.predictions is not None
    predictions = assessment.predictions.assign_coords(
        {name: ("object", meta[key]) for key, name in _COORDINATES.items()}
    )
    masks = {"flag_masks": [flag.value for flag in Flag], "flag_meanings": " ".join(str(flag.name) for flag in Flag)}
    predictions = predictions.assign(weight=("object", meta["weight"]), flags=("object", meta["flags"], masks))
    predictions["file_name"] = ("files", [name.encode(errors="backslashreplace").decode() for name in files])
    history = xr.Dataset({name: ("step", values) for name, values in model.manifest.history.items()})
    for name, arrays in {"predictions": predictions, "binned": assessment.binned, "history": history}.items():
        if arrays is not None:
            described = arrays.assign_attrs(format_version=1, object_type=model.declaration.name, model_hash=model.hash)
            with atomic(work / f"{name}.nc") as partial:
                described.to_netcdf(partial, engine="h5netcdf")
