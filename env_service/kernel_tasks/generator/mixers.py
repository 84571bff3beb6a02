"""Matmuls, convolutions and attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from env_service.kernel_tasks.generator.draft import Dim, Draft, Size, Step, elements
from env_service.kernel_tasks.generator.shapes import draw_size, draw_width
from env_service.kernel_tasks.generator.values import NORMAL, Values, rms, shuffled

# How torch's default weights scale a layer's input.
_LAYER_GAIN = 1 / math.sqrt(3)
_MAX_HEAD_SIZE = 160


def linear(draft: Draft, rng: Random, *, back: bool = False) -> Draft | None:
    """With `back`, the result has the shape of the task's first input."""
    if not draft.channels_last:
        return None
    out, sizes = _out_width(draft, "hidden", back, rng)
    gated, has_bias = not back and rng.random() < 0.15, rng.random() < 0.7
    layer, fan_in = draft.fresh("linear"), draft.channels.size
    step = Step(
        "LinearGLU" if gated else "Linear",
        f"x = F.glu(self.{layer}(x), dim=-1)" if gated else f"x = self.{layer}(x)",
        f"self.{layer} = nn.Linear({draft.channels.text}, {'2 * ' * gated}{out.text}{_bias(has_bias)})",
        sizes=sizes,
        flops=2 * elements(draft.shape) * out.size * (1 + gated),
        slowdown=_matmul_slowdown(draft.channels, out),
        novel=gated,
    )
    gain = _LAYER_GAIN * (0.52 if gated else 1)
    values = draft.values.mixed(gain, has_bias * gain / math.sqrt(fan_in), rng)
    return _after(draft, step, values, (*draft.shape[:-1], out))


def batched_matmul(draft: Draft, rng: Random) -> Draft | None:
    if not draft.channels_last or len(draft.shape) != 2:
        return None
    out, sizes = _out_width(draft, "columns", False, rng)
    matrix = draft.fresh("matrix")
    step = Step(
        "BatchedMatmul",
        f"x = torch.bmm(x, {matrix}) * x.shape[-1] ** -0.5",
        inputs=((matrix, (draft.channels, out)),),
        sizes=sizes,
        flops=2 * elements(draft.shape) * out.size,
        slowdown=1 + _matmul_slowdown(draft.channels, out),
    )
    values = replace(draft.values.mixed(1, 0, rng), signal=1)
    return _after(draft, step, values, (draft.shape[0], out))


def attention(draft: Draft, rng: Random) -> Draft | None:
    """x is the queries. Keys projected from x by default weights would all get nearly the same score."""
    if not draft.channels_last or len(draft.shape) != 2 or draft.channels.size > _MAX_HEAD_SIZE:
        return None
    score_spread = rms(draft.values.sample)
    if not 0.4 < score_spread < 1.5:
        return None
    context = Size(draft.fresh("context"), draw_size(rng, 64, 512), rng.choice((19, 41, 71)))
    keys, contents = draft.fresh("keys"), draft.fresh("values")
    scores = draft.shape[0].size * context.on_gpu
    step = Step(
        "Attention",
        f"scores = x @ {keys}.transpose(1, 2) * x.shape[-1] ** -0.5\n"
        f"x = torch.softmax(scores, dim=-1) @ {contents}",
        inputs=tuple((name, (context.dim, draft.channels)) for name in (keys, contents)),
        sizes=(context,),
        scratch=((draft.shape[0], context.dim),),
        passes=2 + 6 * scores / elements(draft.shape),
        slowdown=_matmul_slowdown(draft.channels, context.dim),
    )
    scale = math.sqrt(math.exp(score_spread**2) / context.on_gpu)
    return _after(draft, step, Values([scale * x for x in shuffled(NORMAL, rng)]), draft.shape)


