"""Measures device time, and keeps disturbances out of it."""
