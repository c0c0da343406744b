"""Does a later stage suffer from learning on the events that its first stage was trained on?

Each repeat draws two samples of equal size, A and B, and trains a first stage on each. The later stage is then
trained four times, on either sample with either first stage. Two of those trainings reuse the first stage's events,
as `sr run` does, and two have independent events. Each sample and each first stage is on both sides once, so its luck
cancels in the difference. All four are scored on the same events, which none of them has learned from.

    python tests/benchmarks/stages.py met --events 10000 [FILES]
    python tests/benchmarks/stages.py ecal_energy --events 18000 [FILES]

With no files, some are simulated. The ECAL networks skip their epochs on the simulator, so all that they know comes
from the sample. The bootstraps resample the test events only: the luck of a training shows in the repeats.
"""

import argparse
import itertools
import logging
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import awkward as ak
import numpy as np
import uproot
from benchmarks.timing import table

import scouting_sr as sr
from scouting_sr.core.dataset.store import Dataset
from scouting_sr.schemas.config import Config

FIRST_STAGES = {"met": ("jet", "electron", "photon", "muon", "tau"), "ecal_energy": ("supercluster",)}
TASK_SETTINGS = {"met": {}, "ecal_energy": {"pretraining": 0}}
SAMPLES = ("A", "B")
RESAMPLINGS = 200
PHOTON = 22


def write_samples(events, size, seed, folder):
    """Write the samples A and B, and the remaining events, to a file each."""
    order = np.random.default_rng(seed).permutation(len(events))
    paths = {}
    for name, rows in zip((*SAMPLES, "rest"), np.split(order, [size, 2 * size]), strict=True):
        paths[name] = folder / f"{name}.parquet"
        ak.to_parquet(events[np.sort(rows)], paths[name])
    return paths


def blocks(run, *splits):
    dataset = Dataset(run / "dataset")
    return [block for split in splits for block in dataset.blocks(split, np.inf)]


def first_stage_error(name, model, block):
    """The mean share of wrongly assigned energy for superclusters, and otherwise the mean relative error in pt."""
    outputs = model.predict(block)
    if name == "supercluster":
        members = block.inputs["members"]
        wrong = (outputs["members.score"] > 0.5) != (block.labels["members"]["signal"] > 0)
        shares = members.sums(members["energy"] * wrong) / members.sums(members["energy"])
        return shares[block.labels[sr.OBJECTS]["flavour"] != 0].mean()
    field = "energy" if "energy" in outputs else "pt"
    return np.nanmean(np.abs(np.log(outputs[field] / block.labels[sr.OBJECTS][field])))


def first_stage_gap(name, runs):
    """The first stage's error on its own training events, over the other model's error on the same events."""
    errors = {True: 0.0, False: 0.0}
    for trained_on, scored_on in itertools.product(SAMPLES, SAMPLES):
        (block,) = blocks(runs[scored_on], "train")
        errors[trained_on == scored_on] += first_stage_error(name, sr.load(runs[trained_on]), block)
    return errors[True] / errors[False]


def scored(model, test_blocks):
    """A key of each event, with the later stage's outputs, its raw inputs and the true values."""
    parts = []
    for block in test_blocks:
        truth = {f"true_{name}": column for name, column in block.labels[sr.OBJECTS].items()}
        raw = {f"raw_{name}": block.objects[name] for name in ("px", "py") if name in block.objects}
        parts.append({"key": block.meta["digest"]} | model.predict(block) | truth | raw)
    return sr.concatenate(parts)


def one_repeat(later, events, size, seed, folder, epochs=None):
    """Return each first-stage type's gap, and the scored events of each (first stage, later stage's sample)."""
    files = write_samples(events, size, seed, folder)
    config = Config(seed=seed, task=TASK_SETTINGS[later]).overridden(min_pairs=50, epochs=epochs)

    def prepared(name, sample, label, models=()):
        return sr.prepare(name, files[sample], out=folder / label, models=models, config=config)

    first = {
        name: {sample: sr.train(prepared(name, sample, f"{name}_{sample}")) for sample in SAMPLES}
        for name in FIRST_STAGES[later]
    }
    gaps = {name: first_stage_gap(name, runs) for name, runs in first.items()}
    results = {}
    for stage in SAMPLES:
        models = [runs[stage] for runs in first.values()]
        runs = {sample: prepared(later, sample, f"{later}_{stage}_{sample}", models) for sample in files}
        unseen = blocks(runs["rest"], "train", "validation", "test")
        unseen += [block for sample in SAMPLES for block in blocks(runs[sample], "test")]
        for sample in SAMPLES:
            results[stage, sample] = scored(sr.load(sr.train(runs[sample])), unseen)
    return gaps, results


