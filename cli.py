"""The `sr` command: parse, call one library function, print. Imports wait until a command runs."""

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

_SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
app = typer.Typer(add_completion=False, **_SETTINGS)
plugin_app = typer.Typer(help="Tools for plugin authors.\n\nExample: sr plugin list", **_SETTINGS)
app.add_typer(plugin_app, name="plugin")

_FILES = "ROOT or Parquet files: names, patterns, folders, URLs or @list.txt."
Files = Annotated[list[str], Argument(metavar="FILES...", help=_FILES, show_default=False)]
MaybeFiles = Annotated[list[str] | None, Argument(metavar="[FILES...]", help=_FILES, show_default=False)]
Run = Annotated[str, Argument(metavar="DIR", help="A run folder.", show_default=False)]
Object = Annotated[str, Option("--object", metavar="NAME", help="The object type; see sr plugin list.")]
Out = Annotated[str | None, Option("--out", metavar="DIR", help="The run folder; by default runs/NAME.")]
Layout = Annotated[str | None, Option("--layout", metavar="NAME|FILE", help="A built-in layout or a TOML file.")]
Offline = Annotated[
    list[str] | None, Option("--offline", metavar="FILES", help="Files with the offline view. Repeatable.")
]
Mask = Annotated[str | None, Option("--lumi-mask", metavar="JSON", help="Keep only certified luminosity blocks.")]
Config = Annotated[str | None, Option("--config", metavar="NAME|FILE", help="default, paper or a TOML file.")]
Source = Annotated[str | None, Option("--source", metavar="NAME", help="The online collection, if there is a choice.")]
Target = Annotated[str | None, Option("--target", metavar="NAME", help="The offline collection, if there is a choice.")]
Backbone = Annotated[
    str | None,
    Option("--backbone", metavar="NAME", help=("The network that reads the cloud: deepsets, edgeconv or transformer.")),
]
Split = Annotated[
    str | None, Option("--split", metavar="NAME", help="Test on random events (event) or on the latest ones (time).")
]
Epochs = Annotated[int | None, Option("--epochs", metavar="N", help="Passes over the training split.")]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="The random seed. It does not change the split.")]
Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Workers = Annotated[int | None, Option("--workers", metavar="N", help="Share the files among N local processes.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Share the files out on a Dask cluster.")
]
Plugins = Annotated[
    list[str] | None, Option("--plugin", metavar="FILE.py", help="Load a plugin from a file. Repeatable.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace finished results.")]
