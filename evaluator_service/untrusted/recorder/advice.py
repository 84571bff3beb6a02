"""What to do about the commonest mistakes in candidates and in tasks, where the error itself doesn't say."""

import re

import triton
from triton.language.extra import libdevice

INDEXED = "unsupported tensor index"
_FOR_CANDIDATES = {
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
    "(torch.compile|A CUDA graph) is not allowed": "Write and launch the Triton kernels yourself.",
}
_FOR_AUTHORS = {
    "(torch.compile|A CUDA graph) is not allowed": "Write the reference in eager PyTorch. To time kernels "
    "against torch.compile, give --baseline compile.",
    "No module named": "Install it beside the evaluator, or put it in a file next to the task.",
    "can't be recorded as an argument": "get_inputs and get_init_inputs may return tensors, numbers, "
    "strings, dtypes, and lists, tuples and dicts of those. get_init_inputs may also return torch.nn's own "
    "layers, without hooks. Make anything else in Model.__init__.",
    "must return plain tensors": "Return them alone, or in a tuple, list or dict.",
    "no plain torch call on this thread made": "Sparse and nested tensors can't be recorded. Keep to dense "
    "tensors, and make them on the calling thread.",
    "kSparse": "Sparse gradients can't be recorded. Leave out sparse=True.",
    "with Meta tensors": "A task is recorded on tensors without data, and torch can't tell this operator's "
    "shapes on those. Write it with other operators.",
    "unsupported operand.*'complex'": "Make complex tensors with torch.complex or torch.polar.",
    "Permission denied|Operation not permitted|Errno -3": "A task runs in a sandbox, without your files or a "
    "network. Draw its weights and inputs at random.",
    r"__init__\(\) (missing|takes)": "Model is built as Model(*get_init_inputs()).",
    r"forward\(\) (missing|takes)": "The model is called as model(*get_inputs()).",
}
_MISSING = re.compile(r"module 'triton\.language[\w.]*' has no attribute '(\w+)'")


def with_advice(message: str, is_task: bool) -> str:
    """For a task's author, or for the model that wrote a candidate."""
    if (missing := _MISSING.search(message)) and hasattr(libdevice, missing[1]):
        return f"{message}\nUse libdevice.{missing[1]}, after `from triton.language.extra import libdevice`."
    advice = _FOR_AUTHORS if is_task else _FOR_CANDIDATES
    return "\n".join([message, *(text for pattern, text in advice.items() if re.search(pattern, message))])
