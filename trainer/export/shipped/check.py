"""Builds the kernel for a module's present weights, and checks it against the original."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .compare import copied, difference, tensors_in
from .judgement import PLAIN_VALUES, Judgement, Workload
from .state import other_setting
from .training import Call, change_parameters, tie, with_judged_gradients
from .weights import is_alike, named_tensors, point_at, watched, with_weights

# A kernel with the module's weights, and the name of the module's tensor that went into each of its own.
_Reading = tuple[torch.nn.Module, dict[str, str]]


class NotJudged(Exception):
    """The module is in a state that the kernel was never judged in."""


class Mismatch(Exception):
    """The kernel does not give the original's results."""


@dataclass(frozen=True)
class Check:
    """The check of one module, at one call. Run it under `judged_conditions`."""

    workload: Workload
    module: torch.nn.Module
    init_arguments: Sequence[Any]
    inputs: Sequence[Any]
    device: torch.device

    @property
    def judgement(self) -> Judgement:
        return self.workload.judgement

    def passed_kernel(self, with_gradients: bool) -> Callable[..., Any]:
        """What to call in place of the original. The module and the inputs are left as they were."""
        weights = named_tensors(self.module)
        if any(tensor.is_inference() for tensor in weights.values()):
            raise NotJudged(
                "the weights were made in inference mode, where torch does not count writes to them: "
                "build and move the module outside it"
            )
        judged, sources = watched(lambda: self._build(self.judgement.task.Model))
        if found := other_setting(self.module, self.judgement.cast_weights(judged)):
            raise NotJudged(found)
        written = self._written_tensors(judged)
        del judged
        with torch.device(self.device):
            kind = self.judgement.kernel_class()

        def readings() -> Iterator[_Reading]:
            for kernel, names in with_weights(lambda: self._build(kind), sources, weights):
                yield self.judgement.cast_weights(kernel), names

        failures = []
        for index, reading in enumerate(readings()):
            try:
                if not with_gradients:
                    return self._for_inference(reading, written)
                copies_gradients = self._compare_training(reading)
            except Mismatch as failure:
                failures.append(str(failure))
                continue
            # A new kernel, since the checked one may have kept something of the copies that it was tied to.
            kernel, names = next(itertools.islice(readings(), index, None))
            tie(kernel, names, self.module)
            return with_judged_gradients(kernel, copies_gradients)
        raise Mismatch(failures[0])

    def _for_inference(self, reading: _Reading, written: set[str]) -> Callable[..., Any]:
        kernel, names = reading
        own, weights = named_tensors(kernel), named_tensors(self.module)
        pairs = [(own[name], weights[source], source in written) for name, source in names.items()]
        # The kernel has to update the module's own statistics and caches, so those are shared at once.
        for target, source, is_written in pairs:
            if is_written:
                _share(target, source)
        with _restoring([weights[name] for name in written]):
            copies_outputs = self._compare(kernel, written)
        # The others are shared only now that the kernel is known to leave them alone.
        for target, source, is_written in pairs:
            if not is_written:
                _share(target, source)
        return _without_gradients(kernel, copies_outputs)

    def _compare_training(self, reading: _Reading) -> bool:
        """Raises `Mismatch`, or says whether the backward pass writes to the gradients that it gets."""
        kernel, names = reading
        tied, twin = copy.deepcopy(self.module), copy.deepcopy(self.module)
        tie(kernel, names, tied)
        same, writes_seeds = partial(_require_same, tolerance=self.judgement.tolerance), False
        for when in ("", " after a change of the weights"):
            # Both forward passes come first, as where a module is used twice in one network.
            draws = [self.workload.draw_inputs(self.device), self.inputs]
            ours = [Call.of(kernel, tied, draw, self.inputs) for draw in draws]
            theirs = [
                Call.of(partial(self.judgement.task.Model.forward, twin), twin, draw, self.inputs)
                for draw in draws
            ]
            for one, other in zip(ours, theirs, strict=True):
                same(f"outputs{when}", one.outputs, other.outputs)
                expected = other.gradients(seeds := other.random_seeds())
                for what in ("gradients", "gradients of a second backward pass"):
                    same(what + when, one.gradients(given := copied(seeds)), expected)
                    writes_seeds |= bool(difference(given, seeds, tolerance=0))
                same(
                    "inputs and outputs after the backward pass",
                    (one.inputs, one.outputs),
                    (other.inputs, other.outputs),
                )
            same("weights and buffers after the call", named_tensors(tied), named_tensors(twin))
            change_parameters(tied, twin)
        return writes_seeds

    def _build(self, kind: type[torch.nn.Module]) -> torch.nn.Module:
        arguments = tree_map_only(torch.Tensor, lambda t: t.to(self.device, copy=True), self.init_arguments)
        with torch.device(self.device):
            return kind(*arguments).to(self.device)

    def _original(self, twin: torch.nn.Module, inputs: Sequence[Any]) -> Any:
        return self.judgement.task.Model.forward(twin, *inputs)

    def _written_tensors(self, judged: torch.nn.Module) -> set[str]:
        """The names of the module's tensors that `forward` changes. Refuses a mode that was not judged."""
        twin, inputs = copy.deepcopy(self.module), self.workload.draw_inputs(self.device)
        before = named_tensors(self.module)
        versions = {name: tensor._version for name, tensor in named_tensors(twin).items()}
        with _Operators() as as_it_is:
            self._original(twin, inputs)
        if found := other_setting(twin, judged):
            raise NotJudged(f"forward changes the module in a way that the kernel can't: {found}")
        written = {
            name
            for name, tensor in named_tensors(twin).items()
            if tensor._version != versions[name] or difference(tensor, before[name], tolerance=0)
        }
        modes = {name: layer.training for name, layer in judged.named_modules()}
        if any(layer.training != modes[name] for name, layer in twin.named_modules()):
            # Equal results would prove too little: a batch can happen to have the running statistics.
            for name, layer in twin.named_modules():
                layer.training = modes[name]
            with _Operators() as as_judged:
                self._original(twin, inputs)
            if as_it_is.calls != as_judged.calls:
                raise NotJudged("the original does other work in this mode than in the judged one")
        return written

    def _compare(self, kernel: torch.nn.Module, written: set[str]) -> bool:
        """Raises `Mismatch`, or says whether the kernel's outputs must be copied for the caller."""
        twin, copies_outputs = copy.deepcopy(self.module), False
        # Random inputs first, since a caller's first may be zeros. The second call also meets any cache.
        for draw in (lambda: self.workload.draw_inputs(self.device), lambda: copied(list(self.inputs))):
            ours = draw()
            theirs = copied(ours)
            expected, actual = self._original(twin, theirs), kernel(*ours)
            for what, one, other in (
                ("outputs", actual, expected),
                ("inputs after the call", ours, theirs),
                ("buffers after the call", _picked(self.module, written), _picked(twin, written)),
            ):
                _require_same(what, one, other, self.judgement.tolerance)
            layouts = zip(tensors_in(actual), tensors_in(expected), strict=True)
            copies_outputs |= any(b.is_contiguous() and not a.is_contiguous() for a, b in layouts)
            # Memory that outlives these names is kept by the kernel, and a later call would overwrite it.
            outputs = [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors_in(actual)]
            del actual, ours, layouts
            copies_outputs |= not all(output.expired() for output in outputs)
        return copies_outputs


