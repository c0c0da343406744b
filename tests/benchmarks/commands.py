"""Whole commands beside a process that only reads the same branches with uproot, at one and ten times the size."""

import shutil
import sys

import awkward as ak
import numpy as np
import uproot
from benchmarks.timing import process, table

import scouting_sr as sr
from scouting_sr.core.io.layouts.binder import branches_read
from support.command import SR
from support.files import read, take

BARE = "import sys, uproot\nfor _ in uproot.open(sys.argv[1])['Events'].iterate(sys.argv[2:], step_size=10_000): pass"


def bare_read(path, branches):
    return process(sys.executable, "-c", BARE, path, *branches)[0]


def tiled(path, events, total):
    """The events again and again, under new numbers, compressed as the reference files are."""
    with uproot.recreate(path, compression=uproot.ZSTD(5)) as file:
        types = {name: values.type.content for name, values in events.items()}
        tree = file.mktree("Events", types, counter_name=lambda name: "n" + name.split("_")[0])
        for start in range(0, total, 10_000):
            entries = np.arange(start, min(start + 10_000, total))
            tree.extend(take(events, entries % len(events["run"])) | {"event": entries.astype("u8")})
    return path


def main(options):
    scratch = options.scratch
    runs = {
        name: sr.train(sr.prepare(name, options.files, out=scratch / name), epochs=2) for name in ("jet", "electron")
    }
    origins = {name: sr.load(run).manifest.origin for name, run in runs.items()}
    online = {name: branches_read(origin.online) for name, origin in origins.items()}
    paired = online["jet"] | branches_read(origins["jet"].truth)
    parts = [read(path) for path in options.files]
    events = {name: ak.concatenate([part[name] for part in parts]) for name in sorted(paired | online["electron"])}
    out = scratch / "out"
    apply = ["apply", "--out", out, "--device", options.device, "--model", runs["jet"]]
    jobs = {
        "validate, jets": (["validate", "--object", "jet"], paired),
        "prepare, jets": (["prepare", "--object", "jet", "--out", out], paired),
        "apply, jets": (apply, online["jet"]),
        "apply, jets and electrons": ([*apply, "--model", runs["electron"]], online["jet"] | online["electron"]),
    }
    paths = {total: tiled(scratch / f"{total}.root", events, total) for total in (1000, 30_000, 300_000)}
    rows = [["", "1,000: s", "30,000: s", "300,000: s", "uproot: s", "ratio", "30,000: MB", "300,000: MB", "ratio"]]
    for name, (arguments, branches) in jobs.items():
        found = [
            process(SR, "-q", *arguments, path, before=lambda: shutil.rmtree(out, ignore_errors=True))
            for path in paths.values()
        ]
        (_, small), (seconds, large), bare = (
            *found[1:],
            bare_read(paths[300_000], branches),
        )
        times = [f"{value:.2f}" for value in (*(s for s, _ in found), bare, seconds / bare)]
        rows.append([name, *times, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}"])
    table("Commands as whole processes, by number of events", rows)
