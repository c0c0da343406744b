"""Real processes that start with the libraries already imported, since importing them is most of a short command."""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import types
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "torch._dynamo",
        "torch.onnx._internal.exporter._compat",
        "torch.export._trace",
        "onnxscript.function_libs.torch_lib.ops",
        "onnxruntime",
        "sklearn.ensemble",
        "scouting_sr.cli",
        "scouting_sr.core.commands.run",
        "scouting_sr.core.commands.plugin_tools.check",
        "scouting_sr.core.tasks.residuals.assessment",
        "pytest",
    ]
)


def _main(code, arguments, folder, environment, outputs):
    gc.freeze()  # The libraries hold no garbage, and scanning them would copy their memory into this process.
    os.chdir(folder)
    os.environ.update(environment)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv[1:] = arguments
    sys.path[:0] = [str(folder), *(str(Path(p).absolute()) for p in environment.get("PYTHONPATH", "").split(":") if p)]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    exec(code, vars(main))  # noqa: S102 (the tests' own code)


def start(code, arguments, outputs, env=None):
    """Start what `python -c` would run, with its output and its errors going to two files. Returns the process."""
    for path in outputs:
        path.write_bytes(b"")
    process = _CONTEXT.Process(
        target=_main, args=(code, list(map(str, arguments)), Path.cwd(), dict(env or os.environ), outputs)
    )
    process.start()
    return process


def python(code, *arguments, env=None):
    """As `python -c` would, with its output captured."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("out", "err")]
        process = start(code, arguments, outputs, env)
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))
