"""Figures, published as `hipjax.plots`. Each function returns a Matplotlib figure and opens no window."""

from hipjax.evaluation.figures.base import Figure
from hipjax.evaluation.figures.froc_curves import froc
from hipjax.evaluation.figures.images import evidence, gallery, marks, panels, plot_novelty
from hipjax.evaluation.figures.models import labels, plot_components, plot_tables
from hipjax.evaluation.figures.roc_curves import roc_curves
from hipjax.evaluation.figures.training import plot_training_curves

__all__ = [
    "Figure",
    "evidence",
    "froc",
    "gallery",
    "labels",
    "marks",
    "panels",
    "plot_components",
    "plot_novelty",
    "plot_tables",
    "plot_training_curves",
    "roc_curves",
]
