"""Every object type through each interface, on small and large inputs, and every other command."""

import shutil

import awkward as ak
import numpy as np
import onnxruntime
from benchmarks.commands import bare_read
from benchmarks.timing import best_time, process, table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.core.io.layouts.binder import branches_read
from scouting_sr.core.model.storage import flatten
from scouting_sr.core.nn.inference import model_inputs
from support.command import SR
from support.files import only, read

CROWDED = {"pileup": 560, "pt_min": 30}
"""The toy simulation's settings for events with about 1,500 candidates."""


def needed(model):
    return branches_read(model.manifest.origin.online).union(*map(needed, model.stages.values()))


def of_model(options, run, path):
    model, out = sr.load(run, device=options.device), options.scratch / "out"
    events = ak.Array(only(read(path), *needed(model)))
    arguments = ("-q", "apply", path, "--model", run, "--out", out, "--device", options.device)
    command = process(SR, *arguments, repeats=1, before=lambda: shutil.rmtree(out, ignore_errors=True))[0]
    one = events[:1]
    calls = [best_time(lambda: model.correct(one), 20), best_time(lambda: model.correct(events))]
    session = onnxruntime.InferenceSession(sr.export(run, options.scratch / "onnx", overwrite=True))
    pairs = model_inputs(model.predictor, next(Dataset(run / "dataset").blocks("train", np.inf)))
    pieces = [flatten(piece) for piece in pairs.take(slice(0, min(len(pairs), 4096))).pieces(256)]
    single = flatten(pairs.take(slice(0, 1)))
    graph = [
        best_time(lambda: session.run(None, single), 20),
        best_time(lambda: [session.run(None, p) for p in pieces]),
    ]
    return [
        f"{command:.1f}",
        f"{command / bare_read(path, needed(model)):.1f}",
        f"{1000 * calls[0]:.1f}",
        f"{len(events) / calls[1]:,.0f}",
        f"{1000 * graph[0]:.2f}",
        f"{min(len(pairs), 4096) / graph[1]:,.0f}",
    ]


def show(options, runs):
    """`runs` has a run folder and a file for each label."""
    heading = ["", "apply: s", "over uproot", "Python: 1 event, ms", "events/s", "ONNX: 1 object, ms", "objects/s"]
    table(
        "One file through each interface", [heading, *([name, *of_model(options, *job)] for name, job in runs.items())]
    )


def main(options):
    scratch, path = options.scratch, options.files[0]
    folder = sr.run("all", path, out=scratch / "all", epochs=2, device=options.device).folder
    runs = {run.name: (run, path) for run in sorted(folder.iterdir()) if (run / "model").exists()}
    for backbone in ("edgeconv", "transformer"):
        run = sr.prepare("jet", path, out=scratch / backbone)
        runs[f"jet, {backbone}"] = (sr.train(run, backbone=backbone, epochs=1), path)
    crowded = sr.simulate("jet", scratch / "crowded.root", events=5000, config=sr.Config(simulation=CROWDED))
    candidates = ak.mean(ak.num(read(crowded, 500)["HLTCand_pt"]))
    runs[f"jet, {candidates:,.0f} candidates"] = (
        sr.train(sr.prepare("jet", crowded, out=scratch / "busy"), epochs=1),
        crowded,
    )
    show(options, runs)

    jet = folder / "jet"
    commands = {
        "--help": ["--help"],
        "schema": ["schema", "--object", "jet"],
        "plugin list": ["plugin", "list"],
        "plugin check muon": ["plugin", "check", "muon"],
        "simulate, 12,000 events": ["simulate", "--object", "jet", "--out", scratch / "s.root"],
        "train": ["train", jet, "--out", scratch / "again", "--config", "default"],
        "evaluate": ["evaluate", scratch / "again"],
        "compare": ["compare", jet, scratch / "again"],
        "export": ["export", jet, "--out", scratch / "graph"],
    }
    times = [[name, f"{process(SR, '-q', *arguments, repeats=1)[0]:.2f}"] for name, arguments in commands.items()]
    table("The other commands, on the jets of that file", [["", "seconds"], *times])
