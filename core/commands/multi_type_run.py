"""`sr run` for several object types: a run folder for each, and an overview of them all.

An earlier stage is a trained model whose outputs another model reads, as a model of the missing momentum reads
corrected objects. The types are therefore trained in rounds, and each round has the types whose earlier stages are
ready. A declaration is the `ObjectType` with which a plugin describes one kind of object. A `Plan` says how one type is
read from these files. `claim_folder` locks an output folder, and yields the folder `work` to write in.
"""

import graphlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.commands import run_folder
from scouting_sr.core.commands.dataset_building import build_datasets
from scouting_sr.core.commands.evaluate import Result
from scouting_sr.core.commands.folder_claim import claim_folder
from scouting_sr.core.commands.input_files import InputFiles, InputOptions, open_or_simulate
from scouting_sr.core.commands.model_loading import attach_stages, stages_for
from scouting_sr.core.dataset.plan import Plan
from scouting_sr.core.evaluation.page import REPORT, write_page
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.io.output.atomic import scratch, write_json
from scouting_sr.core.io.paths import RUN_RECORD
from scouting_sr.core.model.model import Model
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import DataError, PluginError, SRError, UsageError


@dataclass
class MultiTypeRun:
    """Trains several object types, each after those that it builds on, and reads the files only once.

    Attributes:
        folder: gets the overview, and a run folder for each type.
        config: the settings of all types.
        device: where earlier stages run.
        overwrite: replace what the folders hold.
        skip_unsupported: leave out a type that the files or settings do not support, rather than stopping.
        models: the trained models by object type: at first those of --model, and then also the new ones.
        train_and_evaluate: completes a run folder that has its dataset.
        results: the result of each type that has been trained.
        skipped: the reason for each type that was left out.
    """

    folder: Path
    config: Config
    device: str
    overwrite: bool
    skip_unsupported: bool
    models: dict[str, Model]
    train_and_evaluate: Callable[[Path], Result]
    results: dict[str, Result] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def run(self, declarations: Sequence[ObjectType], registry: Registry, options: InputOptions) -> Result:
        """Prepare, train and evaluate the types, and return the overview."""
        self._check_request(declarations)
        declarations = self._configure(declarations)
        entries = (RUN_RECORD, run_folder.METRICS, REPORT)
        with (
            claim_folder(self.folder, entries=entries, protected=[REPORT], overwrite=self.overwrite) as work,
            open_or_simulate(declarations, registry, options, self.config, work) as files,
            scratch(work, "copies") as copies,
        ):
            # The first round copies the branches that later rounds need to local files. This is not done if --model
            # gave a model, since that may read branches which would be missing from the copies.
            if not self.models:
                offline = files.offline.copied_to(copies, "offline") if files.offline else None
                files = replace(files, online=files.online.copied_to(copies, "online"), offline=offline)
            plans = self._plan(declarations, files)
            rounds = training_rounds({name: plan.declaration.needs for name, plan in plans.items()})
            for number, names in enumerate(rounds):
                later_plans = [plans[name] for later_names in rounds[number + 1 :] for name in later_names]
                self._train_round([plans[name] for name in names], files, later_plans)
            if not self.results:
                reasons = "\n".join(f"- {name}: {reason}" for name, reason in self.skipped.items())
                cause = f"No object type can be trained on these files:\n{reasons}"
                raise DataError(cause, "Run one type to see its remedy.")
            return self._write_overview(work)

    def _check_request(self, declarations: Sequence[ObjectType]) -> None:
        """Raise if the options or the output folder do not suit a run of several types."""
        if self.config.data.source or self.config.data.target:
            cause = "--source and --target name the collection of one object type."
            raise UsageError(cause, "Run that type on its own.")
        if "object" in run_folder.read_record(self.folder):
            raise UsageError(f"{self.folder} is the run folder of one object type.", "Choose another with --out.")
        already_trained = [declaration.name for declaration in declarations if declaration.name in self.models]
        if already_trained and not self.skip_unsupported:
            cause = f"--object asks for a new {already_trained[0]} model, and --model gives a trained one."
            raise UsageError(cause, "Leave one of them out.")

    def _skip_or_raise(self, name: str, error: SRError) -> None:
        """Leave a type out and note why, if `skip_unsupported` is set. Otherwise raise its error."""
        if not self.skip_unsupported:
            raise error
        self.skipped[name] = error.cause
        log.warning("%s is skipped. %s", name, error.cause)

    def _configure(self, declarations: Sequence[ObjectType]) -> list[ObjectType]:
        """Apply the settings to each type. If no type accepts them, raise the last one's error."""
        configured = []
        for declaration in declarations:
            try:
                configured.append(declaration.configured(self.config))
            except UsageError as error:
                if not configured and declaration is declarations[-1]:
                    raise
                self._skip_or_raise(declaration.name, error)
        return configured

    def _plan(self, declarations: Sequence[ObjectType], files: InputFiles) -> dict[str, Plan]:
        """Return how to read each type that has no model yet."""
        plans = {}
        for declaration in declarations:
            if declaration.name in self.models:
                continue
            try:
                plans[declaration.name] = files.plan(declaration, self.config)
            except SRError as error:
                self._skip_or_raise(declaration.name, error)
        return plans

    def _train_round(self, plans: Sequence[Plan], files: InputFiles, later_plans: Sequence[Plan]) -> None:
        """Build the datasets of some types in one pass over the files, and then train each type."""
        with ExitStack() as all_claims:
            plans_by_folder = {}
            claims = {}
            for plan in plans:
                name = plan.declaration.name
                try:
                    with_stages = plan.building_on(stages_for(plan.declaration, self.models, self.device), files.online)
                except UsageError as error:
                    self._skip_or_raise(name, error)
                    continue
                # Each folder has its own ExitStack, so that it is finished and unlocked as soon as its type is trained.
                claims[name] = all_claims.enter_context(ExitStack())
                claim = claim_folder(
                    self.folder / name, entries=run_folder.ALL_ENTRIES, protected=(), overwrite=self.overwrite
                )
                work = claims[name].enter_context(claim)
                plans_by_folder[work] = with_stages

            failures = build_datasets(
                plans_by_folder,
                files,
                self.config,
                overwrite=self.overwrite,
                training_follows=True,
                later_plans=later_plans,
            )
            for work, failure in failures.items():
                self._skip_or_raise(plans_by_folder.pop(work).declaration.name, failure)

            for work, plan in plans_by_folder.items():
                name = plan.declaration.name
                log.info("Training %s.", name)
                self.results[name] = self.train_and_evaluate(work)
                claims[name].close()
                self.models[name] = attach_stages(Model(self.folder / name), list(self.models.values()))

    def _write_overview(self, work: Path) -> Result:
        """Write the record, the metrics and the page that cover all types."""
        earlier_types = run_folder.read_record(self.folder).get("objects", ())
        types_not_retrained = ", ".join(name for name in earlier_types if name not in self.results)
        if types_not_retrained:
            log.warning(
                "The folders of %s are from the earlier run, and are not part of this one.", types_not_retrained
            )
        run_folder.update_record(work, objects=list(self.results), config=self.config.model_dump(mode="json"))

        metrics_by_type = {name: result.metrics for name, result in self.results.items()}
        metrics = {"format_version": 1, "objects": metrics_by_type, "skipped": self.skipped}
        write_json(work / run_folder.METRICS, metrics)

        verdict = f"Trained: {', '.join(self.results)}."
        if self.skipped:
            verdict += f" Skipped: {', '.join(self.skipped)}."
        summary = self._summary()
        type_sections = [replace(result.summary, title=name, figures={}) for name, result in self.results.items()]
        is_simulation = next(iter(metrics_by_type.values()))["simulation"]
        write_page(
            work / REPORT,
            title="Scouting super resolution",
            sample="Simulation" if is_simulation else "",
            verdict=verdict,
            sections=[summary, *type_sections],
            links={f"Report on {name}": f"{name}/{REPORT}" for name in self.results},
        )
        return Result(self.folder, metrics, verdict, summary)

    def _summary(self) -> Section:
        rows = [["Type", "Test pairs", "Verdict"]]
        for name, result in self.results.items():
            rows.append([name, f"{result.metrics['counts']['test']:,}", result.verdict])
        for name, reason in self.skipped.items():
            rows.append([name, "", f"Skipped. {reason}"])
        return Section("Object types", table=rows)


def training_rounds(needs: Mapping[str, Collection[str]]) -> list[list[str]]:
    """Group object types into rounds, so that each type comes after those that it needs.

    Args:
        needs: for each type, the types that it builds on. Any that is not itself a key is disregarded.
    """
    sorter = graphlib.TopologicalSorter({name: needs.keys() & needed for name, needed in needs.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        _, cycle = error.args
        raise PluginError(
            f"These object types need each other: {', '.join(cycle)}.", "Correct their `needs`."
        ) from None
    rounds = []
    while ready := sorter.get_ready():
        rounds.append(sorted(ready))
        sorter.done(*ready)
    return rounds
