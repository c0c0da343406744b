"""`sr prepare`: from files to a dataset of pairs."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from scouting_sr.core.dataset.builder import DatasetBuilder
from scouting_sr.core.dataset.outcome import check_enough, outcome_notes
from scouting_sr.core.dataset.plan import Plan, Sample, make_plan, survey
from scouting_sr.core.dataset.store import MANIFEST, Dataset
from scouting_sr.core.declaration import ObjectType
from scouting_sr.core.io.atomic import atomic, remove, write_json, writing
from scouting_sr.core.io.files import keeping_open
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.io.paths import Files, as_list, expand
from scouting_sr.core.layouts.catalogue import Catalogue
from scouting_sr.core.pipeline import folder as run_folder
from scouting_sr.core.progress import log
from scouting_sr.core.registry import Registry
from scouting_sr.core.workers import Workers
from scouting_sr.schemas.config import Config, ConfigLike, load_config
from scouting_sr.schemas.errors import DataError, UsageError
from scouting_sr.schemas.layout import Layout
from scouting_sr.schemas.manifest import DatasetManifest, Origin

SIMULATED = "the plugin's simulator"


@dataclass(frozen=True)
class Inputs:
    """The files to pair, and how to read them."""

    files: Files = ()
    offline: Files = ()
    layout: str | Path | None = None
    lumi_mask: str | Path | None = None
    workers: Workers = field(default_factory=Workers)


@dataclass(frozen=True)
class Survey:
    """Files that have been found and opened."""

    online: Sample
    offline: Sample | None
    mask: LumiMask | None
    workers: Workers
    simulated: bool = False


def prepare(
    object: str | ObjectType,
    files: Files = (),
    *,
    out: str | Path | None = None,
    layout: str | Path | None = None,
    offline: Files = (),
    lumi_mask: str | Path | None = None,
    config: ConfigLike = None,
    source: str | None = None,
    target: str | None = None,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Path:
    """Match online objects to offline ones and store the pairs. Returns the run folder."""
    settings = load_config(config).overridden(source=source, target=target, seed=seed)
    registry = Registry(plugins)
    declaration = registry.get(object).variant(settings.base)
    folder = Path(out or Path("runs", declaration.name))
    with (
        Workers(workers, scheduler, plugins) as pool,
        run_folder.claim(folder, run_folder.EVERYTHING, run_folder.TRAINED, overwrite=overwrite) as work,
    ):
        inputs = Inputs(as_list(files), as_list(offline), layout, lumi_mask, pool)
        prepare_in(work, declaration, Catalogue([declaration, *registry.types]), inputs, settings, overwrite)
    return folder


def prepare_in(
    work: Path, declaration: ObjectType, catalogue: Catalogue, inputs: Inputs, config: Config, overwrite: bool
) -> None:
    """Make the dataset of this run folder, unless it already has the very same one."""
    with surveyed([declaration], catalogue, inputs, config, work) as (found, inputs):
        layouts = catalogue.candidates(declaration, inputs.layout)
        collections = {declaration.anchor: config.data.source, "offline": config.data.target}
        plan = make_plan(declaration, layouts, inputs.layout is not None, collections, found.online, found.offline)
        build([plan], [work], found, config, least=config.data.min_pairs, overwrite=overwrite)


@contextmanager
def surveyed(
    declarations: Sequence[ObjectType], catalogue: Catalogue, inputs: Inputs, config: Config, work: Path
) -> Iterator[tuple[Survey, Inputs]]:
    """Open every file. With no files, simulate one that lasts as long as the block."""
    with ExitStack() as stack:
        simulated = not inputs.files
        if simulated:
            inputs = _simulated(
                declarations, catalogue, inputs, config, stack.enter_context(scratch(work, "simulated"))
            )
        stack.enter_context(keeping_open())
        layouts = catalogue.candidates(declarations[0], inputs.layout)
        yield (
            replace(open_files(declarations[0], layouts, inputs.layout is not None, inputs), simulated=simulated),
            inputs,
        )


def open_files(declaration: ObjectType, layouts: Sequence[Layout], chosen: bool, inputs: Inputs) -> Survey:
    mask = LumiMask(Path(inputs.lumi_mask)) if inputs.lumi_mask else None
    names = {"online": expand(inputs.files), "offline": expand(inputs.offline)}
    samples = {
        role: survey(files, declaration, layouts, chosen, role, inputs.workers)
        for role, files in names.items()
        if files
    }
    return Survey(samples["online"], samples.get("offline"), mask, inputs.workers)


@contextmanager
def scratch(work: Path, purpose: str) -> Iterator[Path]:
    """An empty folder inside the run folder, which workers on other machines can reach too."""
    folder = work.absolute() / f".{purpose}"
    try:
        with writing(folder):
            remove(folder)
            folder.mkdir(parents=True)
            yield folder
    finally:
        remove(folder)


def _simulated(
    declarations: Sequence[ObjectType], catalogue: Catalogue, inputs: Inputs, config: Config, folder: Path
) -> Inputs:
    from scouting_sr.core.simulation.sample import LAYOUT, write_sample

    if inputs.offline or inputs.layout or inputs.lumi_mask:
        raise UsageError(
            "--offline, --layout and --lumi-mask describe files, and none was given.", "Name the online files."
        )
    log.warning(
        "No files were given, so %s makes %s events. Every figure is of that toy simulation.",
        SIMULATED,
        f"{config.simulation.events:,}",
    )
    write_sample(folder / "events.root", declarations, catalogue.get(LAYOUT), config)
    return replace(inputs, files=[folder / "events.root"], layout=LAYOUT)


def build(
    plans: Sequence[Plan], works: Sequence[Path], found: Survey, config: Config, *, least: int, overwrite: bool = False
) -> None:
    """Write each plan's dataset into its run folder, reading the files once."""
    wanted = [
        (plan, work)
        for plan, work in zip(plans, works, strict=True)
        if not _prepared(work, _request(plan, found, config), overwrite)
    ]
    if not wanted:
        return
    for plan, _ in wanted:
        _announce(plan, found)
    with ExitStack() as stack:
        partials = [stack.enter_context(atomic(work.absolute() / run_folder.DATASET, sync=False)) for _, work in wanted]
        with scratch(wanted[0][1], "index") as temporary:
            parts = (found.online, found.offline, found.mask, config.data.chunk_events, temporary, found.workers)
            harvests, index = DatasetBuilder([plan for plan, _ in wanted], partials, *parts).build()
        for (plan, work), partial, harvest in zip(wanted, partials, harvests, strict=True):
            notes = outcome_notes(plan, harvest, index)
            manifest = DatasetManifest(
                request=_request(plan, found, config),
                declaration=plan.declaration.stored(),
                config=config,
                origin=_origin(plan, found, harvest.runs),
                cut_flow=harvest.cut_flow(),
                parents=harvest.parents,
                shards=harvest.shards,
                notes=[*plan.notes, *notes],
            )
            for note in notes:
                log.warning(note)
            check_enough(manifest, least)
            log.info(
                "%s pairs: %s.",
                plan.declaration.name.capitalize(),
                ", ".join(f"{n:,} for {s}" for s, n in manifest.counts.items()),
            )
            write_json(partial / MANIFEST, manifest.document())
            inputs = manifest.origin.model_dump(
                mode="json", include={"files", "offline_files", "lumi_mask", "simulation"}
            )
            record: dict[str, Any] = {
                "object": plan.declaration.name,
                "layout": plan.layout.name,
                "dataset": run_folder.DATASET,
            }
            run_folder.update_record(work, **record, **inputs, seed=config.seed, config=config.model_dump(mode="json"))


