"""Searches for the fastest kernel for one task."""
