"""The results of evaluating a model: numbers for `metrics.json`, and sections of the HTML report.

The methods of a `Task`, the class that says what is learned, return these. The core writes them to files.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    """One section of the report.

    Attributes:
        title: the heading.
        text: a paragraph below it.
        table: rows of text. The first row holds the column headings.
        figures: for each file name without its extension, a function that draws the figure.
    """

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    figures: Mapping[str, Callable[[], "Figure"]] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessment:
    """The result of judging a model, or of one check among several.

    `Task.assess` must fill `predictions`, `verdict` and `summary`. A single check needs only `metrics` and `sections`.

    Attributes:
        metrics: JSON values for `metrics.json`. Those of `Task.assess` include "loss", by split.
        predictions: arrays along the dimension "object", for the test split in the order in which it was read.
        verdict: the conclusion, in a sentence or two.
        summary: the section that opens the report, and that the terminal prints.
        sections: the other sections of the report.
        binned: the numbers behind the figures.
        files: the contents of files to write into `exports/`, by name.
    """

    metrics: dict[str, Any]
    predictions: "xarray.Dataset | None" = None
    verdict: str = ""
    summary: Section | None = None
    sections: Sequence[Section] = ()
    binned: "xarray.Dataset | None" = None
    files: Mapping[str, bytes] = field(default_factory=dict)
