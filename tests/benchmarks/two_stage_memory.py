"""Peak memory of `sr run --object jet --object met` on busy events, and on ten times as many.

Run it from the folder `tests`: python -m benchmarks.two_stage_memory SCRATCH [--events 1500] [--jets 5]
"""

import argparse
import shutil
from pathlib import Path

from benchmarks.timing import process, table

from support.command import SR
from support.dense import CONTAINERS
from support.distinct import busy_sample, write_distinct


def peak_megabytes(path, out, epochs):
    shutil.rmtree(out, ignore_errors=True)
    arguments = ["run", "--object", "jet", "--object", "met", path, "--out", out, "--epochs", epochs, "--device", "cpu"]
    return process(SR, "-q", *arguments, repeats=1)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--events", type=int, default=1500, help="in the smaller file")
    parser.add_argument("--jets", type=int, default=1, help="how many times each event's jets are multiplied")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--containers", nargs="+", choices=CONTAINERS, default=CONTAINERS)
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    sample = busy_sample(options.scratch, options.jets)
    sizes = (options.events, 10 * options.events)
    rows = [["", *(f"{events:,} events: MB" for events in sizes), "ratio"]]
    for container in options.containers:
        peaks = []
        for events in sizes:
            path = write_distinct(options.scratch / f"events.{container}", container, sample, events)
            peaks.append(peak_megabytes(path, options.scratch / "run", options.epochs))
        rows.append([container, *(f"{peak:.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}"])
    table("Peak memory of a two-stage run (toy simulation)", rows)


if __name__ == "__main__":
    main()
