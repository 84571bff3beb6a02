"""Writes a judged kernel as a package that is safe to ship."""
