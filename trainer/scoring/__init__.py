"""Scoring runs, as `kernel-env baseline` makes them: a model plays episodes, and is not trained."""
