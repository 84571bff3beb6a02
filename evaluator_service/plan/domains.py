"""Finds the inputs and weights that a task needs positive, so that all the others can still change sign."""

from collections.abc import Iterable

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import base_name
from kernel_env.v1.plan_pb2 import Operator, Plan, PlanStep

# The places of the operands that must not be negative. A name also covers its form in torch.special.
_RESTRICTED = {
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "logit", "lgamma", "pow"), (0,)),
    **dict.fromkeys(("acos", "asin", "atanh", "acosh", "multinomial", "poisson"), (0,)),
    **dict.fromkeys(("arccos", "arcsin", "arctanh", "arccosh", "digamma", "mvlgamma", "erfinv"), (0,)),
    **dict.fromkeys(("entr", "gammaln", "multigammaln", "psi", "ndtri", "bessel_y0", "bessel_y1"), (0,)),
    **dict.fromkeys(("modified_bessel_k0", "modified_bessel_k1"), (0,)),
    **dict.fromkeys(("scaled_modified_bessel_k0", "scaled_modified_bessel_k1"), (0,)),
    **dict.fromkeys(("kl_div", "xlogy", "xlog1py", "polygamma"), (1,)),
    **dict.fromkeys(("binary_cross_entropy", "igamma", "igammac", "gammainc", "gammaincc", "zeta"), (0, 1)),
}
_NEVER_NEGATIVE = {"abs", "square", "exp", "exp2", "sigmoid", "softmax", "softplus", "relu", "var", "std"}
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}


def must_stay_positive(task: Plan) -> set[int]:
    """The buffers from which a negative value could reach a root, a logarithm or the like."""
    found = _reaching(task.steady.steps, set())
    pairs = zip(task.steady.inputs, task.draw.outputs, strict=True)
    found |= {made.buffer for given, made in pairs if given.buffer in found}
    return _reaching([*task.init, *task.draw.steps], found)


def _reaching(steps: Iterable[PlanStep], found: set[int]) -> set[int]:
    for op in reversed(list(flow.operators_in(steps))):
        if not _is_never_negative(op) and not found.isdisjoint([*op.created, *op.changed]):
            found.update(view.buffer for view in flow.operands(op))
        name = base_name(op).removeprefix("special_")
        places = () if _whole_exponent(op) is not None else _RESTRICTED.get(name, ())
        found.update(view.buffer for place in places for view in flow.tensors_in(op.args[place : place + 1]))
    return found


def _whole_exponent(op: Operator) -> float | None:
    if base_name(op) != "pow" or len(op.args) < 2 or op.args[1].HasField("tensor"):
        return None
    exponent = float(op.args[1].real or op.args[1].integer)
    return exponent if exponent.is_integer() else None


def _is_never_negative(op: Operator) -> bool:
    name, exponent = base_name(op), _whole_exponent(op)
    is_square = name == "mul" and len(op.args) > 1 and op.args[0] == op.args[1]
    return name in _NEVER_NEGATIVE | _NORMS or is_square or (exponent is not None and exponent % 2 == 0)
