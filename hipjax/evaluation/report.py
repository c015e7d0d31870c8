"""Renders tables and figures as one self-contained HTML page. All text is escaped."""

import base64
import dataclasses
from collections.abc import Sequence

import jinja2
import pandas as pd

from hipjax.evaluation.figures.base import Figure
from hipjax.model.graph import Graph


@dataclasses.dataclass(frozen=True)
class Section:
    """A heading over any of a table, a figure and the summary of a graph, with an explanation below them."""

    title: str
    explanation: str = ""
    table: pd.DataFrame | None = None
    figure: Figure | None = None
    graph: Graph | None = None


def format_cell(value: object) -> str:
    """Format a float with about four significant digits, a missing value as blank, and anything else as it is."""
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    magnitude = abs(value)
    digits = 0 if magnitude >= 100 or (magnitude >= 2 and value % 1 == 0) else 4 if 0 < magnitude < 0.01 else 3
    return f"{value:,.{digits}f}"


def _encode_figure(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(figure._repr_png_()).decode()


def render_report(warnings: Sequence[str], notes: Sequence[str], sections: Sequence[Section], *, is_page: bool) -> str:
    """Return an HTML document, or with `is_page=False` a fragment for a notebook."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hipjax.evaluation", ""), autoescape=True)
    environment.filters.update(format_cell=format_cell, encode_figure=_encode_figure)
    template = environment.get_template("report.html.jinja")
    page = template.render(warnings=warnings, notes=notes, sections=sections, is_page=is_page)
    # A file name that is not UTF-8 arrives with surrogates, which cannot be encoded.
    return page.encode(errors="backslashreplace").decode()
