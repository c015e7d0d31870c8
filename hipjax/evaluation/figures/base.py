"""The figure class that every plot returns."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self

import matplotlib.figure
import numpy as np
from matplotlib.text import Text

from hipjax._utils.paths import OutputPaths, PathLike, write_atomic

_MAX_PANEL_COUNT = 1024


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that a notebook shows without pyplot, and that is saved atomically.

    Attributes:
        source_paths: The image files that it shows. A saved copy never replaces one, and is no more readable.
    """

    source_paths: Sequence[Path] = ()

    def savefig(self, fname: PathLike | IO[bytes] | IO[str], **options: object) -> None:  # type: ignore[override]
        """Save the figure as Matplotlib does, except that a failed write leaves an existing file intact."""
        if not isinstance(fname, str | os.PathLike):
            return super().savefig(fname, **options)  # type: ignore[arg-type]
        path, file_format = Path(fname), options.pop("format", None)
        if file_format is None and not path.suffix:
            path = path.with_suffix("." + matplotlib.rcParams["savefig.format"])
        buffer = io.BytesIO()
        super().savefig(buffer, format=file_format or path.suffix[1:], **options)  # type: ignore[arg-type]
        path = OutputPaths(self.source_paths, overwrite=True).claim(path)
        write_atomic(path, buffer.getvalue(), sources=self.source_paths)

    def disable_text_markup(self) -> Self:
        """Make all current text literal, so that a user's `$` is not parsed as mathtext, and return the figure."""
        for text in self.findobj(Text):
            # A file name that is not UTF-8 arrives with surrogates, which FreeType refuses.
            text.set(text=text.get_text().encode(errors="backslashreplace").decode(), parse_math=False, usetex=False)
        return self

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=80)
        return buffer.getvalue()


def make_panels(
    row_count: int, column_count: int, *, panel_inches: float = 1.7, margin_inches: float = 0.3
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its 2-D array of square axes, which have no ticks or frames."""
    if not 1 <= row_count * column_count <= _MAX_PANEL_COUNT:
        raise ValueError(f"a figure takes from 1 to {_MAX_PANEL_COUNT} panels, got {row_count} x {column_count}")
    size = panel_inches * column_count + margin_inches, (panel_inches + 0.15) * row_count + margin_inches / 2
    figure = Figure(size, layout="constrained")
    options = {"xticks": [], "yticks": [], "frame_on": False}
    return figure, figure.subplots(row_count, column_count, squeeze=False, subplot_kw=options)
