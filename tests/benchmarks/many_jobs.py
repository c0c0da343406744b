"""Sixteen `sr apply` processes at once on files of one name, of which half are killed and started again.

python tests/benchmarks/many_jobs.py [--rounds 10] [--machines 4] [--xrootd] [--in FOLDER]
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # A pool of threads does not survive a fork.
sys.path.insert(0, str(Path(__file__).parents[1]))

from support import crowd, xrootd


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--machines", type=int, default=1, help="give the jobs so many different host names")
    parser.add_argument("--xrootd", action="store_true", help="write to an XRootD server on loopback")
    parser.add_argument("--in", dest="parent", help="work in this folder, such as one on a shared file system")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=options.parent))
        stack.enter_context(contextlib.chdir(scratch))
        folder, url = stack.enter_context(xrootd.serving()) if options.xrootd else (Path.cwd(), None)
        crowd.warm_up()
        for seed in range(options.rounds):
            name = f"friends{seed}"
            killed = crowd.play_round(seed, folder / name, url and f"{url}/{name}", options.machines)
            print(f"Round {seed + 1}: {crowd.JOBS} right friends and no leftover. Killed: {dict(killed)}", flush=True)


if __name__ == "__main__":
    main()
