"""The paper's 2.1 million jets beside a tenth of them, and two workers beside one."""

import json
import shutil

from benchmarks.timing import process, table

import scouting_sr as sr
from support.command import SR

FILES, EVENTS = 10, 122_000
"""Each file of the toy simulation gives about 210,000 pairs."""


def main(options):
    scratch, rows, costs = options.scratch, [["", "pairs", "prepare: s", "MB", "train: s", "MB", "µs per pair"]], []
    files = [sr.simulate("jet", scratch / f"scale{seed}.root", events=EVENTS, seed=seed) for seed in range(FILES)]
    for name, chosen in {"a tenth": files[:1], "all": files}.items():
        run = scratch / f"scale of {len(chosen)}"
        prepared = process(SR, "-q", "prepare", "--object", "jet", *chosen, "--out", run, repeats=1)
        trained = process(SR, "-q", "train", run, "--epochs", options.epochs, "--device", options.device, repeats=1)
        pairs = json.loads((run / "dataset" / "dataset.json").read_text())["shards"]
        count = sum(sum(shard["rows"]) for split in ("train", "validation", "test") for shard in pairs[split])
        costs.append((prepared[0] + trained[0]) / count * 1e6)
        rows.append([name, f"{count:,}", *(f"{value:.0f}" for value in (*prepared, *trained, costs[-1]))])
    table(
        f"Preparing, and training for {options.epochs} epochs. Cost per pair, all over a tenth: "
        f"{costs[1] / costs[0]:.2f}",
        rows,
    )

    out, rows = scratch / "out", [["", "one worker: s", "two workers: s", "ratio"]]
    jobs = {"apply": ["apply", "--model", run, "--device", "cpu"], "prepare": ["prepare", "--object", "jet"]}
    for name, arguments in jobs.items():
        settings = {"repeats": 1, "before": lambda: shutil.rmtree(out, ignore_errors=True), "OMP_NUM_THREADS": "1"}
        one, two = (process(SR, "-q", *arguments, *files, "--out", out, "--workers", n, **settings)[0] for n in (1, 2))
        rows.append([name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"])
    table(f"Single-threaded workers, on {FILES} files of {EVENTS:,} events", rows)
