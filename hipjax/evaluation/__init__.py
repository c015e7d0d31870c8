"""ROC figures, comparisons, plots and the report."""
