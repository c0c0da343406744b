"""Event displays that show the Mustache's choice of clusters beside DeepSC's.

The Mustache is the geometric superclustering of CMS, and DeepSC is the network. A window is the set of clusters around
one seed, a cluster above a threshold in ET. Its clusters are called members. The report calls `event_displays` on a
batch of windows with DeepSC's scores attached. Its table "run3" holds the clusters that the Mustache of Run 3 takes.

A flavour is the kind of particle that made a shower: a photon, an electron or a jet.
"""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import FLAVOURS, JET
from scouting_sr.plugins.ecal.mustache import eta_band, phi_limit
from scouting_sr.plugins.ecal.supercluster.cascade import accepted_members

_MAX_WINDOWS = 4
_MIN_DIFFERENCE = 0.03
"""A window is shown if the two raw energies differ by more than this fraction."""
_OUTLINE_ET = 1.0
"""The Mustache's shape depends on a cluster's ET. It is drawn for this one, in GeV."""
_FLAVOUR_NAMES = {code: name for name, code in FLAVOURS.items()}


def event_displays(batch: sr.Batch) -> sr.Assessment:
    """Return a report section on the first windows in which DeepSC and the Mustache collect different energies."""
    deepsc = accepted_members(batch)
    mustache = batch.inputs["run3"]
    difference = np.abs(deepsc.sums(deepsc["energy"]) / mustache.sums(mustache["energy"]) - 1)
    is_shower = batch.labels[sr.OBJECTS]["flavour"] != JET
    rows = np.flatnonzero((difference > _MIN_DIFFERENCE) & is_shower)[:_MAX_WINDOWS]
    if not len(rows):
        return sr.Assessment({})
    text = (
        f"The first test windows in which the two differ by over {_MIN_DIFFERENCE:.0%}. A circle's area is its "
        f"cluster's ET. The outline is the Mustache of a cluster of {_OUTLINE_ET:g} GeV in ET."
    )
    # `take` needs every table but the objects' to have a parent, and the windows' outputs have none.
    tables = {name: table for name, table in batch.inputs.items() if name != sr.OUTPUTS}
    shown = sr.Batch(tables, batch.labels, batch.meta).take(rows)
    figures = {"event_displays": functools.partial(_draw, shown)}
    return sr.Assessment({}, sections=[sr.Section("Event displays", text, figures=figures)])


def _draw(batch: sr.Batch) -> Figure:
    """Draw a row of two panels for each window."""
    figure, panels = review.panels(len(batch), 2, width=6.0, height=2.3, sharex=True, sharey="row")
    for (left, right), window in zip(panels, batch.pieces(1), strict=True):
        _draw_window(left, window, "Mustache", window.inputs["run3"])
        _draw_window(right, window, "DeepSC", accepted_members(window))
        _draw_mustache_outline(left, seed_eta=window.inputs["members"]["eta"][:1])
        left.set(ylabel="Outward in eta", xlim=(-0.72, 0.72))
        left.margins(y=0.2)
    for panel in panels[-1]:
        panel.set_xlabel("Phi from the seed [rad]")
    review.top_legend(figure, panels[0, 0])
    # The legend's markers would otherwise have the sizes of the first window's clusters.
    markers: list[Any] = figure.legends[0].legend_handles
    for marker in markers:
        marker.set_sizes([40])
    return figure


def _draw_window(panel: Axes, window: sr.Batch, method: str, chosen: sr.Table) -> None:
    """Draw one window's clusters. Those that the method has chosen are filled, and the particle's have a cross."""
    members = window.inputs["members"]
    is_chosen = np.isin(members["index"], chosen["index"])
    is_signal = window.labels["members"]["signal"] > 0
    x, y = members["dPhi"], members["dEta"]
    area = np.clip(60 * members["et"], 10, 600)
    panel.scatter(x[is_chosen], y[is_chosen], area[is_chosen], color=review.COLOURS[0], alpha=0.6, label="taken")
    panel.scatter(x[~is_chosen], y[~is_chosen], area[~is_chosen], facecolors="none", edgecolors="grey", label="left")
    panel.scatter(x[is_signal], y[is_signal], 25, marker="x", color=review.COLOURS[1], label="the particle's")

    truth = {name: column.item() for name, column in window.labels[sr.OBJECTS].items()}
    collected_share = chosen["energy"].sum() / max(truth["simEnergy"], 1e-9)
    particle = f"{_FLAVOUR_NAMES[int(truth['flavour'])]} of {truth['pt']:.1f} GeV at eta {truth['eta']:.2f}"
    panel.set_title(f"{method}: {collected_share:.2f} of the deposit; {particle}", fontsize=10)


def _draw_mustache_outline(panel: Axes, seed_eta: sr.Array) -> None:
    d_phi = np.linspace(-1, 1, 41) * phi_limit(seed_eta, np.array([_OUTLINE_ET]), "run3")
    lower, upper = eta_band(seed_eta, _OUTLINE_ET * np.cosh(seed_eta), d_phi, "run3")
    panel.fill_between(d_phi, lower, upper, color="#e4e4e4", zorder=0)
