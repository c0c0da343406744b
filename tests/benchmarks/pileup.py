"""Jets under Run 3 conditions: loss, true resolution, pile-up rejection and b tagging, as means over three seeds.

It needs ScoutingNano files with candidates, offline jets and generator jets. Everything is measured on events that no
model was trained or validated on: the test split, and any files beyond the first four.
"""

import itertools
import time

import awkward as ak
import numpy as np
import xarray as xr
from benchmarks.results import SEEDS, review
from benchmarks.timing import table
from sklearn.metrics import roc_auc_score

import scouting_sr as sr
from support.files import SAMPLES, flat, read, take, text, write
from support.spectra import bump

TRAINING_FILES = sorted(SAMPLES.glob("run3/run3_*.root"))
MORE_TEST_FILES = sorted(SAMPLES.glob("run3/candidates.root"))
PT_BINS = ((30, 50), (50, 100), (100, 300))
VARIANTS = {
    "default": ("", None),
    "no candidates": ("candidates = false", None),
    "towards GenJet": ("", "GenJet"),
    "with a b tag": ('[jet.predict]\nbtag = "Jet_btagPNetB"', None),
}


def nearest(events, ours, theirs):
    """For each object of one collection, its nearest in another, if each is the other's nearest and within 0.2."""
    pairs = ak.cartesian(
        [ak.zip({x: events[f"{name}_{x}"] for x in ("eta", "phi")}) for name in (ours, theirs)], nested=True
    )
    distance = np.hypot(pairs["0"].eta - pairs["1"].eta, sr.wrap(pairs["0"].phi - pairs["1"].phi))
    best = ak.argmin(distance, axis=2)
    is_mutual = ak.argmin(distance, axis=1)[best] == ak.local_index(best)
    return ak.mask(best, ak.fill_none(is_mutual & (ak.min(distance, axis=2) < 0.2), False))


def of_partner(values, partners):
    return flat(ak.fill_none(values[partners], np.nan))


def true_resolutions(pt, generated):
    """The relative 68% half-width of pt over the generator's, once pt has gone through its inverse median response."""
    edges = np.geomspace(15, 1000, 22)
    bins = [(generated > low) & (generated <= high) for low, high in itertools.pairwise(edges)]
    true, measured = np.log([[np.median(generated[rows]), np.median(pt[rows])] for rows in bins if rows.sum() > 30]).T
    measured = np.maximum.accumulate(measured)
    ratio = pt * np.exp(np.interp(np.log(pt), measured, true - measured)) / generated
    return [sr.review.response_of(ratio[(generated > low) & (generated < high)])[2] for low, high in PT_BINS]


class HeldOutEvents:
    """The events that an evaluation scored, with each online jet's offline and generator partner."""

    def __init__(self, folder):
        predictions = xr.load_dataset(folder / "predictions.nc")
        parts = []
        for number, name in enumerate(predictions.file_name.values):
            branches = {key: values for key, values in read(name).items() if not key.startswith("PFCands")}
            parts.append(ak.Array(branches)[np.unique(predictions.entry.values[predictions.file.values == number])])
        self.events = events = ak.concatenate([part[parts[-1].fields] for part in parts])
        offline = nearest(events, "ScoutingPFJet", "Jet")
        self.pt = flat(events.ScoutingPFJet_pt)
        self.central = np.abs(flat(events.ScoutingPFJet_eta)) < 2.5
        self.offline_pt = of_partner(events.Jet_pt * (1 - events.Jet_rawFactor), offline)
        self.flavour = of_partner(events.Jet_hadronFlavour, offline)
        self.offline_btag = of_partner(events.Jet_btagPNetB, offline)
        self.generated_pt = of_partner(events.GenJet_pt, nearest(events, "ScoutingPFJet", "GenJet"))
        self.matched = np.isfinite(self.offline_pt)

    def resolutions(self, pt):
        rows = self.central & self.matched & np.isfinite(self.generated_pt)
        return true_resolutions(pt[rows], self.generated_pt[rows])

    def pileup_kept(self, score):
        soft = self.central & (self.pt < 50)
        return np.mean(score[soft & ~self.matched] > np.quantile(score[soft & self.matched], 0.05))

    def btag_auc(self, score):
        rows = self.central & (self.offline_pt > 30) & (self.flavour != 4)
        return roc_auc_score(self.flavour[rows] == 5, score[rows])

    def figures(self, pt, match_score=None, btag=None):
        return [
            *self.resolutions(pt),
            np.nan if match_score is None else self.pileup_kept(match_score),
            np.nan if btag is None else self.btag_auc(btag),
        ]


