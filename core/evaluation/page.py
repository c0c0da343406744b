"""Sections into one HTML page, with each figure also saved as a PDF."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2

from scouting_sr.core._util.progress import progress
from scouting_sr.core.evaluation import plotting
from scouting_sr.core.interfaces.results import Section
from scouting_sr.core.io.output.atomic import atomic, write_bytes

REPORT, FIGURES = "report.html", "figures"
_DPI = 110


def write_report(
    folder: Path, title: str, sample: str, verdict: str, notes: Sequence[str], sections: Sequence[Section]
) -> None:
    """`sample` says what the figures come from, and is stamped on each."""
    drawers = {name: draw for section in sections for name, draw in section.figures.items()}
    images = {}
    with atomic(folder / FIGURES) as figures, plotting.style(), progress("Drawing", len(drawers)) as advance:
        figures.mkdir()
        for name, draw in drawers.items():
            figure, picture = draw(), io.BytesIO()
            figure.suptitle(sample, x=0.01, ha="left", fontsize=9, color="dimgrey", parse_math=False)
            figure.savefig(picture, format="png", dpi=_DPI)
            figure.set_layout_engine("none")  # Laying out takes longer than drawing, and once is enough.
            pdf = io.BytesIO()
            figure.savefig(pdf, format="pdf")
            (figures / f"{name}.pdf").write_bytes(pdf.getvalue())
            images[name] = base64.b64encode(picture.getvalue()).decode()
            advance(1, "")
    write_page(
        folder / REPORT, title=title, sample=sample, verdict=verdict, notes=notes, sections=sections, images=images
    )


def write_page(path: Path, **content: object) -> None:
    loader = jinja2.PackageLoader("scouting_sr.core.evaluation")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    write_bytes(path, environment.get_template(REPORT).render(content).encode(errors="backslashreplace"))
