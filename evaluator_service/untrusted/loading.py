"""Runs a task's or a candidate's source."""

import linecache
import sys
import types

SOURCE_NAME = "<module>"


def load_module(source: str) -> types.ModuleType:
    """Runs source as a module. Triton reads kernels back through `linecache`."""
    linecache.cache[SOURCE_NAME] = (
        len(source),
        None,
        [f"{line}\n" for line in source.split("\n")],
        SOURCE_NAME,
    )
    module = sys.modules["recorded"] = types.ModuleType("recorded")
    module.__file__ = SOURCE_NAME
    exec(compile(source, SOURCE_NAME, "exec", dont_inherit=True), module.__dict__)
    return module
