"""Cohorts, labels and splits, computed from a dataset alone."""
