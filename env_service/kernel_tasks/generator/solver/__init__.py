"""Writes Triton solutions to generated tasks, as text. `module.solve` is the way in."""
