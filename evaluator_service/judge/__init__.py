"""Decides whether a candidate's results are right. The same code serves the GPU and the interpreter."""
