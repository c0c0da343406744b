"""Write the report: one HTML page that holds its own images, and a PDF of each figure beside it.

The commands that judge or compare models call `write_report`. A `Section` has a title, a text, a table, and functions
that draw its figures.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from scouting_sr.core._util.progress import progress
from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.io.output.atomic import atomic, write_bytes

REPORT = "report.html"
"""The name of the page, and of its template."""

FIGURES = "figures"
"""The name of the folder of PDF files."""

_DPI = 110


def write_report(
    folder: Path, title: str, sample: str, verdict: str, notes: Sequence[str], sections: Sequence[Section]
) -> None:
    """Draw the figures of the sections, and write `report.html` and `figures/`.

    Args:
        folder: where to write them.
        title: the heading of the page.
        sample: a short description of the data. It is also printed on each figure.
        verdict: the conclusion, which opens the page.
        notes: warnings to show below it.
        sections: the rest of the page, in order.
    """
    images = _draw_figures(folder / FIGURES, sections, sample)
    write_page(
        folder / REPORT, title=title, sample=sample, verdict=verdict, notes=notes, sections=sections, images=images
    )


def write_page(path: Path, **content: object) -> None:
    """Fill in `templates/report.html`, whose opening comment lists the `content` that it takes, and write the page."""
    loader = jinja2.PackageLoader("scouting_sr.core.evaluation")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.get_template(REPORT).render(content)
    # The page shows file names, which need not be valid UTF-8.
    write_bytes(path, page.encode(errors="backslashreplace"))


def _draw_figures(folder: Path, sections: Sequence[Section], sample: str) -> dict[str, str]:
    """Save each figure as a PDF in `folder`, and return each as a base64-encoded PNG, by name."""
    draw_functions = {name: draw for section in sections for name, draw in section.figures.items()}
    images = {}
    # `atomic` gives a temporary path, which takes the place of `folder` once all figures are written.
    with atomic(folder) as new_folder, plotting.style(), progress("Drawing", len(draw_functions)) as advance:
        new_folder.mkdir()
        for name, draw in draw_functions.items():
            figure = draw()
            figure.suptitle(sample, x=0.01, ha="left", fontsize=9, color="dimgrey", parse_math=False)
            png, pdf = _render(figure)
            (new_folder / f"{name}.pdf").write_bytes(pdf)
            images[name] = base64.b64encode(png).decode()
            advance(1, "")
    return images


def _render(figure: Figure) -> tuple[bytes, bytes]:
    """Return the figure as a PNG and as a PDF."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    figure.set_layout_engine("none")  # Laying out takes longer than drawing, and once is enough.
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf")
    return png.getvalue(), pdf.getvalue()
