"""The report on the flavour head."""

import functools

import numpy as np
from matplotlib.figure import Figure

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import FLAVOURS, PHOTON

_RIVALS = ("jet", "electron")
_SEED_BINS = {"all": (0, np.inf), "below 10": (0, 10), "10-25": (10, 25), "25-100": (25, 100), "below 100": (0, 100)}


def findings(test: sr.Columns) -> sr.Assessment:
    """Each pair is judged by the photon's share of its two scores."""
    rocs: dict[str, dict[str, review.Roc]] = {}
    et = test["mustacheEnergy"] / np.cosh(test["eta"])
    for rival in _RIVALS:
        score = test["photonScore"] / np.maximum(test["photonScore"] + test[f"{rival}Score"], 1e-30)
        for name, (low, high) in _SEED_BINS.items():
            rows = np.isin(test["flavour"], [PHOTON, FLAVOURS[rival]]) & (et >= low) & (et < high)
            roc = review.Roc(score[rows], test["flavour"][rows] == PHOTON, test["weight"][rows], test["event"][rows])
            if roc.enough:
                rocs.setdefault(f"photons against {rival}s", {})[name] = roc
    metrics = {
        pair: {name: {"auc": r.area, "auc_error": r.area_error()} for name, r in bins.items()}
        for pair, bins in rocs.items()
    }
    table = [["Pair", "Mustache's ET [GeV]", "AUC"]] + [
        [pair.capitalize(), name, f"{found['auc']:.3f} ± {found['auc_error']:.3f}"]
        for pair, bins in metrics.items()
        for name, found in bins.items()
    ]
    text = "Overall, a difference between the flavours' spectra also separates them. The bins mostly remove that."
    figures = {"flavour": functools.partial(_draw, test, rocs)}
    return sr.Assessment({"flavour": metrics}, sections=[sr.Section("Flavour", text, table, figures)] if rocs else [])


def _draw(test: sr.Columns, rocs: dict[str, dict[str, review.Roc]]) -> Figure:
    figure, axes = review.panels(len(rocs), 2)
    for (left, right), (pair, bins) in zip(axes, rocs.items(), strict=True):
        rival, edges = pair.split()[-1][:-1], np.linspace(0, 1, 41)
        for name, colour in zip(("photon", rival), review.COLOURS, strict=False):
            rows = test["flavour"] == FLAVOURS[name]
            counts, _ = np.histogram(test[f"{rival}Score"][rows], edges, weights=test["weight"][rows])
            left.stairs(counts / counts.sum(), edges, color=colour, label=f"{name}s")
        left.set(xlabel=f"{rival}Score", ylabel="Share of the flavour", yscale="log")
        left.legend()
        for (name, roc), colour in zip(list(bins.items())[:4], review.COLOURS, strict=False):
            review.draw_roc(right, roc, name + " GeV" * (name != "all"), colour, start=0.2)
        right.set(xlabel="Photon efficiency", ylabel=f"{rival.capitalize()} efficiency")
    return figure
