"""Runs a task's or a candidate's source."""

import linecache
import sys
import types

SOURCE_NAME = "<module>"


def load_module(source: str, name: str = SOURCE_NAME) -> types.ModuleType:
    """Runs source as a module. Triton reads kernels back through `linecache`, by this name."""
    linecache.cache[name] = (len(source), None, [f"{line}\n" for line in source.split("\n")], name)
    module = types.ModuleType("recorded" if name == SOURCE_NAME else name)
    module.__file__ = name
    sys.modules[module.__name__] = module
    exec(compile(source, name, "exec", dont_inherit=True), module.__dict__)
    return module
