"""Countdown: reach a target by arithmetic, using each given number once."""
