"""Several estimates of the same particles' energies, and how wide each is."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import scouting_sr as sr
from scouting_sr import review
from scouting_sr.plugins.ecal.fields import BARREL, FLAVOURS

LEAST = 30
PT_BINS = {"2-10": (2, 10), "10-25": (10, 25), "25-100": (25, 100), "above 25": (25, np.inf)}
_REPLICAS, _RESAMPLED = 100, 5000
_AXES = {"pt": "Generated ET [GeV]", "absEta": "Generated |eta|", "pileup": "Collisions"}


def truth_of(batch: sr.Batch) -> sr.Columns:
    """The labels, with the weight and a number for the event."""
    labels = batch.labels[sr.OBJECTS]
    return labels | {"absEta": np.abs(labels["eta"]), "weight": batch.meta["weight"], "event": event_of(batch)}


def literal(name: str) -> str:
    """A run's name for matplotlib, which takes $ for mathematics and hides a label that starts with _."""
    return " " * name.startswith("_") + name.replace("$", r"\$")


def event_of(batch: sr.Batch) -> sr.Array:
    return np.asarray(batch.meta["file"].astype(np.int64) << 40 | batch.meta["entry"])


@dataclass(frozen=True)
class Views:
    truth: sr.Columns
    ratios: dict[str, sr.Array]
    """Each method's energy over the true one. The first is the method under test."""
    reference: str
    """The method that the others are divided by."""
    quantity: str

    def colour(self, name: str) -> str:
        return review.COLOURS[list(self.ratios).index(name) % len(review.COLOURS)]

    def of_flavour(self, name: str) -> sr.Array:
        return np.asarray(self.truth["flavour"] == FLAVOURS[name])

    def flavours(self) -> list[str]:
        return [name for name in ("photon", "electron") if self.of_flavour(name).sum() >= LEAST]

    def selections(self, flavour: str) -> Iterator[tuple[str, sr.Array]]:
        own, pt, barrel = self.of_flavour(flavour), self.truth["pt"], self.truth["absEta"] < BARREL
        cases = {name: (pt >= low) & (pt < high) for name, (low, high) in PT_BINS.items()}
        cases |= {"above 25, barrel": (pt >= 25) & barrel, "above 25, endcaps": (pt >= 25) & ~barrel}
        return ((name, rows & own) for name, rows in cases.items() if (rows & own).sum() >= LEAST)

    def levelled(self, rows: sr.Array) -> "Views":
        """With each method's response against ET divided out for these rows, since a slope would widen a mixture."""
        order = np.flatnonzero(rows)[np.argsort(self.truth["pt"][rows])]
        groups, place = np.array_split(order, int(np.clip(len(order) // 200, 1, 20))), np.log(self.truth["pt"])
        centres = [np.median(place[group]) for group in groups]
        ratios = {
            name: ratio / np.interp(place, centres, [max(np.median(ratio[group]), 1e-6) for group in groups])
            for name, ratio in self.ratios.items()
        }
        return replace(self, ratios=ratios)

    def widths(self, rows: sr.Array) -> dict[str, dict[str, float]]:
        """For each method: the median, half the 16-84% range, and that over the reference's, with errors."""
        weights, found = self.truth["weight"][rows], {}
        # The same resampling for every method keeps their correlation in the ratio.
        rng, size = np.random.default_rng(0), min(len(weights), _RESAMPLED)
        draws = rng.choice(len(weights), (_REPLICAS, size), p=weights.astype(float) / weights.sum(dtype=float))
        replicas = {
            name: np.diff(np.quantile(r[rows][draws], [0.16, 0.84], axis=1), axis=0)[0]
            for name, r in self.ratios.items()
        }
        for name, ratio in self.ratios.items():
            median, _, relative, error = review.response_of(ratio[rows], weights)
            found[name] = {"median": median, "width": relative * median, "width_error": error * median}
        for name, own in found.items():
            spread = np.std(replicas[name] / np.maximum(replicas[self.reference], 1e-12)) * np.sqrt(size / len(weights))
            own |= {"ratio": own["width"] / max(found[self.reference]["width"], 1e-12), "ratio_error": spread}
        return found


def resolution(views: Views, key: str, title: str, text: str) -> sr.Assessment:
    """A table in bins of ET, and a figure for each flavour."""
    metrics: dict[str, Any] = {
        flavour: {name: {"count": int(rows.sum()), **views.widths(rows)} for name, rows in views.selections(flavour)}
        for flavour in views.flavours()
    }
    first = next(iter(views.ratios))
    table = [["Generated ET [GeV]", "Count", *views.ratios, f"{first} over {views.reference}"]] + [
        [
            f"{flavour.capitalize()}s, {name}",
            f"{found['count']:,}",
            *(f"{found[method]['width']:.4f}" for method in views.ratios),
            f"{found[first]['ratio']:.3f} ± {found[first]['ratio_error']:.3f}",
        ]
        for flavour, bins in metrics.items()
        for name, found in bins.items()
    ]
    figures = {f"{key}_{flavour}s": functools.partial(_profiles, views, flavour) for flavour in views.flavours()}
    return sr.Assessment(
        {key: metrics},
        sections=[sr.Section(title, f"Half the 16-84% range of {views.quantity}. {text}".strip(), table, figures)],
    )


def _profiles(views: Views, flavour: str) -> Figure:
    axes = [axis for axis in _AXES if axis in views.truth]
    figure, panels = review.panels(2, len(axes), width=4.2, height=2.4, sharex="col", height_ratios=(2, 1))
    for (top, bottom), axis in zip(panels.T, axes, strict=True):
        # A mixture of soft and hard showers has the width of its mix, so the other axes leave the softest out.
        hard = axis != "pt" and (views.of_flavour(flavour) & (views.truth["pt"] >= 10)).sum() >= LEAST
        values = np.where(views.of_flavour(flavour) & (views.truth["pt"] >= 10 * hard), views.truth[axis], np.nan)
        shown = views if axis == "pt" else views.levelled(views.of_flavour(flavour))
        edges = review.equal_bins(values, int(np.clip(np.isfinite(values).sum() // 300, 1, 8)))
        place = np.where(np.isfinite(values), np.searchsorted(edges[1:-1], values, side="right"), -1)
        bins = [rows for number in range(len(edges)) if (rows := place == number).sum() >= 5]
        centres, found = [np.median(values[rows]) for rows in bins], [shown.widths(rows) for rows in bins]
        for name in views.ratios:
            for panel, key in ((top, "width"), (bottom, "ratio"))[: 1 + (name != views.reference)]:
                y, error = ([own[name][k] for own in found] for k in (key, f"{key}_error"))
                panel.errorbar(
                    centres,
                    y,
                    error,
                    fmt="o-",
                    markersize=3,
                    linewidth=1,
                    color=views.colour(name),
                    label=literal(name),
                )
        top.set_title(
            f"{flavour.capitalize()}s" + " above 10 GeV" * bool(hard) + ", levelled in ET" * (axis != "pt"), fontsize=10
        )
        top.set(ylabel=f"Width of {views.quantity}", **({"yscale": "log"} if axis == "pt" else {"ylim": (0, None)}))
        bottom.set(xlabel=_AXES[axis], ylabel=f"Over {literal(views.reference)}")
        review.guide(bottom, 1)
        if axis == "pt":
            review.log_x(bottom)
            top.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            top.yaxis.set_major_formatter("{x:g}")
            top.yaxis.set_minor_formatter("")
    review.top_legend(figure, panels[0, 0])
    return figure
