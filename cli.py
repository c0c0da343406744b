"""The `sr` command. Each subcommand parses its options, calls the library function of its name, and prints the result.

A subcommand's parameters have the names of that function's arguments, so they are passed on as they are. Its docstring
is its --help. Heavy imports wait until a subcommand runs, so that --help is quick.

The help texts use these words:

- Online objects are the trigger's. A pair is an online object with the offline object that it is matched to.
- A run folder holds the pairs, the model and the report of one training. It has nothing to do with an LHC run.
- A layout says which branch of a file gives each field, such as a jet's pt.
- A cloud is the set of particles or hits of one object, and the backbone is the network that reads it.
- An earlier stage is a trained model whose outputs another model reads.
- A friend is a file of corrected objects, with the same events in the same order as the input file.
"""

import atexit
import gc
import logging
import sys
import warnings
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import scouting_sr as sr
from scouting_sr.core._util.allocator import keep_freed_memory

if TYPE_CHECKING:
    from scouting_sr.core.commands.evaluate import Result

_EXIT_FAILED = 1
_EXIT_STALE = 3
"""The exit status of `sr evaluate` if the response on new files has shifted so far that the model needs retraining."""

_ALLOCATIONS_PER_COLLECTION = 50_000
"""How many objects are made between two runs of the garbage collector. Python's default is 700."""

_TYPER_SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
app = typer.Typer(add_completion=False, **_TYPER_SETTINGS)
plugin_app = typer.Typer(help="Tools for plugin authors.\n\nExample: sr plugin list", **_TYPER_SETTINGS)
app.add_typer(plugin_app, name="plugin")

# The arguments and options that several subcommands share.
_FILES_HELP = "ROOT or Parquet files: names, patterns, folders, URLs or @list.txt."
Files = Annotated[list[str], Argument(metavar="FILES...", help=_FILES_HELP, show_default=False)]
OptionalFiles = Annotated[list[str] | None, Argument(metavar="[FILES...]", help=_FILES_HELP, show_default=False)]
RunFolder = Annotated[str, Argument(metavar="DIR", help="A run folder.", show_default=False)]
# This is a list only so that a second --object is refused, and does not silently replace the first.
Object = Annotated[list[str], Option("--object", metavar="NAME", help="One object type; see sr plugin list.")]
Out = Annotated[str | None, Option("--out", metavar="DIR", help="The run folder; by default runs/NAME.")]
Layout = Annotated[str | None, Option("--layout", metavar="NAME|FILE", help="A built-in layout or a TOML file.")]
Offline = Annotated[
    list[str] | None, Option("--offline", metavar="FILES", help="Files with the offline objects. Repeatable.")
]
LumiMask = Annotated[str | None, Option("--lumi-mask", metavar="JSON", help="Keep only certified luminosity blocks.")]
Config = Annotated[str | None, Option("--config", metavar="NAME|FILE", help="default, paper or a TOML file.")]
Source = Annotated[str | None, Option("--source", metavar="NAME", help="The online collection, if there is a choice.")]
Target = Annotated[str | None, Option("--target", metavar="NAME", help="The offline collection, if there is a choice.")]
Backbone = Annotated[
    str | None,
    Option("--backbone", metavar="NAME", help="The network that reads the cloud; see sr plugin list."),
]
Split = Annotated[
    str | None, Option("--split", metavar="NAME", help="Test on random events (event) or on the latest ones (time).")
]
Epochs = Annotated[int | None, Option("--epochs", metavar="N", help="Passes over the training split.")]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="The random seed. It does not change the split.")]
Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Workers = Annotated[int | None, Option("--workers", metavar="N", help="Share the files among N local processes.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Process the files on a Dask cluster.")]
Plugins = Annotated[
    list[str] | None, Option("--plugin", metavar="FILE.py", help="Load a plugin from a file. Repeatable.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace finished results.")]
