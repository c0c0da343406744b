"""The figures of a classifier's report.

`separation` and `robustness` call these. A "method" is the network or one of its two baselines, a simple cut and
boosted trees. The Lipschitz constant bounds how fast the network's output can change with its inputs. A miscalibration
scales some inputs by a common factor.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scouting_sr.core.evaluation import plotting, roc
from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.tasks.classification.fitted import Fitted
from scouting_sr.core.tasks.classification.scored_split import CUT, NETWORK, TREES, RocByMethod, ScoredSplit

_METHOD_COLOURS = dict(zip((NETWORK, CUT, TREES), plotting.COLOURS, strict=False))
_LOWEST_EFFICIENCY_SHOWN = 0.7
_HISTOGRAM_BINS = 48
_HISTOGRAM_MARGIN = 0.1
"""An input is shown this far beyond the range that is rescaled to [0, 1], as a share of that range."""


def roc_curves(grid: Sequence[Mapping[str, RocByMethod]]) -> Figure:
    """Draw a row of panels for each item of `grid`, which holds the curves of each panel by its title."""
    figure, axes = plotting.panels(len(grid), max(map(len, grid)), width=4.2, height=3.5)
    for panels, row in zip(axes, grid, strict=True):
        for panel, (title, rocs) in zip(panels, row.items(), strict=False):
            for method, curve in rocs.items():
                roc.draw(panel, curve, method, _METHOD_COLOURS[method], start=_LOWEST_EFFICIENCY_SHOWN)
            panel.set_title(title, fontsize=10, parse_math=False)
        _hide(panels[len(row) :])
    return figure


def input_distributions(test: ScoredSplit) -> Figure:
    """Draw each class's distribution of each transformed input, and in a last panel that of the score."""
    fitted = test.fitted
    n_panels = len(fitted.columns) + 1
    n_across = 3 if n_panels <= 6 else 4
    figure, axes = plotting.panels(math.ceil(n_panels / n_across), n_across, width=3.5, height=2.8)

    columns = test.inputs.matrix(test.objects.fields).T
    for index, name in enumerate(fitted.columns):
        panel = axes.flat[index]
        low = fitted.low[index]
        high = fitted.high[index]
        margin = _HISTOGRAM_MARGIN * (high - low)
        _class_histograms(panel, test, columns[index], low - margin, high + margin)
        _vertical_line(panel, low)
        _vertical_line(panel, high)
        panel.set(xlabel=test.inputs.formula(name))

    score_panel = axes.flat[n_panels - 1]
    _class_histograms(score_panel, test, test.scores[NETWORK], 0, 1)
    _vertical_line(score_panel, fitted.threshold)
    score_panel.set(xlabel="Score", yscale="log")

    _hide(axes.flat[n_panels:])
    plotting.top_legend(figure, axes.flat[0])
    return figure


def _class_histograms(panel: Any, test: ScoredSplit, values: Array, low: float, high: float) -> None:
    """Draw one normalised histogram for each class. Values beyond the axis go to the outer bins."""
    edges = np.linspace(low, high, _HISTOGRAM_BINS + 1)
    for (name, in_class), colour in zip(test.classes().items(), itertools.cycle(plotting.COLOURS)):
        rows = in_class & np.isfinite(values)
        counts, _ = np.histogram(np.clip(values[rows], edges[0], edges[-1]), edges, weights=test.objects.weights[rows])
        panel.stairs(counts / (counts.sum() or 1), edges, label=name, color=colour)
    panel.set(ylabel="Share of the class")


def lipschitz_scan(fitted: Fitted) -> Figure:
    """Draw 1 - AUC and the loss on the validation split against the Lipschitz constant."""
    figure, ((auc_panel, loss_panel),) = plotting.panels(1, 2)
    scan = fitted.scan
    colour = _METHOD_COLOURS[NETWORK]
    auc_panel.errorbar(scan["lipschitz"], 1 - np.array(scan["auc"]), scan["auc_error"], fmt="o-", color=colour)
    loss_panel.plot(scan["lipschitz"], scan["loss"], "o-", color=colour)
    for panel, quantity in ((auc_panel, "1 - AUC"), (loss_panel, "Balanced cross-entropy")):
        _vertical_line(panel, fitted.lipschitz, label="chosen")
        panel.set(xlabel="Lipschitz constant", ylabel=f"{quantity}, validation", ylim=(0, None))
        plotting.log_x(panel)
    auc_panel.legend()
    return figure


def efficiency_losses(scales: Array, lost: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Draw a panel for each miscalibration. `lost[miscalibration][method]` has a value for each of the `scales`."""
    n_across = min(len(lost), 3)
    figure, axes = plotting.panels(math.ceil(len(lost) / n_across), n_across, width=4.0, height=3.2)
    percent_change = 100 * (scales - 1)
    for panel, (miscalibration, by_method) in zip(axes.flat, lost.items(), strict=False):
        for method, losses in by_method.items():
            colour = _METHOD_COLOURS[method]
            panel.plot(percent_change, 100 * np.array(losses), "o-", markersize=3, color=colour, label=method)
        panel.set(xlabel="Change [%]", ylabel="Efficiency lost [points]")
        panel.set_title(miscalibration, fontsize=10, parse_math=False)
        plotting.guide(panel, 0)
    _hide(axes.flat[len(lost) :])
    plotting.top_legend(figure, axes.flat[0])
    return figure


def _vertical_line(panel: Any, x: float | None, **options: str) -> None:
    panel.axvline(x, color="grey", linestyle=":", **options)


def _hide(panels: Sequence[Any]) -> None:
    for panel in panels:
        panel.set_visible(False)