def _announce(plan: Plan, found: Survey) -> None:
    declaration, online = plan.declaration, plan.online[0]
    if found.mask and not {"run", "lumi"} <= online.tables["event"].read.keys():
        raise UsageError(
            f"--lumi-mask needs run and lumi, which the layout {plan.layout.name} does not find.",
            "Add them to [event].",
        )
    cloud = declaration.cloud and declaration.cloud.describe(online.tables)
    ends = " to ".join(filter(None, [online.collection(declaration.anchor), plan.truth[0].collection("offline")]))
    log.info("Layout %s: %s. Cloud: %s.", plan.layout.name, ends, cloud or "none")
    for note in plan.notes:
        log.warning(note)


def _origin(plan: Plan, found: Survey, runs: set[int]) -> Origin:
    files = found.online.records()
    return Origin(
        layout=plan.layout,
        online=plan.online[0],
        truth=plan.truth[0],
        simulation=plan.simulation,
        runs=(min(runs), max(runs)) if runs and "run" in plan.online[0].tables["event"].read else None,
        files=[file.replace(name=SIMULATED, signature="") for file in files] if found.simulated else files,
        offline_files=found.offline.records() if found.offline else (),
        lumi_mask=found.mask and found.mask.name,
    )


def _request(plan: Plan, found: Survey, config: Config) -> str:
    origin = _origin(plan, found, set()).model_dump(mode="json")
    simulation = [config.seed, config.simulation.model_dump()] if found.simulated else None
    decisive = [plan.declaration.fingerprint(), config.base, origin, simulation, found.mask and found.mask.signature]
    return hashlib.sha256(json.dumps(decisive).encode()).hexdigest()


def _prepared(work: Path, request: str, overwrite: bool) -> bool:
    if not (work / run_folder.DATASET).exists():
        return False
    with suppress(DataError):
        if Dataset(work / run_folder.DATASET).is_whole_for(request):
            log.info("%s already holds these pairs.", work)
            return True
    if not overwrite:
        raise run_folder.occupied(work, "a dataset from other files or settings")
    return False
