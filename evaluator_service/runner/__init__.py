"""Replays validated plans, compares and times. Trusted: it runs no foreign Python."""
