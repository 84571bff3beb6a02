"""Rollouts, GRPO, baseline runs and reports."""
