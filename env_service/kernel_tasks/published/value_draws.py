"""How to draw the inputs that are plain values: floats, masks and scalars.

A float's name can bound its values, as with a variance, a probability or a decay.
SOL-ExecBench's own harness goes by names too.
"""

import re
from collections.abc import Mapping

from env_service.kernel_tasks.published.index_draws import shape_code
from env_service.kernel_tasks.published.schema import Definition, Scalar, Tensor

# The first name that matches decides. `{randn}` and `{rand}` are draws of the input's shape and type.
_FLOATS_BY_NAME = {
    r"\w*norm\d*_weight": "1 + 0.1 * {randn}",
    r"\w*norm\d*_bias": "0.1 * {randn}",
    r"(rope_|freqs_)?cos(_cached)?": "{randn}.cos()",
    r"(rope_|freqs_)?sin(_cached)?": "{randn}.sin()",
    r"(\w+_)?(r?std|var|variance)\d*": "{randn}.abs() + 0.1",
    r"probs|(attn|attention|routing)_weights": "{randn}.softmax(-1)",
    r"top_p": "0.5 + 0.45 * {rand}",
    r"A_log": "-1 - 4 * {rand}",
    r"A_cumsum": "(-0.1 * {rand}).cumsum(-1)",
    r"g": "-5 * {rand}",
}
_MATRIX = re.compile(r"(weight|\w+_(weights?|projs?|weight_matrix))\d*")
_BINARY_MASK = re.compile(r"(x|text|drop|attention|aspect_ratio)_mask")
_SAYS_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")
_SAYS_INDEX = re.compile(
    r"(?<![a-z])(ind(ex|ices)|idx|ids?|indptr|offsets?|(seq)?lens?|lengths?|positions?|tables?|slots?|labels?"
    r"|targets?|counts?|sizes?|experts?|cu|perm\w*|mapping)(?![a-z])"
)
_INTEGER_RANGES = {"bool": "0, 2", "int8": "-128, 128", "uint8": "0, 256"}


def value_draw(definition: Definition, name: str, *, published_as_random: bool) -> str | None:
    """A Python expression for a tensor. None if random values might be nonsense, as indices would."""
    tensor = definition.inputs[name]
    shape, dtype = shape_code(tensor), f"torch.{tensor.dtype}"
    if tensor.dtype.startswith("float4"):
        return None
    if tensor.dtype.startswith("float8"):
        return f"torch.randn({shape}, dtype=torch.bfloat16).clamp(-2, 2).to({dtype})"
    if tensor.is_float:
        draws = {draw: f"torch.{draw}({shape}, dtype={dtype})" for draw in ("rand", "randn")}
        return _float_template(definition, name, tensor).format(shape=shape, dtype=dtype, **draws)
    may_be_indices = _SAYS_INDEX.search(f"{name} {tensor.description or ''}".lower())
    if tensor.dtype in _INTEGER_RANGES or (published_as_random and not may_be_indices):
        return f"torch.randint({_INTEGER_RANGES.get(tensor.dtype, '-1024, 1024')}, {shape}, dtype={dtype})"
    return None


def _float_template(definition: Definition, name: str, tensor: Tensor) -> str:
    axes, description = tensor.axes, (tensor.description or "").lower()
    is_square = len(axes) > 1 and axes[-1] == axes[-2]
    if is_square and (
        name in ("attention_mask", "causal_mask") or ("mask" in name and "causal" in description)
    ):
        return "torch.full({shape}, torch.finfo({dtype}).min, dtype={dtype}).triu(1)"
    if _BINARY_MASK.fullmatch(name) or (name.endswith("_mask") and _SAYS_BINARY.search(description)):
        return "torch.randint(0, 2, {shape}).to({dtype})"
    for pattern, template in _FLOATS_BY_NAME.items():
        if re.fullmatch(pattern, name):
            return template
    if name == "A" and ("decay" in description or "dt" in definition.inputs):
        return "-{rand}"
    # A delta rule's state grows without bound unless its keys have unit length.
    if name == "k" and definition.op_type == "gdn":
        return "torch.nn.functional.normalize({randn}, dim=-1)"
    if "_scale" in name and any(each.dtype.startswith("float8") for each in definition.inputs.values()):
        return "0.05 + 0.1 * {rand}"
    if axes and "softmax" in description and "output" in description:
        return "{randn}.softmax(-1)"
    if len(axes) > 1 and _MATRIX.fullmatch(name):
        return f"{{randn}}.div_({axes[-1]} ** 0.5)"
    return "{randn}"


def usual_scalar(definition: Definition, name: str, sizes: Mapping[str, int]) -> Scalar | None:
    """A value for a scalar that no workload gives. None if any might be nonsense."""
    scalar = definition.inputs[name]
    if not scalar.is_float:
        return 0 if name.endswith("offset") else None
    if name in ("scale", "sm_scale", "softmax_scale"):
        stated = re.findall(r"1/sqrt\(([1-9][0-9]{0,5})\)", scalar.description or "")
        widths = [each.sized(sizes)[-1] for each in definition.inputs.values() if each.axes]
        return float(max(1, int(stated[-1]) if stated else next(iter(widths), 1)) ** -0.5)
    return 1e-6 if re.search(r"(^|_)eps(ilon)?$", name) else 0.5
