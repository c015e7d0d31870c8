"""The tables that every kind of comparison returns, and their text, HTML and CSV forms."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import pandas as pd

from hipjax._utils.paths import OutputPaths, PathLike, write_atomic
from hipjax.data.images import ImageLike
from hipjax.data.tables import write_table
from hipjax.evaluation.figures.base import Figure
from hipjax.evaluation.report import Section, format_cell, render_report

MISSING_PATIENTS_WARNING = (
    "NO PATIENT IDS: one patient's images may lie on both sides of a split, which makes every figure look "
    "better than it is. Add a patient column."
)
_REPORT_NAME = "report.html"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. Printed or shown in a notebook, it gives the summary and the paired differences.

    Attributes:
        summary: One row per model. The first column is the metric that the models are ranked by.
        differences: One row per pair of models, with a 95% interval of the difference in that metric.
        trials: One row per model and split.
        predictions: The held-out results of each model, split and image, joined with the data set's table.
        notes: How the comparison was run.
        images: The images that `predictions.image` indexes.
        source_paths: The files that were read. `save` never replaces one, and its files are no more readable.

    Example:
        >>> import hipjax as hj
        >>> from sklearn.naive_bayes import GaussianNB
        >>> result = hj.compare({"pixels": GaussianNB()}, hj.phantoms.dataset(6, (16, 16)), splits=2)
        >>> result.best, len(result.trials)
        ('pixels', 2)
    """

    summary: pd.DataFrame
    differences: pd.DataFrame
    trials: pd.DataFrame
    predictions: pd.DataFrame
    notes: list[str]
    images: Sequence[ImageLike]
    source_paths: Sequence[Path]

    _is_lower_better: ClassVar[bool] = False
    _summary_explanation: ClassVar[str] = ""

    @property
    def best(self) -> str:
        """The name of the model with the best estimate. `differences` says whether its lead is significant."""
        estimates = self.summary.iloc[:, 0]
        return str(estimates.idxmin() if self._is_lower_better else estimates.idxmax())

    def plot(self) -> Figure:
        """Return the main figure: code lengths, ROC curves or FROC curves."""
        raise NotImplementedError

    def save(self, folder: PathLike) -> None:
        """Write each table as a CSV file, and `report.html`, replacing those of an earlier run.

        Args:
            folder: The output directory, which is created if necessary.

        Raises:
            FileExistsError: If one of those files is an input of the comparison. Nothing is written then.
        """
        paths = self.check_output_paths(folder, self.source_paths)
        page = self._render_html([*self._make_summary_sections(self.plot()), *self._make_detail_sections()], True)
        for name in self._get_table_names():
            table = getattr(self, name)
            table = table.reset_index() if name == "summary" else table
            write_table(paths[f"{name}.csv"], table, sources=self.source_paths)
        write_atomic(paths[_REPORT_NAME], page.encode(), sources=self.source_paths)

    @classmethod
    def check_output_paths(cls, directory: PathLike, source_paths: Sequence[Path]) -> dict[str, Path]:
        """Return the paths that `save` writes, by file name, or raise `OSError` if one must not be replaced."""
        outputs = OutputPaths(source_paths, overwrite=True)
        names = [*(f"{name}.csv" for name in cls._get_table_names()), _REPORT_NAME]
        return {name: outputs.claim(Path(directory, name)) for name in names}

    @classmethod
    def _get_table_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.type is pd.DataFrame]

    def _make_detail_sections(self) -> list[Section]:
        return []

    def _get_transposed_summary(self) -> pd.DataFrame:
        return self.summary.T.dropna(how="all")

    def _make_summary_sections(self, figure: Figure | None) -> list[Section]:
        summary = self._get_transposed_summary().reset_index(names="", allow_duplicates=True)
        sections = [Section("Held-out results", self._summary_explanation, summary, figure)]
        if not self.differences.empty:
            explanation = (
                "Where the interval from low to high includes zero, these data do not separate the models. It covers "
                "the choice of test cases, but not the randomness of training: compare the splits for that."
            )
            sections.append(Section("Paired differences", explanation, self.differences))
        return sections

    def _render_html(self, sections: Sequence[Section], is_page: bool) -> str:
        warnings = [note for note in self.notes if note == MISSING_PATIENTS_WARNING]
        return render_report(warnings, [note for note in self.notes if note not in warnings], sections, is_page=is_page)

    def _repr_html_(self) -> str:
        return self._render_html(self._make_summary_sections(None), False)

    def __repr__(self) -> str:
        lines = [*self.notes, "", self._get_transposed_summary().map(format_cell).to_string(index_names=False)]
        if not self.differences.empty:
            lines += ["", self.differences.map(format_cell).to_string(index=False)]
        return "\n".join(lines)
