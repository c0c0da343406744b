"""Cruijff fits: of the response, and of the mass of two photons."""

import functools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import BARREL
from scouting_sr.plugins.ecal.review.views import Views, literal
from scouting_sr.plugins.ecal.simulation.particles import HIGGS, two_photons

_HALF_RANGE = 4.0
"""Of a fit, in half 16-84% ranges round the median."""
_DECAYS, _LEAST_PAIRS, _LEAST_PHOTONS, _CHOICES = 40_000, 200, 200, 30


class Sample(NamedTuple):
    values: dict[str, sr.Array]
    weights: sr.Array
    independent: int
    """How many entries it is worth, if some share their showers."""


class Fit(NamedTuple):
    peak: review.Peak | None
    figures: dict[str, Any]


def _fit(sample: Sample, name: str) -> Fit:
    median, _, width, _ = review.response_of(sample.values[name], sample.weights)
    window = (median * (1 - _HALF_RANGE * width), median * (1 + _HALF_RANGE * width))
    peak, figures = review.fit_peak(sample.values[name], window, sample.weights), {"median": median, "spread": width}
    if peak is None:
        return Fit(None, figures)
    reuse = len(sample.weights) / sample.independent
    figures |= peak.figures() | {"resolution": peak.width / peak.position}
    errors = {"position_error": peak.position_error, "resolution_error": peak.width_error / peak.position}
    return Fit(peak, figures | {key: error * reuse**0.5 for key, error in errors.items()})


def _findings(views: Views, samples: dict[str, Sample], key: str, title: str, text: str, label: str) -> sr.Assessment:
    fits = {case: {name: _fit(sample, name) for name in views.ratios} for case, sample in samples.items()}
    table = [
        [
            "",
            "Method",
            "Peak",
            "Sigma over peak",
            "Fit range",
            "Deviance / degrees of freedom",
            "16-84% half range over median",
        ]
    ]
    for case, methods in fits.items():
        for number, (name, (peak, found)) in enumerate(methods.items()):
            fitted = ["no fit", "", "", ""]
            if peak:
                fitted = [
                    f"{found['position']:.4f} ± {found['position_error']:.4f}",
                    f"{found['resolution']:.4f} ± {found['resolution_error']:.4f}",
                    "{:.4g} to {:.4g}".format(*found["range"]),
                    f"{found['deviance']:.0f} / {found['freedom']}",
                ]
            table.append(["" if number else case, name, *fitted, f"{found['spread']:.4f}"])
    metrics = {case: {name: fit.figures for name, fit in methods.items()} for case, methods in fits.items()}
    figures = {key: functools.partial(_draw, views, samples, fits, label)}
    return sr.Assessment({key: metrics}, sections=[sr.Section(title, text, table, figures)] if samples else [])


def response(views: Views) -> sr.Assessment:
    samples = {
        f"Photons, {name} GeV" if "," not in name else f"Photons {name.replace(',', ' GeV,')}": Sample(
            {method: ratio[rows] for method, ratio in views.ratios.items()},
            views.truth["weight"][rows],
            int(rows.sum()),
        )
        for name, rows in views.selections("photon")
    }
    text = "Sigma is the mean of the left and the right one. The function has an area only within the fit's range."
    return _findings(views, samples, "cruijff", "Cruijff fits", text, views.quantity)


