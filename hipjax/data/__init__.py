"""Image files, data sets, splits, phantoms and the file container. Knows nothing of models."""
