"""Trains the sliding-window detectors with scikit-learn."""
