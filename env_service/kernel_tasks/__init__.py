"""Kernel tasks: the catalog, the starter tasks and their solutions, and the generator. Imports no torch."""
