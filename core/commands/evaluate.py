"""`sr evaluate`: metrics, predictions and the report, on the test split or on new files.

A pair is an online object with its matched offline object. This module finds the pairs and runs the model on them. The
object type's task, which defines what is learned, is given them as `Evidence` and returns an `Assessment` with the
metrics and the report's sections. `result_files` writes these. `sr run` enters through `evaluate_in`.

A model is stale if its response on new files has shifted so far that it needs training again. Baselines are simpler
models to compare it with. Throughout, `work` is the output folder that `claim_folder` has locked for this command.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.ablations import baseline_evidence
from scouting_sr.core.commands.dataset_building import build_dataset
from scouting_sr.core.commands.folder_claim import claim_folder
from scouting_sr.core.commands.input_files import InputOptions, open_files
from scouting_sr.core.commands.load import load
from scouting_sr.core.commands.model_loading import load_trained_model, stages_for
from scouting_sr.core.commands.result_files import write_results
from scouting_sr.core.commands.scored_pairs import ScoredPairs
from scouting_sr.core.commands.train import open_dataset
from scouting_sr.core.dataset.plan import plan_as_trained, require_learning
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.evaluation.page import REPORT
from scouting_sr.core.interfaces.evidence import Evidence
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.results import Assessment, Section
from scouting_sr.core.interfaces.tables import Columns, Flag
from scouting_sr.core.interfaces.task import Task
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.layouts.for_model import check_kind
from scouting_sr.core.io.layouts.inventory import LayoutChoice
from scouting_sr.core.io.layouts.units import refuse_wrong_units
from scouting_sr.core.io.output.atomic import scratch
from scouting_sr.core.io.paths import RUN_RECORD, Files, as_list
from scouting_sr.core.io.workers import Workers
from scouting_sr.core.model.fitting import training_evidence
from scouting_sr.core.model.model import Model
from scouting_sr.schemas.errors import DataError, PluginError, UsageError
from scouting_sr.schemas.locations import local_path

_DEFAULT_STALE_ABOVE = 0.01
"""A model is stale if its response has shifted by more than this fraction, unless --stale-above gives another."""
_CUT_FLOW_DETAILS: dict[str, Any] = {"profiles": True, "fields": {"__all__": {"magnitudes"}}}
"""The histograms of a cut flow, which are left out of `metrics.json`. This is a pydantic `exclude` argument."""


@dataclass(frozen=True)
class Result:
    """What `run` and `evaluate` return.

    Attributes:
        folder: where the results were written.
        metrics: the content of `metrics.json`. For example, `metrics["loss"]["test"]` is the loss on the test pairs.
        verdict: the conclusion, in a sentence or two.
        summary: the section that opens the report, with the main figures in its `table`.
        tables: the sections on baselines and on staleness, where there are any.
    """

    folder: Path
    metrics: dict[str, Any]
    verdict: str
    summary: Section
    tables: Sequence[Section] = ()

    @property
    def stale(self) -> bool:
        """Whether new files have shown that the model no longer holds."""
        return bool(self.metrics.get("stale"))

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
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
    """Measure how well a model does, on its test split or on new files, and write the metrics and the report.

    Args:
        run: the model's run folder.
        files: new files with online and offline objects: names, patterns, folders, URLs or "@list.txt". Every pair
            whose event the model was not trained or validated on is scored. By default the test split is.
        out: the folder for the results. By default it is `run`, or for new files a subfolder of it.
        layout: the name of a layout or a TOML file, if the new files need another than the model was trained with.
        offline: files with the offline objects, if those are not in `files`. Events are joined on their identifiers.
        lumi_mask: a JSON file of certified luminosity blocks. Other events are left out.
        models: run folders with the earlier stages of a model of format version 1, as for `load`.
        baselines: also fit simpler models on the same splits, and rank the inputs. This trains the network again.
        stale_above: on new files, the relative shift of the response beyond which the model is stale, by default 0.01.
        device: where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        allow_other_kind: use a model that was trained on data on simulation, or the reverse.
        workers: share the files among this many local processes.
        scheduler: share the files out on the Dask cluster at this address.
        plugins: Python files with plugins that are not installed.
        overwrite: replace the results that the folder already has.

    Returns:
        The metrics, the verdict and the path of the report. For new files, `stale` says whether to train again.

    Raises:
        DataError: if the model or the pairs cannot be read, or the new files do not suit the model.
        UsageError: if the options do not fit together, or the folder already has results.
    """
    if stale_above is not None and not (stale_above > 0 and files):
        raise UsageError(f"--stale-above {stale_above} cannot be used.", "Give new files, and a shift above 0.")
    registry = Registry(plugins)
    pool = Workers(workers, scheduler, plugins)
    options = InputOptions(as_list(files), as_list(offline), layout, lumi_mask, pool)
    on_new_files = bool(options.files)
    if on_new_files:
        model = load(run, models=models, device=device, plugins=plugins)
    elif as_list(models) or allow_other_kind or workers or scheduler:
        cause = "--model, --allow-other-kind, --workers and --scheduler are for new files, and none was given."
        raise UsageError(cause, "Name the files, or leave the option out.")
    else:
        model = load_trained_model(Path(run), device, registry)
    require_learning(model.declaration)
    folder = _results_folder(run, out, model, options)
    if baselines:
        _require_baselines(model)
    training_dataset = _training_dataset(Path(run), model, required=baselines or not on_new_files)

    claim = _claim_for_results(folder, Path(run), model, baselines=baselines, overwrite=overwrite)
    with claim as work, pool, scratch(work, "pairs") as temporary:
        if on_new_files:
            dataset = _pair_new_files(temporary, model, options, registry, allow_other_kind)
        else:
            assert training_dataset is not None
            dataset = training_dataset
        pairs = ScoredPairs(model, dataset, from_new_files=on_new_files)
        baseline_inputs = None
        if baselines and training_dataset is not None:
            baseline_inputs = baseline_evidence(model, training_dataset, pairs.test_blocks, temporary)
        result = _evaluate_pairs(work, pairs, training_dataset, stale_above or _DEFAULT_STALE_ABOVE, baseline_inputs)
    return replace(result, folder=folder)


def evaluate_in(work: Path, model: Model, dataset: Dataset) -> Result:
    """Evaluate a model on the test split of its own dataset, in a run folder that the caller has locked."""
    _check_trained_on(model, dataset)
    return _evaluate_pairs(work, ScoredPairs(model, dataset, from_new_files=False), dataset)


def _results_folder(run: str | Path, out: str | Path | None, model: Model, options: InputOptions) -> Path:
    """Return the folder for the results. Raise if they would replace the results of some model's test split."""
    default = run
    if options.files:
        model_and_files = repr((model.hash, sorted(options.online_paths)))
        default = Path(run, f"evaluation-{hashlib.sha256(model_and_files.encode()).hexdigest()[:8]}")
    folder = local_path(out or default, "--out")
    is_run_folder = folder.resolve() == Path(run).resolve()
    remedy = "Give another folder with --out."
    if is_run_folder and options.files:
        raise UsageError(f"{folder} holds the results of the model's own test split.", remedy)
    if not is_run_folder and (folder / run_folder.MODEL).exists():
        raise UsageError(f"{folder} is another model's run folder.", remedy)
    return folder


