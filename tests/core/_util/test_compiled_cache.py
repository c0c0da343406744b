"""The cache of compiled loops, shared by processes and machines."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from support.files import text

# AVX-512 has an instruction for this conversion, so the machine code depends on the processor.
LOOP = """
import numpy as np
from scouting_sr.core._util.jit import compiled

@compiled()
def twice(x):
    return np.uint64(2 * x)
"""
# A node only compiles or loads, and runs nothing, since this machine may lack the instructions. It prints a digest of
# the machine code that it saved or loaded, the argument type that it got, and the number of cache hits.
NODE = """
import hashlib, os, sys, time
from pathlib import Path
import numba
from numba.core.codegen import JITCodeLibrary
from loop import twice

replace = os.replace

def replace_in_step(*arguments):
    # No node writes to the cache until all three have seen it empty.
    Path(f"ready.{os.getpid()}").touch()
    deadline = time.monotonic() + 120
    while len(list(Path().glob("ready.*"))) < 3 and time.monotonic() < deadline:
        time.sleep(0.02)
    replace(*arguments)

def record(code):
    print(hashlib.sha256(code).hexdigest())
    return code

os.replace = replace_in_step
get_code, set_code = JITCodeLibrary._get_compiled_object, JITCodeLibrary._set_compiled_object
JITCodeLibrary._get_compiled_object = lambda self: record(get_code(self))
JITCodeLibrary._set_compiled_object = lambda self, code: set_code(self, record(code))
twice.compile((getattr(numba, sys.argv[1]),))
print(twice.signatures[0][0], len(twice.stats.cache_hits))
"""


def start(code, *arguments, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")} | variables
    command = [sys.executable, "-B", "-c", code, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.split()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")
def test_nodes_that_compile_at_once_each_get_their_own_code():
    text("loop.py", LOOP)
    nodes = [("skylake-avx512", "float64"), ("haswell", "float64"), ("haswell", "int64")]

    def run_all():
        processes = [start(NODE, kind, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="") for name, kind in nodes]
        return [finish(process) for process in processes]

    compiled = run_all()
    assert [rest for _, *rest in compiled] == [[kind, "0"] for _, kind in nodes]
    assert len({code for code, *_ in compiled}) == 3
    assert run_all() == [[code, kind, "1"] for code, kind, _ in compiled]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def block(path):
    """A folder in the place of a file can be neither read nor replaced, even by root."""
    path.unlink()
    path.mkdir()


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "garbage": lambda path: path.write_bytes(b"no machine code at all"),
    "flipped": flip_a_bit,
    "blocked": block,
}


def test_a_damaged_or_outdated_cache_is_made_again():
    modules = [*DAMAGE, "edited"]
    for module in modules:
        text(f"{module}.py", LOOP)

    def call_each():
        """For each module, its result and whether the code came from the cache."""
        code = "".join(f"from {name} import twice; print(twice(21), len(twice.stats.cache_hits))\n" for name in modules)
        words = [int(word) for word in finish(start(code, NUMBA_CACHE_DIR="elsewhere"))]
        return dict(zip(modules, zip(words[::2], words[1::2], strict=True), strict=True))

    assert call_each() == dict.fromkeys(modules, (42, False))
    for module, damage in DAMAGE.items():
        for path in list(Path("elsewhere").rglob(f"{module}.*")):
            damage(path)
    text("edited.py", LOOP.replace("2 * x", "10 * x"))
    assert call_each() == dict.fromkeys(DAMAGE, (42, False)) | {"edited": (210, False)}
    assert call_each() == dict.fromkeys(DAMAGE, (42, True)) | {"blocked": (42, False), "edited": (210, True)}
    assert not list(Path("elsewhere").rglob("*.tmp"))
