"""The files of a run: found, opened and, if there are none, simulated."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from scouting_sr.core._util.progress import log
from scouting_sr.core.dataset.plan import FileSet, Plan, make_plan, require_learning, survey
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.io.files import keeping_open
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.layouts.inventory import LayoutChoice
from scouting_sr.core.io.lumimask import LumiMask
from scouting_sr.core.io.output.atomic import scratch
from scouting_sr.core.io.paths import expand
from scouting_sr.core.io.workers import Workers
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.locations import local_path

SIMULATED = "the plugin's simulator"


@dataclass(frozen=True)
class Inputs:
    """The files to pair, and how to read them."""

    files: Sequence[str] = ()
    offline: Sequence[str] = ()
    layout: str | Path | None = None
    lumi_mask: str | Path | None = None
    workers: Workers = field(default_factory=Workers)

    def __post_init__(self) -> None:
        if not self.files and (self.offline or self.layout or self.lumi_mask):
            cause = "--offline, --layout and --lumi-mask describe files, and none was given."
            raise UsageError(cause, "Name the online files.")


@dataclass(frozen=True)
class InputFiles:
    """Files that have been found and opened."""

    online: FileSet
    offline: FileSet | None
    mask: LumiMask | None
    workers: Workers
    choices: Sequence[LayoutChoice]
    simulated: bool = False

    def plan(self, declaration: ObjectType, config: Config) -> Plan:
        choice = next(choice for choice in self.choices if choice.declaration is declaration)
        collections = {declaration.anchor: config.data.source, "offline": config.data.target}
        return make_plan(choice, collections, self.online, self.offline)


@contextmanager
def opened_inputs(
    declarations: Sequence[ObjectType], registry: Registry, inputs: Inputs, config: Config, work: Path
) -> Iterator[InputFiles]:
    """Open every file. With no files, simulate one that lasts as long as the block."""
    catalogue, simulated = LayoutCatalogue(registry, declarations), not inputs.files
    with ExitStack() as stack:
        if simulated:
            for declaration in declarations:
                require_learning(declaration)
            from scouting_sr.core.simulation.sample import layout_of, write_sample

            events, path = (
                f"{config.simulation.events:,}",
                stack.enter_context(scratch(work, "simulated")) / "events.root",
            )
            log.warning(
                "No files were given, so %s makes %s events. Every figure is of that toy simulation.", SIMULATED, events
            )
            write_sample(path, registry.with_needs(declarations), catalogue, config)
            inputs = replace(inputs, files=[str(path)], layout=layout_of(declarations[0]))
        stack.enter_context(keeping_open())
        yield replace(
            open_files([catalogue.choice(d, inputs.layout) for d in declarations], inputs), simulated=simulated
        )


def open_files(choices: Sequence[LayoutChoice], inputs: Inputs) -> InputFiles:
    mask = LumiMask(local_path(inputs.lumi_mask, "--lumi-mask")) if inputs.lumi_mask else None
    online, offline = expand(inputs.files), expand(inputs.offline)
    return InputFiles(
        survey(online, choices, "online", inputs.workers),
        survey(offline, choices, "offline", inputs.workers) if offline else None,
        mask,
        inputs.workers,
        choices,
    )
