"""Decides all that a definition's task holds: how each input is made, and which workloads are judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from env_service.kernel_tasks.published.captured import MAX_VALUES, read_values
from env_service.kernel_tasks.published.index_draws import IndexDraws
from env_service.kernel_tasks.published.schema import Definition, Workload
from env_service.kernel_tasks.published.sizes import Sizes
from env_service.kernel_tasks.published.value_draws import usual_scalar, value_draw
from kernel_env.verdicts import MAX_WORKLOADS

# Each workload costs a whole judgement, so a task has a few that span the published range.
SHOWN_WORKLOADS = 5
_MADE_UP_WORKLOADS = 4
_TIMEABLE_BYTES = 16 << 20
# The global that holds a workload's tensors from its safetensors file.
CAPTURED = "CAPTURED"

Globals = dict[str, object]


@dataclass(frozen=True)
class Workloads:
    """Each is the globals that it sets."""

    shown: list[Globals]
    hidden: list[Globals]
    interpreter_sizes: Globals
    # Says where they come from.
    note: str


class Draft:
    """Raises ValueError, with the cause, if valid inputs can't be made."""

    def __init__(self, definition: Definition, published: Sequence[Workload], folder: Path) -> None:
        self.definition = definition
        self._published = published
        self._folder = folder
        inputs = definition.inputs
        self.custom = self._custom_inputs()
        self.scalars = [name for name in inputs if inputs[name].shape is None and name not in self.custom]
        tensors = [name for name in inputs if name not in self.scalars and name not in self.custom]
        index_draws = IndexDraws(definition)
        integers = [name for name in tensors if not inputs[name].is_float and inputs[name].dtype != "bool"]
        self._indices = {name: draw for name in integers if (draw := index_draws.of(name))}
        # Python for each tensor that can be drawn, in the order in which it must run.
        self.draws: dict[str, str] = {}
        for name in sorted(
            tensors, key=lambda name: name in self._indices and self._indices[name].comes_last
        ):
            is_random = bool(published) and all(each.source_of(name).type == "random" for each in published)
            if name in self._indices:
                self.draws[name] = f"{self._indices[name].code}.to(torch.{inputs[name].dtype})"
            elif code := value_draw(definition, name, published_as_random=is_random):
                self.draws[name] = code
        self._only_captured = [name for name in tensors if name not in self.draws]
        needs = [need for draw in self._indices.values() for need in draw.needs]
        wide = [name for name in self._indices if inputs[name].dtype != "int8"]
        self._sizes = Sizes(definition, index_draws, needs, wide)

    def workloads(self, *, every: bool) -> Workloads:
        """A spread of the published workloads, or with `every`, all that can run."""
        usable, refusal = self._usable()
        chosen = [
            self._globals(each) for each in (_spread(usable, MAX_WORKLOADS) if every else self._few(usable))
        ]
        note = f"{len(chosen)} of the {len(self._published)} published workloads."
        # Other code may tie the axes together in ways that only the published sizes respect.
        keeps_sizes = bool(self._only_captured or (self.custom and self._published))
        lacking = not self._published or (not every and len(chosen) < min(3, self._distinct()))
        if lacking and not keeps_sizes:
            # The larger sizes are the ones worth timing.
            larger = self._sizes.made_up()[-2 * _MADE_UP_WORKLOADS :]
            chosen += [
                self._globals(self._at(sizes, usable)) for sizes in _spread(larger, _MADE_UP_WORKLOADS)
            ]
            note = f"{note[:-1]}, then made-up sizes." if usable else "These sizes are made up."
        if not chosen:
            raise ValueError(refusal or self._sizes.why_none_made_up())
        if keeps_sizes:
            interpreted = [self._globals(each) for each in usable[:2]]
        else:
            interpreted = [
                dict(each) for each in self._sizes.for_interpreter(keeps_constants=bool(self.custom))
            ]
        if any(CAPTURED in each for each in (*chosen, *interpreted)):
            for each in (*chosen, *interpreted):
                each.setdefault(CAPTURED, None)
        hides = not every and len(chosen) > (SHOWN_WORKLOADS if self._published else _MADE_UP_WORKLOADS - 1)
        hidden = [chosen.pop(len(chosen) // 2)] if hides else []
        # A second size for the interpreter, so that hard-coded sizes fail there too.
        if interpreted[1:] and (hidden or chosen[1:]):
            (hidden or chosen)[-1]["INTERPRETER_SIZES"] = interpreted[1]
        return Workloads(chosen, hidden, interpreted[0] if interpreted else {}, note)

    def _custom_inputs(self) -> list[str]:
        inputs, has_maker = self.definition.inputs, bool(self.definition.custom_inputs_entrypoint)
        if has_maker and not self._published:
            return list(inputs)
        custom = [name for name in inputs if any(w.source_of(name).type == "custom" for w in self._published)]
        if custom and not has_maker:
            raise ValueError(f"{custom[0]} is a custom input, but there is no custom_inputs_entrypoint")
        return custom

    def _usable(self) -> tuple[list[Workload], str | None]:
        """The distinct workloads that can run, smallest first, and why the first of the others can't."""
        valid: dict[str, Workload] = {}
        refusal = None
        for workload in self._published:
            why = self._sizes.why_invalid(self._axes(workload)) or self._why_not_captured(workload)
            refusal = refusal or why
            if not why:
                # One scale is often published twice, rounded to float32 and not.
                values = [f"{workload.source_of(name).value or 0:.6g}" for name in self.scalars]
                valid.setdefault(str((self._axes(workload), values)), workload)
        if not self._published and self._only_captured:
            refusal = self._why_not_captured(Workload(axes={}))
        ordered = sorted(valid.values(), key=lambda workload: self._sizes.weight(self._axes(workload)))
        # The cost is only an estimate, so the evaluator gets to try the smallest in any case.
        return [each for each in ordered if self._sizes.can_be_recorded(self._axes(each))] or ordered[
            :1
        ], refusal

    def _few(self, usable: list[Workload]) -> list[Workload]:
        """Most published workloads are too small to time, and a task of mostly those is never drawn."""
        small = [each for each in usable if self._sizes.weight(self._axes(each)) < _TIMEABLE_BYTES]
        large = usable[len(small) :]
        if len(usable) <= SHOWN_WORKLOADS + 1 or len(small) <= 2 or len(large) <= 2:
            return _spread(usable, SHOWN_WORKLOADS + 1)
        return _spread(small, 2) + _spread(large, SHOWN_WORKLOADS - 1)

    def _distinct(self) -> int:
        return len({str(self._axes(workload)) for workload in self._published})

    def _axes(self, workload: Workload) -> dict[str, int]:
        return {axis: workload.axes[axis] for axis in self.definition.variables if axis in workload.axes}

    def _at(self, sizes: dict[str, int], usable: Sequence[Workload]) -> Workload:
        """A workload of these sizes, with published scalars if there are any."""
        models = [*usable, *self._published][:1]
        return Workload(
            axes=sizes, inputs={name: each.source_of(name) for each in models for name in self.scalars}
        )

    def _why_not_captured(self, workload: Workload) -> str | None:
        for name in self._only_captured:
            if self.definition.inputs[name].is_float:
                return f"its input {name} is float4, which only a custom_inputs_entrypoint can make"
            if self._captured(workload, name) is None:
                return (
                    f"valid values of its integer input {name} can't be guessed: give it a safetensors file "
                    f"(not a Git LFS pointer) of at most {MAX_VALUES} values, or a custom_inputs_entrypoint"
                )
        return None

    def _captured(self, workload: Workload, name: str) -> list[int] | None:
        source, tensor = workload.source_of(name), self.definition.inputs[name]
        if source.type != "safetensors":
            return None
        shape = tensor.sized(self.definition.all_sizes(self._axes(workload)))
        return read_values(source, tensor.dtype, shape, self._folder)

    def _globals(self, workload: Workload) -> Globals:
        found: Globals = dict(self._axes(workload))
        sizes = self.definition.all_sizes(self._axes(workload))
        for name in self.scalars:
            value = workload.source_of(name).value
            found[name] = usual_scalar(self.definition, name, sizes) if value is None else value
            if found[name] is None:
                raise ValueError(f"no workload gives a value for its scalar input {name}")
        # Lengths must agree with each other, so they are all captured or all drawn.
        lengths = {
            name: self._captured(workload, name) for name, draw in self._indices.items() if draw.is_lengths
        }
        captured = {name: self._captured(workload, name) for name in self._only_captured}
        captured |= lengths if all(lengths.values()) else {}
        return found | {CAPTURED: captured} if captured else found


def _spread[T](ordered: Sequence[T], count: int) -> list[T]:
    """That many, evenly spaced, the two ends among them."""
    if len(ordered) <= count:
        return list(ordered)
    return [ordered[round(index * (len(ordered) - 1) / (count - 1))] for index in range(count)]