class _Operators(TorchDispatchMode):
    """Lists the operators that run, with their arguments other than tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[object] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append(
            (func, [leaf for leaf in tree_leaves((args, kwargs)) if type(leaf) in PLAIN_VALUES])
        )
        return func(*args, **(kwargs or {}))


def _picked(module: torch.nn.Module, names: set[str]) -> Mapping[str, torch.Tensor]:
    tensors = named_tensors(module)
    return {name: tensors[name] for name in sorted(names)}


def _require_same(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    if found := difference(actual, expected, tolerance):
        raise Mismatch(f"the {what} are not the original's: {found}")


def _share(target: torch.Tensor, source: torch.Tensor) -> None:
    """Lets the kernel use the module's own tensor in place of its copy, if the two are alike in every way."""
    if is_alike(target, source):
        point_at(target, source)


@contextmanager
def _restoring(tensors: Sequence[torch.Tensor]) -> Iterator[None]:
    saved = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, value in zip(tensors, saved, strict=True):
            point_at(value.new_empty(0), tensor).copy_(value)


def _without_gradients(kernel: torch.nn.Module, copies_outputs: bool) -> Callable[..., Any]:
    def copy_of(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone(memory_format=torch.contiguous_format)

    def call(*inputs: Any) -> Any:
        # The kernel's own parameters must not start a graph.
        with torch.no_grad() if torch.is_grad_enabled() else nullcontext():
            outputs = kernel(*inputs)
        return tree_map_only(torch.Tensor, copy_of, outputs) if copies_outputs else outputs

    return call
