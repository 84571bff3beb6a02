"""Runs `triton.jit` kernels in Triton's interpreter. All of the interpreter's private API is here."""

import functools
import types
from typing import Any

import ml_dtypes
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
    _add_bfloat16()


def _add_bfloat16() -> None:
    """The interpreter holds bfloat16 as integers, and computes on their bits. This makes it a float."""
    bfloat16, builder, handle = (
        np.dtype(ml_dtypes.bfloat16),
        interpreter.InterpreterBuilder,
        interpreter.TensorHandle,
    )
    numpy_type, add_up = interpreter._get_np_dtype, interpreter.ReduceOps.sum

    def type_of(dtype: Any) -> np.dtype[Any]:
        return bfloat16 if dtype.scalar == tl.bfloat16 else numpy_type(dtype)

    def summed(reduction: Any, values: Any) -> Any:
        if values.dtype != tl.bfloat16:
            return add_up(reduction, values)
        # One by one in bfloat16, a sum would err far more than a GPU's tree does.
        total = np.sum(values.handle.data.astype(np.float32), reduction.axis, keepdims=reduction.keep_dims)
        return reduction.to_tensor(total.astype(bfloat16), tl.bfloat16)

    interpreter._get_np_dtype, interpreter.ReduceOps.sum = type_of, summed
    builder.cast_impl = lambda _, values, dtype: handle(values.data.astype(type_of(dtype)), dtype.scalar)
    builder.get_bf16 = lambda _, value: handle(np.array([value], dtype=bfloat16), tl.bfloat16)
