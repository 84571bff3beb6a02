"""Runs foreign Python in confined children of a warm process."""
