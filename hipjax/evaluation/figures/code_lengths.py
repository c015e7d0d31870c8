"""The figure of a comparison of densities."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hipjax.evaluation.figures.base import Figure


def compute_band_bits(levels: pd.DataFrame) -> pd.DataFrame:
    """Return each model's bits per pixel (columns) in the frequency bands that all the models share (rows).

    Transforms divide the coefficients into levels differently. Bands are therefore cut only where every model has a
    level boundary, and are indexed by the cumulative share of the coefficients from the finest level.
    """
    cumulative = levels.groupby("model", sort=False)[["share", "bits_per_pixel"]].cumsum().assign(model=levels.model)
    # A level without bands repeats the previous boundary.
    table = cumulative.round({"share": 9}).pivot_table("bits_per_pixel", "share", "model", "last", sort=False)
    table = table.dropna().sort_index()
    return table - table.shift(fill_value=0)


def _draw_differences(axis: Axes, totals: pd.Series, differences: pd.DataFrame, best: str) -> None:
    for position, (name, total) in enumerate(totals.items()):
        pair = differences[differences[["model", "against"]].isin([name, best]).all(axis=1)]
        margin = 0.0 if name == best else (pair.high - pair.low).item() / 2  # the intervals are symmetric
        axis.errorbar(total - totals[best], position, xerr=margin, fmt="o", color=f"C{position}", capsize=3)
    axis.axvline(0, color="grey", linestyle=":")
    axis.set_yticks(range(len(totals)), [f"{name}\n{total:.3f}" for name, total in totals.items()])
    axis.set(xlabel="Bits per pixel above the best", ylim=(len(totals) - 0.5, -0.5), title="Total, with 95% intervals")


def _draw_bands(axis: Axes, band_bits: pd.DataFrame, totals: pd.Series) -> None:
    reference = totals[band_bits.columns].idxmin()
    excess = band_bits.drop(columns=reference).sub(band_bits[reference], axis=0)
    positions, width = np.arange(len(excess)), 0.8 / len(excess.columns)
    for index, name in enumerate(excess.columns):
        colour = f"C{totals.index.get_loc(name)}"
        axis.bar(positions - 0.4 + (index + 0.5) * width, excess[name], width, color=colour)
    axis.axhline(0, color="grey", linewidth=0.8)
    axis.set_xticks(positions, [f"{100 * share:.3g}%" for share in np.diff(excess.index, prepend=0)])
    axis.set(xlabel="Share of the coefficients, fine to coarse", ylabel=f"Bits per pixel above {reference}")
    axis.set_title("By frequency band")


def plot_code_lengths(totals: pd.Series, differences: pd.DataFrame, levels: pd.DataFrame, best: str) -> Figure:
    """Plot each model's excess over the best one: in total and, if two models have levels, by frequency band."""
    has_bands = levels.model.nunique() > 1
    figure = Figure((9 if has_bands else 4.8, max(3.4, 1 + 0.5 * len(totals))), layout="constrained")
    axes = figure.subplots(1, 1 + has_bands, squeeze=False)[0]
    _draw_differences(axes[0], totals, differences, best)
    if has_bands:
        _draw_bands(axes[1], compute_band_bits(levels), totals)
    return figure.disable_text_markup()
