"""`sr evaluate`: metrics, predictions and the report, on the test split or on new paired files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scouting_sr.core.dataset.plan import plan_as_trained
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.interfaces.tables import Batch, Columns, Flag, Table, concatenate
from scouting_sr.core.interfaces.task import OUTPUTS, Assessment, Section
from scouting_sr.core.io.atomic import scratch, write_bytes, write_json
from scouting_sr.core.io.paths import RUN_RECORD, Files, as_list
from scouting_sr.core.layouts.catalogue import Catalogue
from scouting_sr.core.layouts.inventory import Choice
from scouting_sr.core.layouts.remembered import check_kind
from scouting_sr.core.model.model import Model
from scouting_sr.core.pipeline import folder as run_folder
from scouting_sr.core.pipeline.datasets import build_one
from scouting_sr.core.pipeline.inputs import SIMULATED, Inputs, open_files
from scouting_sr.core.pipeline.load import load, load_model, stages_for
from scouting_sr.core.pipeline.train import open_dataset
from scouting_sr.core.progress import log
from scouting_sr.core.registry import Registry
from scouting_sr.core.report.common import data_sections, model_sections
from scouting_sr.core.report.page import REPORT, write_report
from scouting_sr.core.training.feed import block_bytes
from scouting_sr.core.workers import Workers
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.manifest import SPLITS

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
    device: str = "auto",
    allow_other_kind: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Result:
    """Judge a model on its test split, or on every pair of new `files` whose event it was not trained on.

    Results go to `out`: by default the run folder, or for new files a subfolder named after the model's hash.
    """
    registry, pool = Registry(plugins), Workers(workers, scheduler, plugins)
    inputs = Inputs(files := as_list(files), as_list(offline), layout, lumi_mask, pool)
    model = (
        load(run, models=models, device=device, plugins=plugins) if files else load_model(Path(run), device, registry)
    )
    folder = Path(out or (Path(run, f"evaluation-{model.hash[:8]}") if files else run))
    own = folder.resolve() == Path(run).resolve()
    if own and files:
        raise UsageError(
            f"{folder} holds the results of the model's own test split.", "Give another folder with --out."
        )
    if not own and (folder / run_folder.MODEL).exists():
        raise UsageError(f"{folder} is another model's run folder.", "Give another folder with --out.")
    entries = run_folder.RESULTS if own else (RUN_RECORD, *run_folder.RESULTS)
    with run_folder.claim(folder, entries, [REPORT], overwrite=overwrite) as work:
        if not own:
            run_folder.update_record(
                work, object=model.declaration.name, model=str(model.folder.resolve()), model_hash=model.hash
            )
        if not files:
            result = evaluate_in(work, model, open_dataset(Path(run)))
        else:
            with pool, scratch(work, "pairs") as temporary:
                result = evaluate_in(
                    work, model, _new_pairs(temporary, model, inputs, registry, allow_other_kind), new=True
                )
    return Result(folder, result.metrics, result.verdict, result.summary)


def _new_pairs(work: Path, model: Model, inputs: Inputs, registry: Registry, allow_other_kind: bool) -> Dataset:
    declaration, origin = model.declaration, model.manifest.origin
    layout = Catalogue([declaration, *registry.types]).get(inputs.layout) if inputs.layout else origin.layout
    found = open_files([Choice(declaration, [layout], chosen=True)], inputs)
    plan = plan_as_trained(declaration, layout, origin, found.online, found.offline)
    if not allow_other_kind:
        check_kind(found.online.files[0].name, plan.simulation, origin.simulation)
    plan = replace(plan, stages=stages_for(declaration, model.stages, str(model.device)))
    return build_one(work, plan, found, model.manifest.config.overridden(min_pairs=1))


def evaluate_in(work: Path, model: Model, dataset: Dataset, *, new: bool = False) -> Result:
    if not new and dataset.checksum != model.manifest.dataset:
        raise DataError(
            f"{dataset.folder} is not the dataset that the model was trained on.", "Give the files to evaluate on."
        )
    scorer = _Scorer(model, dataset)
    scored = {"test": scorer.unseen()} if new else {split: scorer.split(split) for split in SPLITS}
    assessment = model.declaration.task.assess(model.setup, model.manifest.state, scored)
    meta, manifest, name = concatenate(scorer.test_meta), dataset.manifest, model.declaration.name
    notes = [*manifest.notes, *model.predictor.notes()]
    metrics: dict[str, Any] = {
        "format_version": 1,
        "object": name,
        "counts": {"test": len(meta["row"])} if new else manifest.counts,
    }
    if new:
        metrics["seen_in_training"] = scorer.seen
        notes.append(
            f"{scorer.seen:,} pairs are of events that the model was trained or validated on, and are not scored."
        )
        log.warning(notes[-1])
    flagged = {str(flag.name): int(np.count_nonzero(meta["flags"] & flag.value)) for flag in Flag}
    metrics |= assessment.metrics | {"test_flags": {flag: count for flag, count in flagged.items() if count}}
    metrics |= {"cut_flow": manifest.cut_flow.model_dump(mode="json", exclude={"profiles"}), "notes": notes}
    metrics |= {"simulation": manifest.origin.simulation, "model_hash": model.hash, "verdict": assessment.verdict}
    _write_arrays(work, assessment, meta, model, [file.name for file in manifest.origin.files])
    write_json(work / "metrics.json", metrics)
    kind = (
        "toy simulation"
        if manifest.origin.files[0].name == SIMULATED
        else "simulation"
        if manifest.origin.simulation
        else None
    )
    sample = ", ".join(filter(None, [name, kind, f"{len(meta['row']):,} test pairs"]))
    common = [*data_sections(manifest.cut_flow, metrics, model.setup)]
    *learning, provenance = model_sections(model.manifest, model.hash, manifest.origin)
    sections = [assessment.summary, *common, *learning, *assessment.sections, provenance]
    write_report(work, f"Scouting super resolution: {name}", sample, assessment.verdict, notes, sections)
    return Result(work, metrics, assessment.verdict, assessment.summary)


class _Scorer:
    """Streams batches with the model's outputs attached, and keeps the identifiers of the test objects."""

    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._model, self._dataset = model, dataset
        self._budget = block_bytes(model.manifest.config.data.memory_mb)
        self.test_meta: list[Columns] = []
        self.seen = 0

    def split(self, split: str) -> Iterator[Batch]:
        return (self._scored(block, split == "test") for block in self._dataset.blocks(split, self._budget))

    def unseen(self) -> Iterator[Batch]:
        origin = self._dataset.manifest.origin
        for block in (block for split in SPLITS for block in self._dataset.blocks(split, self._budget)):
            seen = self._model.has_seen(block.meta, by_identifiers=origin.online.identified and not origin.simulation)
            seen |= block.meta.get("seen", False)
            self.seen += int(seen.sum())
            if not seen.all():
                yield self._scored(block.take(np.flatnonzero(~seen)), True)
        if not self.test_meta:
            raise DataError(
                f"The model was trained on the events of all {self.seen:,} pairs in these files.", "Give other files."
            )

    def _scored(self, batch: Batch, test: bool) -> Batch:
        outputs = self._model.predict(batch)
        if test:
            self.test_meta.append(batch.meta | {"flags": outputs["flags"]})
        return Batch(batch.inputs | {OUTPUTS: Table(outputs)}, batch.labels, batch.meta)


def _write_arrays(work: Path, assessment: Assessment, meta: Columns, model: Model, files: list[str]) -> None:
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
            write_bytes(work / f"{name}.nc", described.to_netcdf(engine="h5netcdf"))
