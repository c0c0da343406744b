"""`sr.review`: statistics, baselines and plots for a plugin that writes its own report sections.

| For | Use |
|---|---|
| Response and resolution | `response_of`, `weighted_quantile`, `equal_bins` |
| Mass peaks | `fit_peak`, `Peak`, `cruijff` |
| Classifiers | `Roc`, `draw_roc` |
| Boosted trees as a baseline | `Rows`, `boosted`, `best_trees` |
| Figures in the report's style | `panels`, `guide`, `log_x`, `top_legend`, `COLOURS` |
| `metrics.json` | `for_json` |

It imports matplotlib, so import it only in the code that makes the report.
"""

from scouting_sr.core.evaluation.binning import equal_bins
from scouting_sr.core.evaluation.peaks import Peak, cruijff, fit_peak
from scouting_sr.core.evaluation.plotting import COLOURS, guide, log_x, panels, top_legend
from scouting_sr.core.evaluation.roc import Roc
from scouting_sr.core.evaluation.roc import draw as draw_roc
from scouting_sr.core.evaluation.statistics import for_json, response_of, weighted_quantile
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
