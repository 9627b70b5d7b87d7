"""Scores, thresholds, calibration and metrics, in NumPy alone."""