@contextmanager
def _claim_for_results(folder: Path, run: Path, model: Model, *, baselines: bool, overwrite: bool) -> Iterator[Path]:
    """Lock the folder for the results. If it is not the model's run folder, record there which model was used."""
    is_run_folder = folder.resolve() == run.resolve()
    entries = run_folder.RESULTS if is_run_folder else (RUN_RECORD, *run_folder.RESULTS)
    # Adding baselines needs no --overwrite, since the existing results of the test split are reproduced unchanged.
    only_adds = baselines and is_run_folder and not _has_baselines(folder)
    with claim_folder(folder, entries=entries, protected=[REPORT], overwrite=overwrite or only_adds) as work:
        if not is_run_folder:
            model_folder = str(model.folder.resolve())
            run_folder.update_record(work, object=model.declaration.name, model=model_folder, model_hash=model.hash)
        yield work


def _has_baselines(folder: Path) -> bool:
    try:
        return "baselines" in json.loads((folder / run_folder.METRICS).read_bytes())
    except (OSError, ValueError):
        return False


def _require_baselines(model: Model) -> None:
    """Raise if the model's task does not override `Task.baselines`."""
    has_no_baselines = type(model.declaration.task).baselines is Task.baselines
    if has_no_baselines:
        cause = f"The task of {model.declaration.name} has no baselines beyond those in its report."
        raise UsageError(cause, "Leave --baselines out.")


def _training_dataset(run: Path, model: Model, *, required: bool) -> Dataset | None:
    """Return the model's training dataset. If it is gone or replaced, raise if `required`, or else return None."""
    try:
        dataset = open_dataset(run)
        _check_trained_on(model, dataset)
    except DataError:
        if required:
            raise
        return None
    return dataset


def _check_trained_on(model: Model, dataset: Dataset) -> None:
    if dataset.checksum != model.manifest.dataset:
        cause = f"{dataset.folder} is not the dataset that the model was trained on."
        raise DataError(cause, "Give the files to evaluate on.")