def mass(views: Views) -> sr.Assessment:
    """The directions are the generated ones, so that the width is the energies' alone."""
    truth, photons = views.truth, np.flatnonzero(views.of_flavour("photon"))
    photons = photons[np.argsort(truth["event"][photons], kind="stable")]
    _, first, counts = np.unique(truth["event"][photons], return_index=True, return_counts=True)
    pairs = photons[first[counts == 2, None] + np.arange(2)]
    pt, eta, phi = (truth[name][pairs].astype(float) for name in ("pt", "eta", "phi"))
    masses = np.sqrt(2 * pt.prod(1) * (np.cosh(np.diff(eta)) - np.cos(np.diff(phi)))[:, 0])
    text = f"The {len(pairs):,} test events with two photons."
    if len(pairs) < _LEAST_PAIRS or masses.std() > 0.005 * masses.mean():
        pairs = _emulated(truth, photons)
        masses = np.full(len(pairs), HIGGS)
        text = (
            f"The files have no resonance of two photons, so decays of {HIGGS:g} GeV are drawn, and each "
            "photon gets the "
            "response of a test photon with about its ET and eta. Errors allow for that reuse; deviances do not."
        )
    barrel, samples = (truth["absEta"][pairs] < BARREL).all(1), {}
    for case, rows in {"Both in the barrel": barrel, "One or two in an endcap": ~barrel}.items():
        if rows.any():
            values = {name: masses[rows] * np.sqrt(r[pairs[rows]].prod(1)) for name, r in views.ratios.items()}
            uses = np.bincount(pairs[rows].ravel())
            worth = min(int(uses.sum() ** 2 / np.square(uses).sum() / 2) + 1, int(rows.sum()))
            samples[case] = Sample(values, truth["weight"][pairs[rows, 0]], worth)
    text += " The directions are the generated ones."
    return _findings(views, samples, "mass_peak", "H to two photons", text, "Mass [GeV]")


def _emulated(truth: sr.Columns, photons: sr.Array) -> sr.Array:
    photons = photons[truth["pt"][photons] > 0.15 * HIGGS]
    if len(photons) < _LEAST_PHOTONS:
        return np.zeros((0, 2), int)
    rng = np.random.default_rng(0)
    decays = two_photons(rng, _DECAYS, HIGGS)

    def places(pt: sr.Array, eta: sr.Array) -> sr.Array:
        return np.column_stack([np.log(pt), 2 * np.abs(eta), 10.0 * (np.abs(eta) > BARREL)])

    tree = KDTree(places(truth["pt"][photons], truth["eta"][photons]))
    choice = np.arange(decays.size), rng.integers(_CHOICES, size=decays.size)
    distance, nearest = (found[choice] for found in tree.query(places(decays["pt"], decays["eta"]), _CHOICES))
    pairs = photons[nearest].reshape(-1, 2)
    return np.asarray(pairs[(distance.reshape(-1, 2) < 1).all(1) & (pairs[:, 0] != pairs[:, 1])])


def _draw(views: Views, samples: dict[str, Sample], fits: dict[str, dict[str, Fit]], label: str) -> Figure:
    across = min(len(samples), 3)
    figure, axes = review.panels(-(-len(samples) // across), across, width=4.3 if across > 2 else 5.5, height=3.4)
    for panel, (case, sample) in zip(axes.flat, samples.items(), strict=False):
        ends = [
            fit.figures["median"] * (1 + n * 3.5 * fit.figures["spread"])
            for fit in fits[case].values()
            for n in (-1, 1)
        ]
        edges = np.linspace(max(min(ends), 0), max(ends) + 1e-6, int(np.clip(1.5 * len(sample.weights) ** 0.5, 15, 70)))
        for name, (peak, _) in fits[case].items():
            counts, _ = np.histogram(sample.values[name], edges, weights=sample.weights)
            panel.stairs(counts, edges, color=views.colour(name), alpha=0.55, label=literal(name))
            if peak:
                x = np.linspace(peak.edges[0], peak.edges[-1], 200)
                height = (edges[1] - edges[0]) / (peak.edges[1] - peak.edges[0])
                panel.plot(x, height * review.cruijff(x, *peak.parameters), color=views.colour(name))
        panel.set(xlabel=label, ylabel="Entries per bin", xlim=edges[[0, -1]])
        panel.set_title(case, fontsize=10)
    for panel in axes.flat[len(samples) :]:
        panel.set_visible(False)
    review.top_legend(figure, axes.flat[0])
    return figure
