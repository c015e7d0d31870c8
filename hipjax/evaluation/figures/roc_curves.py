"""The figure of a comparison of classifiers."""

import numpy as np

from hipjax.evaluation.figures.base import Figure
from hipjax.evaluation.results import Comparison


def roc_curves(comparison: Comparison) -> Figure:
    """Plot each model's sensitivity against the false-positive fraction, averaged over the splits.

    Args:
        comparison: The result of `compare` on labelled images.

    Returns:
        The figure, which `comparison.plot()` also returns.

    Raises:
        TypeError: If `comparison` is not of classifiers.

    Example:
        >>> import hipjax as hj
        >>> from sklearn.naive_bayes import GaussianNB
        >>> result = hj.compare({"pixels": GaussianNB()}, hj.phantoms.dataset(6, (16, 16)), splits=1)
        >>> hj.plots.roc_curves(result).axes[0].get_ylabel()
        'Sensitivity'
    """
    from sklearn.metrics import roc_curve  # slow to import, and the other figures do not need it

    if "az" not in comparison.summary:
        raise TypeError("roc_curves needs a comparison of classifiers; use comparison.plot()")
    figure = Figure((4.8, 4.5), layout="constrained")
    axis = figure.subplots()
    grid, lines, names = np.linspace(0, 1, 201), [], []
    for name, rows in comparison.predictions.groupby("model", sort=False):
        curves = [np.interp(grid, *roc_curve(part.truth, part.score)[:2]) for _, part in rows.groupby("split")]
        lines += axis.plot([0, *grid], [0, *np.mean(curves, axis=0)])
        names.append(f"{name} (Az {comparison.summary.az[str(name)]:.3f})")
    axis.plot([0, 1], [0, 1], ":", color="grey")
    axis.set(xlabel="False-positive fraction", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01), aspect=1)
    axis.legend(lines, names, loc="lower right")
    return figure.disable_text_markup()
