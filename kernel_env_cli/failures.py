"""Turns whatever stopped a command into one line for the user."""

import os
import sys
from typing import Any

from typer.core import TyperGroup

TRACEBACK_VARIABLE = "KERNEL_ENV_TRACEBACK"
# Status 1 is left for a command that ran and found fault, as with diff and grep.
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130

# The extras that bring each optional module.
_EXTRAS = {
    "evaluator": ("torch", "numpy", "triton", "cuda", "py_landlock", "pyseccomp", "einops"),
    "train": ("torch", "numpy", "accelerate", "datasets", "peft", "transformers", "trl", "yaml"),
    "baseline": ("openai",),
    "ray": ("ray",),
    "openenv": ("openenv", "fastapi", "uvicorn"),
    "kernelgym": ("fastapi", "starlette", "uvicorn"),
    "mcp": ("mcp",),
    "parquet": ("pyarrow",),
}
# The newest Python that each of these has a build for. On a later one, its extra installs nothing.
_NEWEST_PYTHON = {"ray": (3, 14), "vllm": (3, 14)}


def describe(error: BaseException) -> str:
    """The error as one line, with the remedy if a package is missing."""
    from kernel_env.errors import SetupError, StatusError

    error = _first(error)
    if isinstance(error, ModuleNotFoundError):
        module = (error.name or "").partition(".")[0]
        if module in _NEWEST_PYTHON and sys.version_info[:2] > _NEWEST_PYTHON[module]:
            running, newest = (f"{one[0]}.{one[1]}" for one in (sys.version_info, _NEWEST_PYTHON[module]))
            return (
                f"{module} has no build for Python {running}: with Python {newest}, "
                f"pip install '.[{module}]' in a checkout of kernel-env"
            )
        if extras := [f"'.[{extra}]'" for extra, modules in _EXTRAS.items() if module in modules]:
            return (
                f"{module} is not installed: in a checkout of kernel-env, pip install {' or '.join(extras)}"
            )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    text = " ".join(str(error).split())
    if isinstance(error, SetupError | StatusError | OSError | ValueError):
        return text
    return f"{type(error).__name__}: {text} (set {TRACEBACK_VARIABLE}=1 for the traceback)"


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class OneLineErrors(TyperGroup):
    """Runs a command, and prints whatever it raises as one line."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except Exception as error:
            if os.environ.get(TRACEBACK_VARIABLE):
                raise
            # A reader such as `head` that has had enough needs no message.
            if not isinstance(_first(error), BrokenPipeError):
                print(f"error: {describe(error)}", file=sys.stderr)
            sys.exit(EXIT_ERROR)