AllowOtherKind = Annotated[
    bool, Option("--allow-other-kind", help="Use a model of data on simulation, or the reverse.")
]
EarlierStages = Annotated[
    list[str] | None, Option("--model", metavar="DIR", help="A model whose outputs this type reads. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Return a subcommand's `locals()` as keyword arguments for its library function.

    Options that were not given are left out, so that the function's defaults hold. --json only affects printing,
    and is left out too.
    """
    return {name: value for name, value in options.items() if value is not None and name != "json"}


def _only_one(objects: list[str]) -> str:
    """Return the value of --object, for a subcommand that works on a single type."""
    if len(objects) > 1:
        cause = f"This command takes one --object, and was given {', '.join(objects)}."
        raise sr.UsageError(cause, "Run it once for each. Only sr run and sr simulate take several.")
    return objects[0]


def _print_version(requested: bool) -> None:
    if requested:
        print(sr.__version__)
        raise typer.Exit


@app.callback()
def _global_options(
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and results.")] = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Correct trigger-level objects to offline quality.

    Example: sr run --object electron
    """
    logging.getLogger("scouting_sr").setLevel(logging.WARNING if quiet else logging.INFO)


@app.command()
def run(
    object: Annotated[list[str], Option("--object", metavar="NAME", help="An object type, or all. Repeatable.")],
    files: OptionalFiles = None,
    out: Out = None,
    layout: Layout = None,
    offline: Offline = None,
    lumi_mask: LumiMask = None,
    models: EarlierStages = None,
    config: Config = None,
    source: Source = None,
    target: Target = None,
    split: Split = None,
    backbone: Backbone = None,
    epochs: Epochs = None,
    seed: Seed = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Prepare, train, evaluate and report. With no files, the plugin simulates some.

    Example: sr run --object jet monitor/*.root --out runs/jet
    """
    _show_result(sr.run(**_arguments(locals())))


@app.command()
def prepare(
    object: Object,
    files: OptionalFiles = None,
    out: Out = None,
    layout: Layout = None,
    offline: Offline = None,
    lumi_mask: LumiMask = None,
    models: EarlierStages = None,
    config: Config = None,
    source: Source = None,
    target: Target = None,
    split: Split = None,
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Match online objects to offline ones, and store the pairs.

    Example: sr prepare --object jet scouting/ --offline 'nano/*.root' --out runs/jet
    """
    folder = sr.prepare(**_arguments(locals() | {"object": _only_one(object)}))
    print(f"Prepared: {folder}")


@app.command()
def train(
    run: RunFolder,
    out: Annotated[str | None, Option("--out", metavar="DIR", help="Another run folder for this model.")] = None,
    from_: Annotated[
        str | None, Option("--from", metavar="DIR", help="Fine-tune the model of this run folder.")
    ] = None,
    config: Config = None,
    backbone: Backbone = None,
    epochs: Epochs = None,
    seed: Seed = None,
    device: Device = "auto",
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Train on prepared pairs, or go on after an interruption.

    Example: sr train runs/jet --epochs 50
    """
    folder = sr.train(**_arguments(locals()))
    print(f"Trained: {folder}")


@app.command()
def evaluate(
    run: RunFolder,
    files: OptionalFiles = None,
    out: Annotated[str | None, Option("--out", metavar="DIR", help="By default DIR, or a subfolder for files.")] = None,
    layout: Layout = None,
    offline: Offline = None,
    lumi_mask: LumiMask = None,
    models: EarlierStages = None,
    baselines: Annotated[bool, Option("--baselines", help="Also fit simpler models, and rank the inputs.")] = False,
    stale_above: Annotated[
        float | None, Option("--stale-above", metavar="SHIFT", help="Allowed shift of the response; by default 0.01.")
    ] = None,
    device: Device = "auto",
    allow_other_kind: AllowOtherKind = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model on its test split or on new paired files, and write the report.

    The exit status is 3 if new files show that the model has gone stale.

    Example: sr evaluate runs/jet later/*.root --out checks/later
    """
    result = sr.evaluate(**_arguments(locals()))
    _show_result(result)
    if result.stale:
        raise typer.Exit(_EXIT_STALE)


@app.command()
def compare(
    runs: Annotated[list[str], Argument(metavar="DIR...", help="Folders with results.", show_default=False)],
    out: Annotated[str | None, Option("--out", metavar="DIR", help="Also write a report here.")] = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Put runs side by side. A run on data and one on simulation also get their scale and resolution ratios.

    Example: sr compare runs/data runs/simulation --out checks/twins
    """
    comparison = sr.compare(**_arguments(locals()))
    if json:
        _print_json(comparison.metrics)
        return
    for section in comparison.sections:
        if section.table:
            _terminal().show_section(section)
    _terminal().say(f"Report: {comparison.report}" if comparison.report else "--out DIR also writes a report.")


@app.command()
def apply(
    files: Files,
    models: Annotated[
        list[str], Option("--model", metavar="[NAME=]DIR", help="A run folder, or a fixed algorithm. Repeatable.")
    ],
    out: Annotated[str, Option("--out", metavar="DIR|URL", help="Where the friends go: a folder, or root://.")],
    format: Annotated[str, Option("--format", metavar="NAME", help="root or parquet.")] = "root",
    layout: Layout = None,
    allow_other_kind: AllowOtherKind = False,
    chunk_events: Annotated[
        int | None, Option("--chunk-events", metavar="N", help="Most events read at a time.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Drop the collections that the friends have from other models.")
    ] = False,
) -> None:
    """Write corrected objects as friend trees. Running it again redoes only what is unfinished.

    Example: sr apply scouting/ --model runs/jet --model runs/electron --out friends
    """
    options = _arguments(locals())
    try:
        outcomes = sr.apply(**options)
    except sr.ApplyError as error:
        _terminal().show_outcomes(error.outcomes)
        raise
    _terminal().show_outcomes(outcomes)


@app.command()
def validate(
    files: Files,
    object: Object,
    layout: Layout = None,
    offline: Offline = None,
    source: Source = None,
    target: Target = None,
    plugins: Plugins = None,
    json: Json = False,
) -> None:
    """Check the fields in the files against the schema, and say what the files support.

    Example: sr validate --object electron monitor.root
    """
    validation = sr.validate(**_arguments(locals() | {"object": _only_one(object)}))
    if json:
        _print_json(validation.model_dump())
    else:
        _terminal().show_validation(validation)
    if not validation.ok:
        raise typer.Exit(_EXIT_FAILED)


@app.command()
def schema(object: Object, plugins: Plugins = None, json: Json = False) -> None:
    """Print an object type's fields, or their JSON Schema.

    Example: sr schema --object jet
    """
    if json:
        _print_json(sr.schema(_only_one(object), plugins=plugins or ()))
    else:
        for section in sr.field_tables(_only_one(object), plugins=plugins or ()):
            _terminal().show_section(section)


@app.command()
def simulate(
    object: Annotated[list[str], Option("--object", metavar="NAME", help="An object type. Repeatable.")],
    out: Annotated[str, Option("--out", metavar="FILE", help="The ROOT file to write.")],
    events: Annotated[int | None, Option("--events", metavar="N", help="How many events.")] = None,
    seed: Seed = None,
    config: Config = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a paired file from the toy simulation.

    Example: sr simulate --object jet --object electron --events 20000 --out toy.root
    """
    file = sr.simulate(**_arguments(locals()))
    print(f"Simulated: {file}")


@app.command()
def export(
    run: RunFolder,
    out: Annotated[str, Option("--out", metavar="DIR", help="Where the graph and its description go.")],
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one ONNX graph, checked in onnxruntime, and in its task's own formats.

    Example: sr export runs/jet --out onnx/jet
    """
    graph = sr.export(**_arguments(locals()))
    print(f"Exported, and checked in onnxruntime: {graph}")


@plugin_app.command("list")
def list_plugins(plugins: Plugins = None) -> None:
    """List the object types and the backbones, and any plugin that is broken.

    Example: sr plugin list
    """
    _terminal().show_plugins(sr.list_plugins(**_arguments(locals())))


@plugin_app.command("new")
def new_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="The new object type or backbone, in lower case.")],
    out: Annotated[str | None, Option("--out", metavar="DIR", help="The package's folder; by default NAME.")] = None,
    like: Annotated[
        str | None, Option("--like", metavar="TYPE", help="Derive it from this built-in object type.")
    ] = None,
    backbone: Annotated[bool, Option("--backbone", help="Start a network, and not an object type.")] = False,
) -> None:
    """Write a plugin package that installs and trains as it is.

    Example: sr plugin new widejet --like jet
    """
    folder = sr.new_plugin(**_arguments(locals()))
    print(f"Written: {folder}\nNext: pip install that folder, then: sr plugin check {name.lower()}")


@plugin_app.command("check")
def check_plugin(
    object: Annotated[str, Argument(metavar="NAME", help="An object type, or a backbone to try on a built-in type.")],
    backbone: Backbone = None,
    plugins: Plugins = None,
) -> None:
    """Train a plugin briefly on simulated events, and check the rules that every plugin must keep.

    Example: sr plugin check kaon
    """
    results = sr.check_plugin(**_arguments(locals()))
    for result in results:
        verdict = "passed" if result.passed else "FAILED"
        _terminal().say(f"{verdict}  {result.rule} {result.detail}".rstrip())
    if not all(result.passed for result in results):
        raise typer.Exit(_EXIT_FAILED)


def _terminal() -> Any:
    """Return the module that prints tables. It is imported here, since --help does not need it."""
    from scouting_sr.core.commands import terminal

    return terminal


def _print_json(value: Any) -> None:
    import json

    print(json.dumps(value, indent=1))


def _show_result(result: "Result") -> None:
    """Print the tables and the verdict of an evaluation."""
    for section in (result.summary, *result.tables):
        _terminal().show_section(section)
    _terminal().say(f"{result.verdict}\nReport: {result.report}")


class _ConsoleHandler(logging.Handler):
    """Prints log messages through the console of the progress bars, so that the two do not garble each other."""

    def emit(self, record: logging.LogRecord) -> None:
        from scouting_sr.core._util.progress import console

        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage())


def _skip_final_garbage_collection() -> None:
    """Save time at exit by skipping the last garbage collection.

    This is not done if Triton, the GPU kernel compiler, is loaded: it would print a long list of uncollected objects.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the `sr` command. An expected failure is printed as its cause and remedy, without a traceback."""
    logging.getLogger("scouting_sr").addHandler(_ConsoleHandler())
    # Importing torch and numba creates several hundred thousand Python objects, none of them garbage. Scanning them
    # at every garbage collection, and again at exit, would take a third of a short command's time.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(_skip_final_garbage_collection)
    # At exit, XRootD's client inspects every Python object, which triggers a deprecation warning in torch.
    warnings.filterwarnings("ignore", category=FutureWarning, module="XRootD.client.finalize")
    keep_freed_memory()
    try:
        app(prog_name="sr")
    except sr.SRError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
