"""Runs `triton.jit` kernels in Triton's interpreter. All of the interpreter's private API is here."""

import functools
import types
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction


def launch(kernel: Any, grid: tuple[int, ...], /, *args: Any, **kwargs: Any) -> None:
    """After the first call, this process can no longer compile."""
    _switch_language()
    with np.errstate(all="ignore"):
        _interpreted(kernel.fn).run(*args, grid=grid, warmup=False, **kwargs)


@functools.cache
def _interpreted(function: Any) -> Any:
    return interpreter.InterpretedFunction(function)


@functools.cache
def _switch_language() -> None:
    """Once and for good. Triton does it at every launch and nested call, which is most of its time."""
    sees_everything = types.FunctionType(launch.__code__, {"tl": tl, "core": tl.core})
    interpreter._patch_lang(sees_everything)
    interpreter._patch_lang = lambda function: interpreter._LangPatchScope()
    JITFunction.__call__ = lambda kernel, /, *args, **kwargs: _interpreted(kernel.fn).rewrite()(
        *args, **kwargs
    )
    # Triton 3.6 calls int() on a one-element array, which numpy 2.4 refuses.
    tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())
