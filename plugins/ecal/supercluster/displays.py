"""Event displays: the Mustache's choice beside DeepSC's."""

import functools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import FLAVOURS, JET
from scouting_sr.plugins.ecal.mustache import eta_band, phi_limit
from scouting_sr.plugins.ecal.supercluster.cascade import accepted

_SHOWN = 4
_OUTLINE_ET = 1.0


def sections(batch: sr.Batch) -> list[sr.Section]:
    """The first windows in which the two disagree, whichever of them is right."""
    ours, theirs = (table.sums(table["energy"]) for table in (accepted(batch), batch.inputs["run3"]))
    rows = np.flatnonzero((np.abs(ours / theirs - 1) > 0.03) & (batch.labels[sr.OBJECTS]["flavour"] != JET))[:_SHOWN]
    if not len(rows):
        return []
    text = (
        "The first test windows in which the two differ by over 3%. A circle's area is its cluster's ET. "
        f"The outline is the Mustache of a cluster of {_OUTLINE_ET:g} GeV in ET."
    )
    kept = sr.Batch({n: t for n, t in batch.inputs.items() if n != sr.OUTPUTS}, batch.labels, batch.meta).take(rows)
    return [sr.Section("Event displays", text, figures={"event_displays": functools.partial(_draw, kept)})]


def _draw(batch: sr.Batch) -> Figure:
    figure, axes = review.panels(len(batch), 2, width=6.0, height=2.3, sharex=True, sharey="row")
    names = {code: name for name, code in FLAVOURS.items()}
    for panels, window in zip(axes, batch.pieces(1), strict=True):
        members, truth = window.inputs["members"], {k: v.item() for k, v in window.labels[sr.OBJECTS].items()}
        for panel, (name, chosen) in zip(
            panels, {"Mustache": window.inputs["run3"], "DeepSC": accepted(window)}.items(), strict=True
        ):
            _clusters(
                panel, members, np.isin(members["index"], chosen["index"]), window.labels["members"]["signal"] > 0
            )
            share = chosen["energy"].sum() / max(truth["simEnergy"], 1e-9)
            particle = f"{names[int(truth['flavour'])]} of {truth['pt']:.1f} GeV at eta {truth['eta']:.2f}"
            panel.set_title(f"{name}: {share:.2f} of the deposit; {particle}", fontsize=10)
        eta = members["eta"][:1]
        d_phi = np.linspace(-1, 1, 41) * phi_limit(eta, np.array([_OUTLINE_ET]), "run3")
        panels[0].fill_between(
            d_phi, *eta_band(eta, _OUTLINE_ET * np.cosh(eta), d_phi, "run3"), color="#e4e4e4", zorder=0
        )
        panels[0].set(ylabel="Outward in eta", xlim=(-0.72, 0.72))
        panels[0].margins(y=0.2)
    for panel in axes[-1]:
        panel.set_xlabel("Phi from the seed [rad]")
    review.top_legend(figure, axes[0, 0])
    for handle in figure.legends[0].legend_handles:
        handle.set_sizes([40])  # type: ignore[union-attr]
    return figure


def _clusters(panel: Any, members: sr.Table, chosen: sr.Array, signal: sr.Array) -> None:
    x, y, size = members["dPhi"], members["dEta"], np.clip(60 * members["et"], 10, 600)
    panel.scatter(x[chosen], y[chosen], size[chosen], color=review.COLOURS[0], alpha=0.6, label="taken")
    panel.scatter(x[~chosen], y[~chosen], size[~chosen], facecolors="none", edgecolors="grey", label="left")
    panel.scatter(x[signal], y[signal], 25, marker="x", color=review.COLOURS[1], label="the particle's")