OtherKind = Annotated[bool, Option("--allow-other-kind", help="Use a model of data on simulation, or the reverse.")]
Stages = Annotated[
    list[str] | None, Option("--model", metavar="DIR", help="An earlier stage, for a type that has some. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _given(options: dict[str, Any], *without: str) -> dict[str, Any]:
    """A command's parameters are named as its library function's are."""
    return {name: value for name, value in options.items() if value is not None and name not in without}


def _version(asked: bool) -> None:
    if asked:
        print(sr.__version__)
        raise typer.Exit


@app.callback()
def _start(
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and results.")] = False,
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Correct trigger-level objects to offline quality.

    Example: sr run --object electron
    """
    logging.getLogger("scouting_sr").setLevel(logging.WARNING if quiet else logging.INFO)


@app.command()
def run(
    object: Annotated[list[str], Option("--object", metavar="NAME", help="An object type, or all. Repeatable.")],
    files: MaybeFiles = None,
    out: Out = None,
    layout: Layout = None,
    offline: Offline = None,
    lumi_mask: Mask = None,
    models: Stages = None,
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
    _show(sr.run(**_given(locals())))


@app.command()
def prepare(
    object: Object,
    files: MaybeFiles = None,
    out: Out = None,
    layout: Layout = None,
    offline: Offline = None,
    lumi_mask: Mask = None,
    models: Stages = None,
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
    print(f"Prepared: {sr.prepare(**_given(locals()))}")


@app.command()
def train(
    run: Run,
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
    print(f"Trained: {sr.train(**_given(locals()))}")


@app.command()
def evaluate(
    run: Run,
    files: MaybeFiles = None,
    out: Annotated[str | None, Option("--out", metavar="DIR", help="By default DIR, or a subfolder for files.")] = None,
    layout: Layout = None,
    offline: Offline = None,
    lumi_mask: Mask = None,
    models: Stages = None,
    baselines: Annotated[bool, Option("--baselines", help="Also fit simpler models, and rank the inputs.")] = False,
    stale_above: Annotated[
        float | None, Option("--stale-above", metavar="SHIFT", help="Allowed shift of the response; by default 0.01.")
    ] = None,
    device: Device = "auto",
    allow_other_kind: OtherKind = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Judge a model on its test split or on new paired files, and write the report.

    The exit status is 3 if new files show that the model has gone stale.

    Example: sr evaluate runs/jet later/*.root --out checks/later
    """
    result = sr.evaluate(**_given(locals()))
    _show(result)
    raise typer.Exit(3 if result.stale else 0)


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
    comparison = sr.compare(**_given(locals(), "json"))
    if json:
        _print_json(comparison.metrics)
        return
    for section in (section for section in comparison.sections if section.table):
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
    allow_other_kind: OtherKind = False,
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
    options = _given(locals())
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
    """Check persisted fields against the schema, and say what the files support.

    Example: sr validate --object electron monitor.root
    """
    validation = sr.validate(**_given(locals(), "json"))
    if json:
        _print_json(validation.model_dump())
    else:
        _terminal().show_validation(validation)
    raise typer.Exit(0 if validation.ok else 1)


@app.command()
def schema(object: Object, plugins: Plugins = None, json: Json = False) -> None:
    """Print an object type's fields, or their JSON Schema.

    Example: sr schema --object jet
    """
    if json:
        _print_json(sr.schema(object, plugins=plugins or ()))
    else:
        for section in sr.field_tables(object, plugins=plugins or ()):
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
    print(f"Simulated: {sr.simulate(**_given(locals()))}")


@app.command()
def export(
    run: Run,
    out: Annotated[str, Option("--out", metavar="DIR", help="Where the graph and its description go.")],
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one ONNX graph, checked in onnxruntime, and in its task's own formats.

    Example: sr export runs/jet --out onnx/jet
    """
    print(f"Exported, and checked in onnxruntime: {sr.export(**_given(locals()))}")


@plugin_app.command("list")
def list_plugins(plugins: Plugins = None) -> None:
    """List the object types, and any plugin that is broken.

    Example: sr plugin list
    """
    _terminal().show_plugins(sr.list_plugins(**_given(locals())))


@plugin_app.command("new")
def new_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="The object type, in lower case.")],
    out: Annotated[str | None, Option("--out", metavar="DIR", help="The package's folder; by default NAME.")] = None,
) -> None:
    """Write a plugin package that installs and trains as it is.

    Example: sr plugin new kaon
    """
    print(f"Written: {sr.new_plugin(name, out)}\nNext: pip install that folder, then: sr plugin check {name.lower()}")


@plugin_app.command("check")
def check_plugin(
    object: Annotated[str, Argument(metavar="NAME", help="The object type.")], plugins: Plugins = None
) -> None:
    """Try a plugin on its own simulated events, against the rules that all must keep.

    Example: sr plugin check kaon
    """
    results = sr.check_plugin(**_given(locals()))
    for result in results:
        _terminal().say(f"{'passed' if result.passed else 'FAILED'}  {result.rule} {result.detail}".rstrip())
    raise typer.Exit(0 if all(result.passed for result in results) else 1)


def _terminal() -> Any:
    from scouting_sr.core.commands import terminal

    return terminal


def _print_json(value: Any) -> None:
    import json

    print(json.dumps(value, indent=1))


def _show(result: "Result") -> None:
    for section in (result.summary, *result.tables):
        _terminal().show_section(section)
    _terminal().say(f"{result.verdict}\nReport: {result.report}")


class _Notes(logging.Handler):
    """Through the console of the progress bars, so that the two do not garble each other."""

    def emit(self, record: logging.LogRecord) -> None:
        from scouting_sr.core._util.progress import console

        console.print(("Note: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _leave() -> None:
    if "triton" not in sys.modules:  # Its bindings list at length whatever has not been collected.
        gc.freeze()


def main() -> None:
    logging.getLogger("scouting_sr").addHandler(_Notes())
    # Importing torch and numba makes objects by the hundred thousand, none of them garbage. Searching them over and
    # over, and once more on the way out, would take a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(_leave)
    # On the way out, XRootD's client inspects every object, and so sets off a deprecation warning of torch's.
    warnings.filterwarnings("ignore", category=FutureWarning, module="XRootD.client.finalize")
    keep_freed_memory()
    try:
        app(prog_name="sr")
    except sr.SRError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
