"""The elementwise operators in Triton, and the loads that feed them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from env_service.kernel_tasks.generator.draft import Step

# exp(x) overflows for large x, and exp(-|x|) never does.
_SOFTPLUS = "tl.maximum(x, 0.0) + tl.log(1.0 + tl.exp(-tl.abs(x)))"

# Statements that update x, with {c} for the constant and {y} for the other input or the parameter.
# None calls libdevice, which the interpreter lacks.
_FORMULAS = {
    "ReLU": "x = tl.maximum(x, 0.0)",
    "LeakyReLU": "x = tl.where(x > 0, x, {c} * x)",
    "GELU": "x = 0.5 * x * (1.0 + tl.erf(x * 0.70710678))",
    "SiLU": "x = x * tl.sigmoid(x)",
    "QuickGELU": "x = x * tl.sigmoid(1.702 * x)",
    "Mish": f"softplus = {_SOFTPLUS}\nx = x * (2.0 * tl.sigmoid(2.0 * softplus) - 1.0)",
    "ELU": "x = tl.where(x > 0, x, {c} * (tl.exp(x) - 1.0))",
    "Softplus": f"x = {_SOFTPLUS}",
    "Hardswish": "x = x * tl.minimum(tl.maximum(x + 3.0, 0.0), 6.0) / 6.0",
    "Sigmoid": "x = tl.sigmoid(x)",
    "Tanh": "x = 2.0 * tl.sigmoid(2.0 * x) - 1.0",
    "Softsign": "x = x / (1.0 + tl.abs(x))",
    "Clamp": "x = tl.minimum(tl.maximum(x, -{c}), {c})",
    "Abs": "x = tl.abs(x)",
    "Scale": "x = x * {c}",
    "Divide": "x = x / {c}",
    "Subtract": "x = x - {c}",
    "Add": "x = x + {y}",
    "Multiply": "x = x * {y}",
    "SigmoidGate": "x = x * tl.sigmoid({y})",
    "SiLUGate": "x = x * {y} * tl.sigmoid({y})",
    "BiasAdd": "x = x + {y}",
    "ChannelScale": "x = x * {y}",
    "SquaredReLU": "x = tl.maximum(x, 0.0)\nx = x * x",
    "CELU": "x = tl.where(x > 0, x, {c} * (tl.exp(x / {c}) - 1.0))",
    "LogSigmoid": "x = tl.minimum(x, 0.0) - tl.log(1.0 + tl.exp(-tl.abs(x)))",
    "Softshrink": "x = x - tl.minimum(tl.maximum(x, -{c}), {c})",
    "Erf": "x = tl.erf(x)",
    "Log1pAbs": "x = tl.log(1.0 + tl.abs(x))",
    "InverseRoot": "x = x * tl.rsqrt(1.0 + x * x)",
    "Sin": "x = tl.sin(x)",
    "Cos": "x = tl.cos(x)",
    "Maximum": "x = tl.maximum(x, {y})",
    "Minimum": "x = tl.minimum(x, {y})",
    "Lerp": "x = x + 0.25 * ({y} - x)",
    "LogAddExp": "x = tl.maximum(x, {y}) + tl.log(1.0 + tl.exp(-tl.abs(x - {y})))",
    "Hypot": "x = tl.sqrt(x * x + {y} * {y})",
    "SquaredError": "x = (x - {y}) * (x - {y})",
    "LearnedFloor": "x = tl.maximum(x, {y})",
}


@dataclass(frozen=True)
class Argument:
    """Something beside x and its sizes that `forward` hands to a kernel."""

    name: str
    # Python, as `forward` would say it.
    value: str
    # A tensor with a value for each element of x, one with a value for each channel, or any other tensor;
    # a number for the kernel, or one that only its setup reads.
    kind: Literal["elements", "channels", "tensor", "number", "setup"]

    @property
    def is_tensor(self) -> bool:
        return self.kind not in ("number", "setup")


@dataclass(frozen=True)
class Elementwise:
    """Statements that turn a block of x into a new x, wherever in a kernel they stand."""

    # For the kernel's name. Empty for a part of another operator, such as a norm's scale and shift.
    name: str
    statements: str
    arguments: tuple[Argument, ...] = ()


@dataclass(frozen=True)
class Channel:
    """How a kernel finds the channel of each element in its block."""

    index: str
    # Empty if the whole block has one channel.
    mask: str = "mask"
    # The sizes that `index` needs, as Python by name.
    sizes: dict[str, str] = field(default_factory=dict)


def channel_by_offset(tensor: str, channels_last: bool) -> Channel:
    """Works in any kernel whose `offsets` point into a tensor of this one's shape."""
    if channels_last:
        return Channel("offsets % channels", sizes={"channels": f"{tensor}.shape[-1]"})
    sizes = {"channels": f"{tensor}.shape[1]", "pixels": f"{tensor}.shape[2:].numel()"}
    return Channel("offsets // pixels % channels", sizes=sizes)


def from_step(step: Step) -> Elementwise | None:
    """None for a step that is no elementwise operator."""
    if step.name == "ResidualAdd":
        return Elementwise("residual", "x = x + residual", (Argument("residual", "residual", "elements"),))
    if step.name not in _FORMULAS:
        return None
    arguments = [Argument(name, name, "elements") for name, _ in step.inputs]
    if step.attribute:
        arguments.append(Argument(step.attribute.removeprefix("self."), step.attribute, "channels"))
    statements = _FORMULAS[step.name].format(c=step.constant, y=arguments[0].name if arguments else "")
    return Elementwise(step.name, statements, tuple(arguments))


def load(name: str, offsets: str = "offsets", mask: str = "mask") -> str:
    """Kernels compute in float32, whatever the task's precision."""
    guard = f", mask={mask}, other=0.0" if mask else ""
    return f"{name} = tl.load({name}_ptr + {offsets}{guard}).to(tl.float32)"


def apply(operators: Sequence[Elementwise], channel: Channel) -> list[str]:
    """The operators' statements, each after the loads that it needs."""
    lines = [f"channel = {channel.index}"] if _by_channel(operators) else []
    for operator in operators:
        for argument in operator.arguments:
            if argument.kind == "elements":
                lines.append(load(argument.name))
            elif argument.kind == "channels":
                lines.append(load(argument.name, "channel", channel.mask))
        lines.append(operator.statements)
    return lines


def sizes_for(operators: Sequence[Elementwise], channel: Channel) -> dict[str, str]:
    """The sizes that the statements from `apply` need."""
    return channel.sizes if _by_channel(operators) else {}


def _by_channel(operators: Sequence[Elementwise]) -> bool:
    return any(argument.kind == "channels" for operator in operators for argument in operator.arguments)