def _pair_new_files(
    work: Path, model: Model, options: InputOptions, registry: Registry, allow_other_kind: bool
) -> Dataset:
    """Make a dataset in `work` from new files, which are read just as the model's training files were."""
    declaration = model.declaration
    origin = model.manifest.origin
    layout = LayoutCatalogue(registry, [declaration]).get(options.layout) if options.layout else origin.layout
    files = open_files([LayoutChoice(declaration, [layout], chosen=True)], options)
    plan = plan_as_trained(declaration, layout, origin, files.online, files.offline)
    if not allow_other_kind:
        check_kind(files.online.files[0].name, plan.simulation, origin.simulation)
    plan = replace(plan, stages=stages_for(declaration, model.stages, str(model.device)), all_tested=True)
    # Nothing is trained on these pairs, so one is enough and the kind of split does not matter.
    config = model.manifest.config.overridden(min_pairs=1, split="event")
    dataset = build_dataset(work, plan, files, config)
    refuse_wrong_units(dataset.manifest, model.expected_sizes)
    return dataset


def _evaluate_pairs(
    work: Path,
    pairs: ScoredPairs,
    training_dataset: Dataset | None,
    stale_above: float = _DEFAULT_STALE_ABOVE,
    baseline_inputs: Evidence | None = None,
) -> Result:
    """Have the task assess the model, add the checks of staleness and baselines, and write the results."""
    model = pairs.model
    task = model.declaration.task
    dataset = pairs.dataset.manifest
    assessment = _assess(pairs, training_dataset)
    if assessment.predictions is None or assessment.summary is None:
        cause = f"The task of {model.declaration.name} gives no predictions or no summary."
        raise PluginError(cause, "Return both from its `assess`.")
    test_objects = pairs.test_objects()
    notes = _notes(pairs)
    metrics = _test_metrics(pairs, assessment, test_objects)
    verdict = assessment.verdict

    check_sections: list[Section] = []
    staleness = task.staleness(model.manifest.state, metrics, stale_above) if pairs.from_new_files else None
    if staleness is not None:
        metrics |= staleness.metrics
        check_sections += staleness.sections
        verdict = f"{staleness.verdict} {verdict}"
    baselines = task.baselines(model.setup, model.predictor, baseline_inputs) if baseline_inputs else None
    if baselines is not None:
        metrics |= baselines.metrics
        check_sections += baselines.sections

    if target := dataset.origin.truth.target:
        metrics["target"] = target
        verdict = f"{verdict} {target}"
    metrics |= {
        "cut_flow": dataset.cut_flow.model_dump(mode="json", exclude=_CUT_FLOW_DETAILS),
        "notes": notes,
        "simulation": dataset.origin.simulation,
        "model_hash": model.hash,
        "verdict": verdict,
    }
    write_results(work, model, dataset, test_objects, assessment, check_sections, metrics)
    tables = [section for section in check_sections if section.table]
    return Result(work, metrics, verdict, assessment.summary, tables)


def _assess(pairs: ScoredPairs, training_dataset: Dataset | None) -> Assessment:
    """Give the task the scored pairs, and the training and validation splits if they still exist."""
    model = pairs.model
    if training_dataset is None:
        evidence = Evidence(model.predict)
    else:
        evidence = training_evidence(training_dataset, model.predictor, model.manifest.config, model.device)
    evidence = replace(evidence, scored=pairs.scored_splits(), unpaired=pairs.scored_unpaired())
    return model.declaration.task.assess(model.setup, model.manifest.state, evidence)


def _notes(pairs: ScoredPairs) -> list[str]:
    """Return what the reader of the report should know about the pairs and the model."""
    notes = [*pairs.dataset.manifest.notes, *pairs.model.predictor.notes()]
    if pairs.from_new_files:
        left_out = (
            f"{pairs.n_left_out:,} pairs are of events that the model was trained or validated on, and are not scored."
        )
        log.warning(left_out)
        notes.append(left_out)
    return notes


def _test_metrics(pairs: ScoredPairs, assessment: Assessment, test_objects: Columns) -> dict[str, Any]:
    """Return the first part of `metrics.json`: the numbers of pairs, the task's metrics, and the counts of flags."""
    metrics: dict[str, Any] = {"format_version": 1, "object": pairs.model.declaration.name}
    if pairs.from_new_files:
        metrics["counts"] = {"test": len(test_objects["row"])}
        metrics["seen_in_training"] = pairs.n_left_out
    else:
        metrics["counts"] = pairs.dataset.manifest.counts
    metrics |= assessment.metrics
    flag_counts = {str(flag.name): int(np.count_nonzero(test_objects["flags"] & flag.value)) for flag in Flag}
    metrics["test_flags"] = {name: count for name, count in flag_counts.items() if count}
    return metrics
