"""Finds a user's own environment or rubric by its import path."""

import pkgutil
import sys
from pathlib import Path


def import_object(path: str) -> object:
    """The object at "module:name". The module may also lie in the working directory."""
    # An installed command does not search the working directory. Put last, it can't hide a package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise ValueError(f"can't import {path!r}: {error}") from error
