"""`sr run`: prepare, train and evaluate, for one object type or several."""

import graphlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.datasets import build, build_one
from scouting_sr.core.commands.evaluate import Result, evaluate_in
from scouting_sr.core.commands.inputs import InputFiles, Inputs, opened_inputs
from scouting_sr.core.commands.load import given_models, link_stages, stages_for
from scouting_sr.core.commands.train import train_in
from scouting_sr.core.dataset.plan import Plan
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.evaluation.page import REPORT, write_page
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry, Wanted, means_all
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.io.output.atomic import scratch, write_json
from scouting_sr.core.io.paths import RUN_RECORD, Files, as_list
from scouting_sr.core.io.workers import Workers
from scouting_sr.core.model.model import Model
from scouting_sr.core.nn.tensors import choose_device
from scouting_sr.core.simulation.sample import to_simulate
from scouting_sr.schemas.config import Config, ConfigLike, load_config
from scouting_sr.schemas.errors import DataError, PluginError, SRError, UsageError
from scouting_sr.schemas.locations import local_path


def run(
    object: Wanted,
    files: Files = (),
    *,
    out: str | Path | None = None,
    layout: str | Path | None = None,
    offline: Files = (),
    lumi_mask: str | Path | None = None,
    models: Files = (),
    config: ConfigLike = None,
    source: str | None = None,
    target: str | None = None,
    split: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Result:
    """From files to a model and its report, in `out` (by default runs/NAME). With no files, the plugin simulates some.

    Several object types, or "all" that the files support, each get a folder in `out`, beside an overview. `models`
    are earlier stages that are already trained. After an interruption, the same call goes on from where it stopped.
    """
    settings = load_config(config).overridden(
        source=source, target=target, split=split, backbone=backbone, epochs=epochs, seed=seed
    )
    registry, chosen, pool = Registry(plugins), choose_device(device), Workers(workers, scheduler, plugins)
    inputs = Inputs(as_list(files), as_list(offline), layout, lumi_mask, pool)
    declarations = registry.several(object)
    default = Path("runs", "all" if means_all(object) else "_".join(declaration.name for declaration in declarations))
    folder = local_path(out, "--out") if out else default
    given = given_models(as_list(models), declarations, registry)
    if not inputs.files and not given:
        declarations = to_simulate(registry.with_needs(declarations), every=means_all(object))
    with pool:
        if len(declarations) > 1 or means_all(object):
            several = _Several(folder, settings, chosen, overwrite, means_all(object), given)
            return several.run(declarations, registry, inputs)
        declaration = declarations[0].configured(settings)
        stages = stages_for(declaration, given, str(chosen))
        with run_folder.claim(folder, run_folder.EVERYTHING, [REPORT], overwrite=overwrite) as work:
            with opened_inputs([declaration], registry, inputs, settings, work) as found:
                build_one(
                    work,
                    found.plan(declaration, settings).building_on(stages, found.online),
                    found,
                    settings,
                    overwrite=overwrite,
                    trained_now=True,
                )
            result = _finish(work, settings, chosen, overwrite)
    return replace(result, folder=folder)


def _finish(work: Path, config: Config, device: torch.device, overwrite: bool) -> Result:
    """Train and evaluate in a prepared folder. A model that this very run saved before it was stopped is kept."""
    dataset = Dataset(work / run_folder.DATASET)
    saved = Model(work).manifest if (work / run_folder.MODEL).exists() else None
    if saved is None or (saved.config, saved.dataset) != (config, dataset.checksum):
        if saved and not overwrite:
            raise run_folder.occupied(work, "a model with other settings")
        train_in(work, dataset, config, device)
    return evaluate_in(work, Model(work, str(device)), dataset)


@dataclass
class _Several:
    """Object types in order of dependency. With `lenient`, one that the files do not support is skipped."""

    folder: Path
    config: Config
    device: torch.device
    overwrite: bool
    lenient: bool
    models: dict[str, Model]
    results: dict[str, Result] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def run(self, declarations: Sequence[ObjectType], registry: Registry, inputs: Inputs) -> Result:
        if self.config.data.source or self.config.data.target:
            raise UsageError(
                "--source and --target name the collection of one object type.", "Run that type on its own."
            )
        if "object" in run_folder.read_record(self.folder):
            raise UsageError(f"{self.folder} is the run folder of one object type.", "Choose another with --out.")
        if not self.lenient and (both := [d.name for d in declarations if d.name in self.models]):
            raise UsageError(
                f"--object asks for a new {both[0]} model, and --model gives a trained one.", "Leave one of them out."
            )
        declarations = self._configured(declarations)
        with (
            run_folder.claim(
                self.folder, (RUN_RECORD, "metrics.json", REPORT), [REPORT], overwrite=self.overwrite
            ) as work,
            opened_inputs(declarations, registry, inputs, self.config, work) as found,
            scratch(work, "copies") as copies,
        ):
            if not self.models:  # A model from another run may read branches that the first pass does not.
                offline = found.offline and found.offline.copied_to(copies, "offline")
                found = replace(found, online=found.online.copied_to(copies, "online"), offline=offline)
            waves = list(_waves(self._plans([d for d in declarations if d.name not in self.models], found)))
            for number, wave in enumerate(waves):
                self._train(wave, found, [plan for later in waves[number + 1 :] for plan in later])
            if not self.results:
                reasons = "\n".join(f"- {name}: {reason}" for name, reason in self.skipped.items())
                raise DataError(
                    f"No object type can be trained on these files:\n{reasons}", "Run one type to see its remedy."
                )
            return self._overview(work)

    def _skip(self, name: str, error: SRError) -> None:
        if not self.lenient:
            raise error
        self.skipped[name] = error.cause
        log.warning("%s is skipped. %s", name, error.cause)

    def _configured(self, declarations: Sequence[ObjectType]) -> list[ObjectType]:
        found = []
        for declaration in declarations:
            try:
                found.append(declaration.configured(self.config))
            except UsageError as error:
                if not found and declaration is declarations[-1]:
                    raise
                self._skip(declaration.name, error)
        return found

    def _plans(self, declarations: Sequence[ObjectType], found: InputFiles) -> dict[str, Plan]:
        plans = {}
        for declaration in declarations:
            try:
                plans[declaration.name] = found.plan(declaration, self.config)
            except SRError as error:
                self._skip(declaration.name, error)
        return plans

    def _train(self, wave: Sequence[Plan], found: InputFiles, later: Sequence[Plan]) -> None:
        with ExitStack() as stack:
            plans, claims = {}, {}
            for plan in wave:
                try:
                    staged = plan.building_on(stages_for(plan.declaration, self.models, str(self.device)), found.online)
                except UsageError as error:
                    self._skip(plan.declaration.name, error)
                    continue
                claim = stack.enter_context(ExitStack())
                work = claim.enter_context(
                    run_folder.claim(
                        self.folder / plan.declaration.name, run_folder.EVERYTHING, (), overwrite=self.overwrite
                    )
                )
                plans[work], claims[work] = staged, claim
            failures = build(plans, found, self.config, overwrite=self.overwrite, later=later, trained_now=True)
            for work, failure in failures.items():
                self._skip(plans.pop(work).declaration.name, failure)
            for work, plan in plans.items():
                name = plan.declaration.name
                log.info("Training %s.", name)
                self.results[name] = _finish(work, self.config, self.device, self.overwrite)
                claims[work].close()
                self.models[name] = link_stages(Model(self.folder / name), list(self.models.values()))

    def _overview(self, work: Path) -> Result:
        rows = [[name, f"{r.metrics['counts']['test']:,}", r.verdict] for name, r in self.results.items()]
        rows += [[name, "", f"Skipped. {reason}"] for name, reason in self.skipped.items()]
        summary = Section("Object types", table=[["Type", "Test pairs", "Verdict"], *rows])
        verdict = f"Trained: {', '.join(self.results)}." + (
            f" Skipped: {', '.join(self.skipped)}." if self.skipped else ""
        )
        metrics = {
            "format_version": 1,
            "objects": {name: r.metrics for name, r in self.results.items()},
            "skipped": self.skipped,
        }
        if stale := [
            name for name in run_folder.read_record(self.folder).get("objects", ()) if name not in self.results
        ]:
            log.warning("The folders of %s are from the earlier run, and are not part of this one.", ", ".join(stale))
        run_folder.update_record(work, objects=list(self.results), config=self.config.model_dump(mode="json"))
        write_json(work / "metrics.json", metrics)
        sections = [
            summary,
            *(replace(result.summary, title=name, figures={}) for name, result in self.results.items()),
        ]
        sample = "Simulation" if next(iter(self.results.values())).metrics["simulation"] else ""
        links = {f"Report on {name}": f"{name}/{REPORT}" for name in self.results}
        write_page(
            work / REPORT,
            title="Scouting super resolution",
            sample=sample,
            verdict=verdict,
            sections=sections,
            links=links,
        )
        return Result(self.folder, metrics, verdict, summary)


def _waves(plans: Mapping[str, Plan]) -> Iterator[list[Plan]]:
    """Groups of types that need only those of earlier groups."""
    order = graphlib.TopologicalSorter({name: plans.keys() & plan.declaration.needs for name, plan in plans.items()})
    try:
        order.prepare()
    except graphlib.CycleError as error:
        raise PluginError(
            f"These object types need each other: {', '.join(error.args[1])}.", "Correct their `needs`."
        ) from None
    while ready := order.get_ready():
        yield [plans[name] for name in sorted(ready)]
        order.done(*ready)
