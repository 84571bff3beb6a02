"""Operators that look along an axis: norms and pools within a task, and reductions and scans at its end."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from env_service.kernel_tasks.generator.draft import Dim, Draft, Operator, Size, Step, elements
from env_service.kernel_tasks.generator.mixers import can_shrink, halved
from env_service.kernel_tasks.generator.shapes import SMALL_GROUPS
from env_service.kernel_tasks.generator.values import SIZE, Sample, mean, rms, spread


def _standardised(sample: Sample) -> Sample:
    centre, scale = mean(sample), spread(sample) + 1e-6
    return [(x - centre) / scale for x in sample]


def _unit_rms(sample: Sample) -> Sample:
    scale = rms(sample) + 1e-6
    return [x / scale for x in sample]


def norm(draft: Draft, rng: Random) -> Draft | None:
    if draft.normalised:
        return None
    channels, axes = draft.channels, len(draft.space)
    layer, sizes = draft.fresh("norm"), list[Size]()
    # PyTorch gives each row, or each channel, a block of threads: narrow ones leave the GPU idle.
    choices = {"LayerNorm": channels.text, "RMSNorm": f"{channels.text}, eps=1e-6"} if not axes else {}
    slowdown = max(3, (200 if axes else 1000) / channels.size)
    groups = [count for count in (3, 4, 5, 8, 16) if channels.size % count == 0]
    if axes and groups:
        choices["GroupNorm"] = f"{draft.fresh('groups')}, {channels.text}"
    # After an activation one channel may be nearly constant, and dividing by its spread is unstable.
    if (draft.just_mixed or not draft.steps) and axes:
        choices[f"BatchNorm{axes}d"] = f"{channels.text}, track_running_stats=False"
        choices[f"InstanceNorm{axes}d"] = f"{channels.text}, affine=True"
    if not choices:
        return None
    name = rng.choice(list(choices))
    if name == "GroupNorm":
        sizes.append(Size(draft.fresh("groups"), rng.choice(groups), SMALL_GROUPS))
    init = f"self.{layer} = nn.{name}({choices[name]})"
    step = Step(name, f"x = self.{layer}(x)", init, sizes=tuple(sizes), slowdown=slowdown)
    values = draft.values.through(_unit_rms if name == "RMSNorm" else _standardised)
    return replace(draft.then(step, values), normalised=True)


def pool(draft: Draft, rng: Random) -> Draft | None:
    """Windows of 3 at stride 2."""
    if not can_shrink(draft):
        return None
    axes, kind = len(draft.space), rng.choice(("Max", "Avg"))
    combine: Callable[[Sample], float] = max if kind == "Max" else mean
    windows = [rng.choices(range(SIZE), k=3**axes) for _ in range(SIZE)]
    forward = f"x = F.{kind.lower()}_pool{axes}d(x, 3, stride=2, padding=1)"
    values = draft.values.through(lambda xs: [combine([xs[index] for index in window]) for window in windows])
    step = Step(f"{kind}Pool{axes}d", forward, slowdown=8)
    return draft.then(step, values, (draft.channels, *halved(draft.space)))


def _averages(terms: Sample, count: int) -> Sample:
    """What the means of `count` such terms look like."""
    centre, root = mean(terms), math.sqrt(count)
    return [centre + (term - centre) / root for term in terms]


def _variances(sample: Sample, count: int) -> Sample:
    centre = mean(sample)
    return _averages([(x - centre) ** 2 for x in sample], count)


def _exponentials(sample: Sample) -> Sample:
    """Scaled to a mean of 1."""
    peak = max(sample)
    terms = [math.exp(x - peak) for x in sample]
    centre = mean(terms)
    return [term / centre for term in terms]


def _log_sum_exps(sample: Sample, count: int) -> Sample:
    terms = _exponentials(sample)
    offset = max(sample) - math.log(max(terms)) + math.log(count)
    return [offset + math.log(average) for average in _averages(terms, count)]


def _log_softmaxes(sample: Sample, count: int) -> Sample:
    offset = mean(_log_sum_exps(sample, count))
    return [x - offset for x in sample]


def _maxima(sample: Sample, count: int) -> Sample:
    return sorted(sample)[-4:]


def _roots(sample: Sample) -> Sample:
    return [math.sqrt(x) for x in sample]


@dataclass(frozen=True)
class Ending:
    """Nothing follows it: its results are too small, large or alike for another operator."""

    name: str
    # Python in x, and {dim} for the axis.
    text: str
    # The results, given the sample and the axis's length.
    model: Callable[[Sample, int], Sample]
    # It adds up an axis, which a norm has made nearly the same everywhere.
    sums: bool = False
    takes_maximum: bool = False
    keeps_axis: bool = False
    slowdown: float = 3
    novel: bool = False

    def __call__(self, draft: Draft, rng: Random) -> Draft | None:
        # A sum straight after a matmul folds into the weights, and leaves no matmul to write.
        if (self.sums and (draft.normalised or draft.just_mixed)) or (
            self.takes_maximum and draft.blunt_maximum
        ):
            return None
        name, dim, axis = self._draw_axis(draft, rng)
        count = elements(axis)
        shape = draft.shape if self.keeps_axis else tuple(each for each in draft.shape if each not in axis)
        slowdown = self.slowdown * (2 if count < 256 else 1)
        step = Step(name, f"x = {self.text.format(dim=dim)}", axis=axis, slowdown=slowdown, novel=self.novel)
        return draft.then(step, draft.values.through(lambda xs: self.model(xs, count)), shape)

    def _draw_axis(self, draft: Draft, rng: Random) -> tuple[str, str, tuple[Dim, ...]]:
        if len(draft.shape) == 1 or rng.random() < 0.6:
            return self.name, str(draft.channel_axis), (draft.channels,)
        if draft.channels_last:
            return f"Sequence{self.name}", "1", draft.shape[:1]
        if self.keeps_axis or len(draft.space) == 1:
            return f"Spatial{self.name}", "-1", draft.space[-1:]
        return f"Spatial{self.name}", str(tuple(range(2, 2 + len(draft.space)))), draft.space


WITHIN: tuple[Operator, ...] = (norm, norm, pool)

ENDINGS = (
    Ending("Sum", "x.sum(dim={dim})", _averages, sums=True),
    Ending("Mean", "x.mean(dim={dim})", _averages, sums=True),
    Ending("Max", "x.amax(dim={dim})", _maxima, takes_maximum=True),
    Ending("LogSumExp", "torch.logsumexp(x, dim={dim})", _log_sum_exps, sums=True, slowdown=8),
    Ending(
        "L2Norm",
        "torch.linalg.vector_norm(x, dim={dim})",
        lambda xs, count: _roots(_averages([x * x for x in xs], count)),
        sums=True,
    ),
    Ending("Variance", "torch.var(x, dim={dim})", _variances, sums=True, slowdown=4, novel=True),
    Ending("Softmax", "torch.softmax(x, dim={dim})", lambda xs, _: _exponentials(xs), keeps_axis=True),
    Ending("LogSoftmax", "torch.log_softmax(x, dim={dim})", _log_softmaxes, keeps_axis=True),
    Ending("L2Normalize", "F.normalize(x, dim={dim})", lambda xs, _: _unit_rms(xs), keeps_axis=True),
    Ending("CumSum", "torch.cumsum(x, dim={dim})", _averages, sums=True, keeps_axis=True, slowdown=5),
)