def met_figures(found):
    error = np.stack([found[axis] - found[f"true_{axis}"] for axis in ("px", "py")])
    uncertainty = np.stack([found["pxErr"], found["pyErr"]])
    trigger = np.stack([found[f"raw_{axis}"] - found[f"true_{axis}"] for axis in ("px", "py")])
    true = np.stack([found["true_px"], found["true_py"]])
    return {
        "mean absolute error of px and py, GeV": np.abs(error).mean(),
        "the same over the trigger's": np.abs(error).mean() / np.abs(trigger).mean(),
        "RMS error of px and py, GeV": np.sqrt(np.square(error).mean()),
        "bias along the offline MET, GeV": ((error * true).sum(0) / np.hypot(*true).clip(1e-6)).mean(),
        "within one sigma": (np.abs(error) < uncertainty).mean(),
    }


def shower_figures(found):
    photon = found["true_flavour"] == PHOTON
    response = found["energy"] / found["true_energy"]
    covered = np.abs(found["energy"] - found["true_energy"]) < found["energyErr"]
    figures = {"mean absolute log error": np.abs(np.log(response[photon])).mean()}
    for label, chosen in {"below": found["true_pt"] <= 25, "above": found["true_pt"] > 25}.items():
        low, median, high = np.quantile(response[photon & chosen], [0.16, 0.5, 0.84])
        figures[f"width {label} 25 GeV"] = (high - low) / 2
        figures[f"median response {label} 25 GeV"] = median
    return figures | {"within one sigma": covered[photon].mean()}


FIGURES = {"met": met_figures, "ecal_energy": shower_figures}


def summarise(later, repeats):
    """Print each figure with reused and with independent events, and the errors of their difference."""
    keys = np.unique(np.concatenate([found["key"] for results in repeats for found in results.values()]))
    trainings = [found for results in repeats for found in results.values()]
    positions = [np.searchsorted(keys, found["key"]) for found in trainings]
    reused = np.array([stage == sample for stage, sample in repeats[0]])
    names = list(FIGURES[later](trainings[0]))

    def figures(copies):
        """Shaped (repeat, training, figure), with each event counted `copies` times."""
        values = []
        for found, position in zip(trainings, positions, strict=True):
            rows = np.repeat(np.arange(len(position)), copies[position])
            values.append(list(FIGURES[later]({name: column[rows] for name, column in found.items()}).values()))
        return np.reshape(values, (len(repeats), len(reused), len(names)))

    def differences(values):
        return values[:, reused].mean(1) - values[:, ~reused].mean(1)

    rng = np.random.default_rng(0)
    measured = figures(np.ones(len(keys), int))
    resampled = [figures(rng.poisson(1, len(keys))) for _ in range(RESAMPLINGS)]
    columns = {
        "reused": measured[:, reused].mean((0, 1)),
        "independent": measured[:, ~reused].mean((0, 1)),
        "difference": differences(measured).mean(0),
        "paired bootstrap": np.std([differences(values).mean(0) for values in resampled], 0),
        "bootstrap of one model": np.std(resampled, 0).mean((0, 1)),
    }
    if len(repeats) > 1:
        columns["error from repeats"] = differences(measured).std(0, ddof=1) / np.sqrt(len(repeats))
    rows = [[name, *(f"{column[row]:.5f}" for column in columns.values())] for row, name in enumerate(names)]
    table(
        f"{later}, on {len(trainings[0]['key']):,} objects in each of {len(repeats)} repeats", [["", *columns], *rows]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("later", choices=FIRST_STAGES)
    parser.add_argument("files", nargs="*", type=Path, help="ROOT files with the tree Events")
    parser.add_argument("--events", type=int, default=10_000, help="in each of the samples A and B")
    parser.add_argument("--repeats", type=int, default=1, help="with several, their scatter is given too")
    parser.add_argument("--epochs", type=int, help="for a quick trial; by default each type's own")
    options = parser.parse_intermixed_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = options.files or [sr.simulate(options.later, scratch / "toy.root", events=3 * options.events)]
        events = uproot.concatenate({str(file): "Events" for file in files})
        repeats = []
        for seed in range(options.repeats):
            (folder := scratch / str(seed)).mkdir()
            gaps, results = one_repeat(options.later, events, options.events, seed, folder, options.epochs)
            repeats.append(results)
            listed = ", ".join(f"{name} {gap:.3f}" for name, gap in gaps.items())
            print(f"Repeat {seed}. First stage's error on its own events over that on others: {listed}", flush=True)
        summarise(options.later, repeats)


if __name__ == "__main__":
    main()
