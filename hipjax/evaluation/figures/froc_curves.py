"""The figure of free-response ROC curves."""

from collections.abc import Mapping

import numpy as np

from hipjax.detection.froc import STANDARD_RATES, FrocCurve
from hipjax.evaluation.figures.base import Figure

_CURVE_POINT_COUNT, _BAND_POINT_COUNT = 161, 21


def froc(curves: FrocCurve | Mapping[str, FrocCurve]) -> Figure:
    """Plot sensitivity against false positives per film, with a pointwise 95% band over patients.

    Args:
        curves: The result of `compute_froc`, or several by name.

    Returns:
        The figure.

    Example:
        >>> import hipjax as hj, pandas as pd
        >>> marks = pd.DataFrame({"film": [0, 1], "score": [2.0, 1.0], "false_positive": [True, False]})
        >>> curve = hj.FrocCurve(marks, pd.DataFrame({"film": [1], "score": [1.0]}), np.arange(2))
        >>> hj.plots.froc({"mine": curve}).axes[0].get_legend().get_texts()[0].get_text()
        'mine (1.000 at 1 per film)'
    """
    figure = Figure((5.4, 4.2), layout="constrained")
    axis = figure.subplots()
    limits = STANDARD_RATES[0], STANDARD_RATES[-1]
    rates, band_rates = (np.geomspace(*limits, count) for count in (_CURVE_POINT_COUNT, _BAND_POINT_COUNT))
    lines, names = [], []
    for name, curve in (curves if isinstance(curves, Mapping) else {"detector": curves}).items():
        lines += axis.plot(rates, list(map(curve.get_sensitivity, rates)), drawstyle="steps-post")
        lows, highs = np.transpose(list(map(curve.compute_interval, band_rates)))
        axis.fill_between(band_rates, lows, highs, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        names.append(f"{name} ({curve.get_sensitivity(1.0):.3f} at 1 per film)")
    axis.set(xscale="log", xlim=limits, ylim=(0, 1.01), xlabel="False positives per film", ylabel="Sensitivity")
    axis.set_xticks(STANDARD_RATES, [f"{rate:g}" for rate in STANDARD_RATES])
    axis.minorticks_off()
    axis.grid(alpha=0.3)
    axis.legend(lines, names, loc="lower right")
    return figure.disable_text_markup()
