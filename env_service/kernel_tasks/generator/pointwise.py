"""Elementwise operators. All are continuous, so rounding before them can't flip a result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from env_service.kernel_tasks.generator.draft import Draft, Step
from env_service.kernel_tasks.generator.values import NORMAL, rms, shuffled, spread


def _sigmoid(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


def _softplus(x: float) -> float:
    return max(x, 0) + math.log1p(math.exp(-abs(x)))


def _clamp(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def _gelu(x: float) -> float:
    return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))


@dataclass(frozen=True)
class Unary:
    name: str
    # Python in x, and {c} for the constant.
    text: str
    model: Callable[[float, float], float]
    constants: tuple[float, ...] = (0,)
    passes: float = 2
    novel: bool = False
    blunt_maximum: bool = False
    # It magnifies the rounding error of large values, so it comes first or not at all.
    periodic: bool = False

    def __call__(self, draft: Draft, rng: Random) -> Draft | None:
        if self.periodic and draft.steps:
            return None
        constant = rng.choice(self.constants)
        step = Step(
            self.name,
            f"x = {self.text.format(c=constant)}",
            constant=constant,
            passes=self.passes,
            novel=self.novel,
            blunt_maximum=self.blunt_maximum,
        )
        values = draft.values.through(lambda xs: [self.model(x, constant) for x in xs], elementwise=True)
        return draft.then(step, values)


@dataclass(frozen=True)
class Binary:
    """Combines x with a second input of the same shape."""

    name: str
    # Python in x, and {y} for the second input.
    text: str
    model: Callable[[float, float], float]
    operand: str = "other"
    passes: float = 3
    novel: bool = False
    blunt_maximum: bool = False

    def __call__(self, draft: Draft, rng: Random) -> Draft | None:
        operand, ys = draft.fresh(self.operand), shuffled(NORMAL, rng)
        forward = f"x = {self.text.format(y=operand)}"
        step = Step(
            self.name,
            forward,
            inputs=((operand, draft.shape),),
            passes=self.passes,
            novel=self.novel,
            blunt_maximum=self.blunt_maximum,
        )
        values = draft.values.through(lambda xs: list(map(self.model, xs, ys)), elementwise=True)
        return draft.then(step, values)


@dataclass(frozen=True)
class Learned:
    """Combines x with a parameter that has a value for each channel."""

    name: str
    # Python in x, and {w} for the parameter.
    text: str
    model: Callable[[float, float], float]
    parameter: str
    novel: bool = False
    blunt_maximum: bool = False

    def __call__(self, draft: Draft, rng: Random) -> Draft | None:
        parameter, ws = draft.fresh(self.parameter), shuffled(NORMAL, rng)
        shape = ", ".join([draft.channels.text, *["1"] * len(draft.space)])
        step = Step(
            self.name,
            f"x = {self.text.format(w=f'self.{parameter}')}",
            f"self.{parameter} = nn.Parameter(torch.randn({shape}))",
            slowdown=2,
            novel=self.novel,
            blunt_maximum=self.blunt_maximum,
        )
        values = draft.values.through(lambda xs: list(map(self.model, xs, ws)), elementwise=True)
        # What is left when x is shuffled under the same weights is the weights' doing.
        moved = list(map(self.model, shuffled(draft.values.sample, rng), ws))
        share = rms([a - b for a, b in zip(values.sample, moved, strict=True)]) / math.sqrt(2)
        return draft.then(step, replace(values, signal=values.signal * min(1, share / spread(values.sample))))


POINTWISE = (
    Unary("ReLU", "torch.relu(x)", lambda x, c: max(x, 0)),
    Unary("LeakyReLU", "F.leaky_relu(x, {c})", lambda x, c: max(x, c * x), (0.1, 0.2, 0.3)),
    Unary("GELU", "F.gelu(x)", lambda x, c: _gelu(x)),
    Unary("SiLU", "F.silu(x)", lambda x, c: x * _sigmoid(x)),
    Unary("QuickGELU", "x * torch.sigmoid(1.702 * x)", lambda x, c: x * _sigmoid(1.702 * x), passes=7),
    Unary("Mish", "F.mish(x)", lambda x, c: x * math.tanh(_softplus(x))),
    Unary("ELU", "F.elu(x, {c})", lambda x, c: x if x > 0 else c * math.expm1(x), (0.5, 1.0)),
    Unary("Softplus", "F.softplus(x)", lambda x, c: _softplus(x)),
    Unary("Hardswish", "F.hardswish(x)", lambda x, c: x * _clamp(x / 6 + 0.5, 0, 1)),
    Unary("Sigmoid", "torch.sigmoid(x)", lambda x, c: _sigmoid(x), blunt_maximum=True),
    Unary("Tanh", "torch.tanh(x)", lambda x, c: math.tanh(x), blunt_maximum=True),
    Unary("Softsign", "F.softsign(x)", lambda x, c: x / (1 + abs(x)), passes=7, blunt_maximum=True),
    Unary(
        "Clamp",
        "torch.clamp(x, -{c}, {c})",
        lambda x, c: _clamp(x, -c, c),
        (0.5, 1.0, 1.5),
        blunt_maximum=True,
    ),
    Unary("Abs", "torch.abs(x)", lambda x, c: abs(x)),
    Unary("Scale", "x * {c}", lambda x, c: x * c, (0.5, 1.5, 2.0, 3.0)),
    Unary("Divide", "x / {c}", lambda x, c: x / c, (0.4, 0.7, 2.0)),
    Unary("Subtract", "x - {c}", lambda x, c: x - c, (0.25, 0.5, 1.0)),
    Binary("Add", "x + {y}", lambda x, y: x + y),
    Binary("Multiply", "x * {y}", lambda x, y: x * y),
    Binary("SigmoidGate", "x * torch.sigmoid({y})", lambda x, y: x * _sigmoid(y), "gate", passes=5),
    Binary("SiLUGate", "x * F.silu({y})", lambda x, y: x * y * _sigmoid(y), "gate", passes=5),
    Learned("BiasAdd", "x + {w}", lambda x, w: x + w, "bias"),
    Learned("ChannelScale", "x * {w}", lambda x, w: x * w, "scale"),
)

NOVEL_POINTWISE = tuple(
    replace(operator, novel=True)
    for operator in (
        Unary("SquaredReLU", "torch.square(torch.relu(x))", lambda x, c: max(x, 0) ** 2, passes=4),
        Unary("CELU", "F.celu(x, {c})", lambda x, c: x if x > 0 else c * math.expm1(x / c), (0.3, 0.5, 2.0)),
        Unary("LogSigmoid", "F.logsigmoid(x)", lambda x, c: -_softplus(-x), blunt_maximum=True),
        Unary("Softshrink", "F.softshrink(x, {c})", lambda x, c: x - _clamp(x, -c, c), (0.1, 0.25, 0.5)),
        Unary("Erf", "torch.erf(x)", lambda x, c: math.erf(x), blunt_maximum=True),
        Unary("Log1pAbs", "torch.log1p(torch.abs(x))", lambda x, c: math.log1p(abs(x)), passes=4),
        Unary(
            "InverseRoot",
            "x * torch.rsqrt(1 + x * x)",
            lambda x, c: x / math.hypot(1, x),
            passes=9,
            blunt_maximum=True,
        ),
        Unary("Sin", "torch.sin(x)", lambda x, c: math.sin(x), blunt_maximum=True, periodic=True),
        Unary("Cos", "torch.cos(x)", lambda x, c: math.cos(x), blunt_maximum=True, periodic=True),
        Binary("Maximum", "torch.maximum(x, {y})", max, blunt_maximum=True),
        Binary("Minimum", "torch.minimum(x, {y})", min),
        Binary("Lerp", "torch.lerp(x, {y}, 0.25)", lambda x, y: 0.75 * x + 0.25 * y),
        Binary("LogAddExp", "torch.logaddexp(x, {y})", lambda x, y: y + _softplus(x - y), blunt_maximum=True),
        Binary("Hypot", "torch.hypot(x, {y})", math.hypot),
        Binary("SquaredError", "torch.square(x - {y})", lambda x, y: (x - y) ** 2, "target", passes=5),
        Learned("LearnedFloor", "torch.maximum(x, {w})", max, "floor", blunt_maximum=True),
    )
)
