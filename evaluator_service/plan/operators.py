"""The allow-list of torch operators, and the role of each."""

import enum
import tomllib
from importlib import resources

from kernel_env.v1.plan_pb2 import Operator


class Role(enum.Enum):
    """See operators.toml."""

    MOVEMENT = "movement"
    SELECTION = "selection"
    DRAW = "draw"
    RANDOM = "random"
    LIBRARY = "library"
    LAYER = "layer"
    ARITHMETIC = "arithmetic"


_TABLE = tomllib.loads(resources.files(__package__).joinpath("operators.toml").read_text())
ROLES = {name: Role(role) for role, names in _TABLE.items() for name in names.split()}
# In training mode these write their running statistics, though their schemas don't say so.
NORMS_WITH_STATISTICS = {
    "batch_norm": "training",
    "native_batch_norm": "training",
    "instance_norm": "use_input_stats",
}
# Their results jump when an operand crosses a boundary, so rounding can rightly send one either way.
ROUNDINGS = {
    *("round", "special_round", "floor", "ceil", "trunc", "fix", "sign", "hardshrink", "threshold", "histc"),
    *("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"),
}
COMPARISONS = {"gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal"}
CASTS = {"to", "_to_copy", "type_as"}
# Their last result is indices, and among equal values any is right.
ORDERINGS = {"sort", "argsort", "topk", "argmax", "argmin", "max", "min", "kthvalue", "median", "nanmedian"}


def base_name(operator: Operator) -> str:
    """The name without the underscore that marks an in-place form."""
    return operator.name if operator.name.endswith("__") else operator.name.removesuffix("_")


def role_of(operator: Operator) -> Role | None:
    """None for an operator that is not allowed."""
    return ROLES.get(base_name(operator))


def multiplies_matrices(operator: Operator) -> bool:
    return role_of(operator) in (Role.LIBRARY, Role.LAYER)


def takes_only_a_shape(operator: Operator) -> bool:
    """Of its first operand, as `zeros_like` does."""
    return base_name(operator).endswith("_like") or operator.name.startswith("new_")


def is_random(operator: Operator) -> bool:
    return role_of(operator) in (Role.DRAW, Role.RANDOM)