def worst_calibration(metrics):
    """The largest distance of the mean matchProb from the matched share, in any bin of the report."""
    bins = metrics["match_probability"]["calibration"].values()
    return max(np.abs(np.subtract(found["predicted"], found["matched"])).max() for found in bins)


def train(options, label, seed):
    """Return the run folder, its evaluation, and the seconds that training took."""
    lines, target = VARIANTS[label]
    layout = text(options.scratch / f"{label}.toml", f'extends = "scoutingnano"\n{lines}')
    folder = sr.prepare("jet", TRAINING_FILES, layout=layout, target=target, out=options.scratch / f"{label} {seed}")
    start = time.perf_counter()
    sr.train(folder, seed=seed, device=options.device)
    seconds = time.perf_counter() - start
    return folder, sr.evaluate(folder, TRAINING_FILES + MORE_TEST_FILES, device=options.device), seconds


def sculpting(options, position=150.0, width=0.1):
    """Train on a spectrum with a peak, five times as high as its surroundings, and look for a bump in other events."""
    *training, other = (read(path) for path in TRAINING_FILES)
    paths = []
    for number, events in enumerate(training):
        in_peak = ak.to_numpy(
            ak.any(np.abs(np.log(events["Jet_pt"] * (1 - events["Jet_rawFactor"]) / position)) < width, axis=1)
        )
        kept = in_peak | (np.arange(len(in_peak)) % 5 == 0)
        paths.append(write(options.scratch / f"peak{number}.root", take(events, kept)))
    model = sr.load(sr.train(sr.prepare("jet", paths, out=options.scratch / "peak"), device=options.device))
    events = ak.Array(other)
    offline = of_partner(events.Jet_pt * (1 - events.Jet_rawFactor), nearest(events, "ScoutingPFJet", "Jet"))
    corrected = flat(model.correct(events).pt)
    is_matched = np.isfinite(offline)
    found = [bump(corrected[is_matched], offline[is_matched], pt, 2 * width) for pt in (position, 0.5 * position)]
    table("Run 3 jets: sculpting", [["bump at the peak", "at half its pt"], [f"{x:+.1%}" for x in found]])


def main(options, variants=VARIANTS):
    rows = {}
    for label in variants:
        runs = [train(options, label, seed) for seed in SEEDS]
        if not rows:
            test = HeldOutEvents(runs[0][1].folder)
            rows["online"] = [1, *test.figures(test.pt, test.pt), np.nan, np.nan]
            rows["offline"] = [0, *test.figures(test.offline_pt, btag=test.offline_btag), np.nan, np.nan]
        for seed, (folder, result, seconds) in zip(SEEDS, runs, strict=True):
            jets = sr.load(folder).correct(test.events)
            outputs = [flat(jets[name]) if name in jets.fields else None for name in ("pt", "matchProb", "btag")]
            loss = result.metrics["regions"]["central"]["loss"]
            rows[f"{label}, seed {seed}"] = [loss, *test.figures(*outputs), worst_calibration(result.metrics), seconds]
        rows[f"{label}, mean"] = np.mean([rows[f"{label}, seed {seed}"] for seed in SEEDS], axis=0)
        if label == "default":
            review("Run 3 jets", [result.metrics for _, result, _ in runs])
    resolutions = [f"{low}-{high} GeV" for low, high in PT_BINS]
    headings = ["", "loss", *resolutions, "pile-up kept", "b-tag AUC", "calibration", "training: s"]
    lines = [[label, *("" if np.isnan(x) else f"{x:.4f}" for x in figures)] for label, figures in rows.items()]
    table(f"Run 3 jets, on {len(test.events):,} events", [headings, *lines])
    if variants is VARIANTS:
        sculpting(options)