def convolution(draft: Draft, rng: Random, *, back: bool = False) -> Draft | None:
    """With `back`, the result has the first input's channels."""
    axes = len(draft.space)
    if not axes:
        return None
    out, sizes = _out_width(draft, "filters", back, rng)
    kernel = rng.choice({1: (1, 3, 5, 7), 2: (1, 3, 3, 3, 5), 3: (1, 3, 3)}[axes])
    kind = "" if back or kernel == 1 else rng.choice(("", "", "", "Strided", "Dilated", "Depthwise"))
    options, space, fan_in = f", padding={kernel // 2}" * (kernel > 1), draft.space, draft.channels.size
    if kind == "Strided":
        if not can_shrink(draft):
            return None
        options, space = f", stride=2{options}", halved(space)
    elif kind == "Dilated":
        options = f", padding={kernel - 1}, dilation=2"
    elif kind == "Depthwise":
        options, out, sizes, fan_in = f"{options}, groups={draft.channels.text}", draft.channels, (), 1
    fan_in *= kernel**axes
    layer, has_bias = draft.fresh("conv"), rng.random() < 0.7
    arguments = f"{draft.channels.text}, {out.text}, {kernel}{options}{_bias(has_bias)}"
    step = Step(
        f"{'Pointwise' if kernel == 1 else kind}Conv{axes}d",
        f"x = self.{layer}(x)",
        f"self.{layer} = nn.Conv{axes}d({arguments})",
        sizes=sizes,
        flops=2 * fan_in * out.size * elements(space),
        slowdown=max(8, kernel**axes * 0.7) if kind == "Depthwise" else 7,
    )
    values = draft.values.mixed(_LAYER_GAIN, has_bias * _LAYER_GAIN / math.sqrt(fan_in), rng)
    return _after(draft, step, values, (out, *space))


def transposed_convolution(draft: Draft, rng: Random) -> Draft | None:
    """Doubles each side."""
    axes = len(draft.space)
    if axes not in (1, 2) or draft.space != draft.input_shape[1:]:
        return None
    out, sizes = _out_width(draft, "filters", False, rng)
    layer, kernel = draft.fresh("conv"), rng.choice((2, 4))
    arguments = f"{draft.channels.text}, {out.text}, {kernel}, stride=2{', padding=1' * (kernel == 4)}"
    step = Step(
        f"ConvTranspose{axes}d",
        f"x = self.{layer}(x)",
        f"self.{layer} = nn.ConvTranspose{axes}d({arguments})",
        sizes=sizes,
        flops=2 * elements(draft.shape) * out.size * kernel**axes,
        slowdown=8,
    )
    weight = _LAYER_GAIN / math.sqrt(out.size * kernel**axes)
    values = draft.values.mixed(weight * math.sqrt(draft.channels.size * (kernel / 2) ** axes), weight, rng)
    return _after(draft, step, values, (out, *(dim.doubled() for dim in draft.space)))


def residual_layer(draft: Draft, rng: Random) -> Draft | None:
    """A layer back to the first input's shape, to which that input is then added."""
    layer = linear(draft, rng, back=True) or convolution(draft, rng, back=True)
    if layer is None or layer.shape != layer.input_shape or rms(layer.values.sample) < 0.15:
        return None
    added = shuffled(NORMAL, rng)
    values = layer.values.through(lambda xs: [x + y for x, y in zip(xs, added, strict=True)])
    return layer.then(Step("ResidualAdd", "x = x + residual", passes=3), values)


def can_shrink(draft: Draft) -> bool:
    """Once only, or the interpreter's sizes would leave too few values to normalise."""
    return bool(draft.space) and "//" not in draft.space[0].text


def halved(space: Sequence[Dim]) -> tuple[Dim, ...]:
    return tuple(dim.halved() for dim in space)


def _after(draft: Draft, step: Step, values: Values, shape: Sequence[Dim]) -> Draft:
    return replace(draft.then(step, values, shape), just_mixed=True, normalised=False, blunt_maximum=False)


def _out_width(draft: Draft, name: str, back: bool, rng: Random) -> tuple[Dim, tuple[Size, ...]]:
    if back:
        return draft.input_shape[-1 if draft.channels_last else 0], ()
    size = draw_width(draft, name, rng)
    return size.dim, (size,)


def _bias(present: bool) -> str:
    return "" if present else ", bias=False"


def _matmul_slowdown(*widths: Dim) -> float:
    """cuBLAS's fast kernels need rows that start at multiples of 16 bytes."""
    return 6 if any(width.size % 4 for width in widths) else 2


MIXERS = (linear, linear, linear, batched_matmul, *[convolution] * 5, transposed_convolution)
