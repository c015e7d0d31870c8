"""The figure of training curves."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from jaxtyping import Float
from matplotlib.ticker import MaxNLocator

from hipjax.evaluation.figures.base import Figure


class _Report(Protocol):
    @property
    def objective(self) -> Float[np.ndarray, " iterations"]: ...


type Curve = _Report | Float[np.ndarray, " iterations"]


def plot_training_curves(reports: Curve | Mapping[str, Curve]) -> Figure:
    """Plot the training objective after each iteration and, dashed, the validation log-likelihood if there is one.

    Args:
        reports: A report from `fit` or `select`, or an array of objectives; or several of those, by name.

    Returns:
        The figure.

    Example:
        >>> import hipjax as hj
        >>> len(hj.plots.plot_training_curves({"hip": [-5.2, -5.1], "hmt": [-5.4, -5.3]}).axes[0].lines)
        2
    """
    figure = Figure((6, 3.6), layout="constrained")
    axis = figure.subplots()
    lines, names = [], []
    named_reports = reports if isinstance(reports, Mapping) else {"": reports}
    for index, (name, report) in enumerate(named_reports.items()):
        curves = {
            "training": np.asarray(getattr(report, "objective", report)),
            "validation": getattr(report, "validation", None),
        }
        has_validation = curves["validation"] is not None
        for (role, values), style in zip(curves.items(), (".-", ".--"), strict=True):
            if values is not None:
                lines += axis.plot(np.arange(1, len(values) + 1), values, style, color=f"C{index}", markersize=3)
                names.append(", ".join(filter(None, [str(name), role * (has_validation or not name)])))
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axis.ticklabel_format(axis="y", useOffset=False)
    axis.set(xlabel="Iteration", ylabel="Nats per pixel (higher is better)")
    axis.legend(lines, names)
    return figure.disable_text_markup()
