"""Finding and opening the files that a dataset is made from, or simulating one if the user gave none.

`run`, `prepare` and `evaluate` put the user's options into `InputOptions`, and get back `InputFiles`. A declaration is
the `ObjectType` with which a plugin describes one kind of object. A layout says which branch of a file gives each
field. A `Plan` is the result of applying a layout to these particular files.
"""

import functools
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
"""Recorded in place of a file name in the dataset and the model, if the events were simulated for lack of files."""


@dataclass(frozen=True)
class InputOptions:
    """What the user said about the files to pair.

    Attributes:
        files: the names, patterns, folders or lists that give the files with the online objects.
        offline: the same for the offline objects, if those are in other files.
        layout: the name or file of a layout. By default it is detected.
        lumi_mask: a JSON file of certified luminosity blocks.
        workers: the processes that read the files.
    """

    files: Sequence[str] = ()
    offline: Sequence[str] = ()
    layout: str | Path | None = None
    lumi_mask: str | Path | None = None
    workers: Workers = field(default_factory=Workers)

    def __post_init__(self) -> None:
        if not self.files and (self.offline or self.layout or self.lumi_mask):
            cause = "--offline, --layout and --lumi-mask describe files, and none was given."
            raise UsageError(cause, "Name the online files.")

    @functools.cached_property
    def online_paths(self) -> list[str]:
        """The path or URL of each online file. Patterns are expanded once, since that may mean listing a server."""
        return expand(self.files)


@dataclass(frozen=True)
class InputFiles:
    """Files that have been found and opened.

    Attributes:
        online: the files with the online objects.
        offline: those with the offline objects, if they are other files.
        lumi_mask: the certified luminosity blocks, if only those are wanted.
        workers: the processes that read the files.
        layout_choices: for each object type, the layouts that it may be read with.
        simulated: whether the one online file was made by the plugins' simulators for this command.
    """

    online: FileSet
    offline: FileSet | None
    lumi_mask: LumiMask | None
    workers: Workers
    layout_choices: Sequence[LayoutChoice]
    simulated: bool = False

    def plan(self, declaration: ObjectType, config: Config) -> Plan:
        """Work out which branches of these files give the fields of one object type."""
        choice = next(choice for choice in self.layout_choices if choice.declaration is declaration)
        # The collections that --source and --target chose. The anchor is the type's main online table.
        collections = {declaration.anchor: config.data.source, "offline": config.data.target}
        if "radius" in map(str.lower, config.cloud):  # The user's radius holds, and not the layout's.
            choice = replace(choice, layouts=[layout.without_cloud_radius() for layout in choice.layouts])
        return make_plan(choice, collections, self.online, self.offline)


@contextmanager
def open_or_simulate(
    declarations: Sequence[ObjectType], registry: Registry, options: InputOptions, config: Config, work: Path
) -> Iterator[InputFiles]:
    """Open the files. If none was given, simulate a temporary one in the folder `work`."""
    catalogue = LayoutCatalogue(registry, declarations)
    simulated = not options.files
    with ExitStack() as stack:
        if simulated:
            # Imported here to keep the start of `sr prepare` quick.
            from scouting_sr.core.simulation.sample import layout_of, write_sample

            for declaration in declarations:
                require_learning(declaration)
            path = stack.enter_context(scratch(work, "simulated")) / "events.root"
            message = "No files were given, so %s makes %s events. Every figure is of that toy simulation."
            log.warning(message, SIMULATED, f"{config.simulation.events:,}")
            write_sample(path, registry.with_needs(declarations), catalogue, config)
            options = replace(options, files=[str(path)], layout=layout_of(declarations[0]))
        stack.enter_context(keeping_open())
        layout_choices = [catalogue.choice(declaration, options.layout) for declaration in declarations]
        yield replace(open_files(layout_choices, options), simulated=simulated)


def open_files(layout_choices: Sequence[LayoutChoice], options: InputOptions) -> InputFiles:
    """Find the files, and read from each its branches and its number of events."""
    lumi_mask = LumiMask(local_path(options.lumi_mask, "--lumi-mask")) if options.lumi_mask else None
    online_paths = options.online_paths
    offline_paths = expand(options.offline)
    online = survey(online_paths, layout_choices, "online", options.workers)
    offline = survey(offline_paths, layout_choices, "offline", options.workers) if offline_paths else None
    return InputFiles(online, offline, lumi_mask, options.workers, layout_choices)
