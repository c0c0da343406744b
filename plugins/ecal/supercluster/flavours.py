"""The report's section on how well DeepSC tells photons from jets and from electrons.

DeepSC, the superclustering network, gives each supercluster a score for each flavour: photon, electron and jet. The
report calls `assess_flavours` with those scores and the truth for the test split. The Mustache is the geometric
superclustering of CMS.
"""

import functools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import FLAVOURS, PHOTON

_BACKGROUNDS = ("jet", "electron")
_ET_BINS = {"all": (0, np.inf), "below 10": (0, 10), "10-25": (10, 25), "25-100": (25, 100), "below 100": (0, 100)}
"""Ranges of the Mustache's ET in GeV, which unlike the generated ET means the same for every flavour."""
_MAX_CURVES = 4


def assess_flavours(test: sr.Columns) -> sr.Assessment:
    """Return the area under the ROC curve of photons against each background, in bins of ET."""
    rocs = {background: _rocs_by_bin(test, background) for background in _BACKGROUNDS}
    rocs = {background: bins for background, bins in rocs.items() if bins}
    table = [["Pair", "Mustache's ET [GeV]", "AUC"]]
    metrics: dict[str, dict[str, dict[str, float]]] = {}
    for background, bins in rocs.items():
        pair = f"photons against {background}s"
        metrics[pair] = {}
        for name, roc in bins.items():
            error = roc.area_error()
            metrics[pair][name] = {"auc": roc.area, "auc_error": error}
            table.append([pair.capitalize(), name, f"{roc.area:.3f} ± {error:.3f}"])
    text = "Overall, a difference between the flavours' spectra also separates them. The bins mostly remove that."
    figures = {"flavour": functools.partial(_draw, test, rocs)}
    return sr.Assessment({"flavour": metrics}, sections=[sr.Section("Flavour", text, table, figures)] if rocs else [])


def _rocs_by_bin(test: sr.Columns, background: str) -> dict[str, review.Roc]:
    """Return a ROC curve for each bin with enough particles, from photon score / (photon + background score)."""
    score = test["photonScore"] / np.maximum(test["photonScore"] + test[f"{background}Score"], 1e-30)
    et = test["mustacheEnergy"] / np.cosh(test["eta"])
    is_photon = test["flavour"] == PHOTON
    is_background = test["flavour"] == FLAVOURS[background]
    rocs = {}
    for name, (low, high) in _ET_BINS.items():
        selected = (is_photon | is_background) & (et >= low) & (et < high)
        roc = review.Roc(score[selected], is_photon[selected], test["weight"][selected], test["event"][selected])
        if roc.enough:
            rocs[name] = roc
    return rocs


def _draw(test: sr.Columns, rocs: dict[str, dict[str, review.Roc]]) -> Figure:
    """Draw for each background the distribution of its score, and the ROC curves."""
    figure, panels = review.panels(len(rocs), 2)
    for (left, right), (background, bins) in zip(panels, rocs.items(), strict=True):
        _draw_scores(left, test, background)
        for (name, roc), colour in zip(bins.items(), review.COLOURS[:_MAX_CURVES], strict=False):
            label = name if name == "all" else f"{name} GeV"
            review.draw_roc(right, roc, label, colour, start=0.2)
        right.set(xlabel="Photon efficiency", ylabel=f"{background.capitalize()} efficiency")
    return figure


def _draw_scores(panel: Axes, test: sr.Columns, background: str) -> None:
    """Draw the background's score, for photons and for that background."""
    edges = np.linspace(0, 1, 41)
    score = test[f"{background}Score"]
    for flavour, colour in zip(("photon", background), review.COLOURS, strict=False):
        selected = test["flavour"] == FLAVOURS[flavour]
        counts, _ = np.histogram(score[selected], edges, weights=test["weight"][selected])
        panel.stairs(counts / counts.sum(), edges, color=colour, label=f"{flavour}s")
    panel.set(xlabel=f"{background}Score", ylabel="Share of the flavour", yscale="log")
    panel.legend()
