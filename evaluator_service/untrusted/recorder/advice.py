"""What to do about the mistakes that models make most, where Triton's own words don't say."""

import re

import triton
from triton.language.extra import libdevice

INDEXED = "unsupported tensor index"
_ADVICE = {
    INDEXED: "A block takes only None and `:` as indices. Pick an element with tl.where and tl.sum, "
    "or load it from memory.",
    "'function' object has no attribute 'arg_names'": "triton.autotune goes on a @triton.jit kernel, "
    "above that decorator, and not on a Python function.",
    "'dict' object has no attribute '(all_)?kwargs'": "Each autotune config must be a triton.Config.",
    "arange's arguments must be of type": "Pass the size as a tl.constexpr parameter, or annotate it where "
    "it is computed from such parameters: `SIZE: tl.constexpr = A * B`.",
    "Block pointers have been removed": f"Triton {triton.__version__} has no tl.make_block_ptr. "
    "Load and store through plain pointers with masks, or use tl.make_tensor_descriptor.",
    "AST node type: (Continue|Break)": "Put the rest of the loop's body under an `if` or a mask.",
    "'triton.language' has no attribute 'any'": "Use `tl.max(mask.to(tl.int32)) > 0`.",
}
_MISSING = re.compile(r"module 'triton\.language[\w.]*' has no attribute '(\w+)'")


def with_advice(message: str) -> str:
    if (missing := _MISSING.search(message)) and hasattr(libdevice, missing[1]):
        return f"{message}\nUse libdevice.{missing[1]}, after `from triton.language.extra import libdevice`."
    return "\n".join([message, *(text for pattern, text in _ADVICE.items() if re.search(pattern, message))])
