"""Baseline runs: a model plays episodes, with no training."""
