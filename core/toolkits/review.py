"""What a plugin's own assessment is built from. It is public as `scouting_sr.review`, and imports matplotlib."""

from scouting_sr.core.evaluation.peaks import Peak, cruijff, fit_peak
from scouting_sr.core.evaluation.plotting import COLOURS, guide, log_x, panels, top_legend
from scouting_sr.core.evaluation.roc import Roc
from scouting_sr.core.evaluation.roc import draw as draw_roc
from scouting_sr.core.evaluation.statistics import equal_bins, for_json, response_of, weighted_quantile
from scouting_sr.core.evaluation.trees import Rows, best_trees, boosted

__all__ = [
    "COLOURS",
    "Peak",
    "Roc",
    "Rows",
    "best_trees",
    "boosted",
    "cruijff",
    "draw_roc",
    "equal_bins",
    "fit_peak",
    "for_json",
    "guide",
    "log_x",
    "panels",
    "response_of",
    "top_legend",
    "weighted_quantile",
]
