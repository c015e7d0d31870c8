"""Region classifiers, their rules, calibration and confidence."""
