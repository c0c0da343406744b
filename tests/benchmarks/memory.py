"""Peak memory of `sr apply` on busy events, and on ten times as many, in each format.

Each file is one basket, cluster or row group, as uproot and awkward write them. Writing the largest takes about 6 GB.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.timing import process, table

import scouting_sr as sr
from support.command import SR
from support.dense import CONTAINERS, dense_sample, write_dense
from support.files import flat

EVENTS = 3000


def main(options):
    scratch = options.scratch
    sample = dense_sample(scratch)
    candidates = len(flat(sample["HLTCand_pt"])) / len(sample["event"])
    training = write_dense(scratch / "training.root", "ttree", sample, 500)
    run = sr.prepare("jet", training, out=scratch / "dense")
    sr.train(run, epochs=1, device="cpu")
    friends = scratch / "friends of dense"

    def peak_megabytes(path):
        shutil.rmtree(friends, ignore_errors=True)
        return process(SR, "-q", "apply", path, "--model", run, "--out", friends, "--device", "cpu", repeats=1)[1]

    # The first process may compile loops, which takes memory of its own.
    peak_megabytes(training)
    rows = [["", f"{EVENTS:,} events: MB", f"{10 * EVENTS:,} events: MB", "ratio"]]
    for container in CONTAINERS:
        path = scratch / f"dense.{container}"
        few, many = (peak_megabytes(write_dense(path, container, sample, events)) for events in (EVENTS, 10 * EVENTS))
        rows.append([container, f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}"])
    table(f"Peak memory of apply, on simulated events with {candidates:,.0f} candidates each", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(SimpleNamespace(scratch=Path(folder)))
