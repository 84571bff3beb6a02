"""Loads a task's Python at one of its workloads, and casts what it makes."""

import ast
import functools
import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from evaluator_service.plan.dtypes import PRECISIONS
from evaluator_service.plan.validate import MAX_NAME_CHARS
from evaluator_service.rejection import Rejected
from evaluator_service.untrusted.loading import SOURCE_NAME, load_module
from kernel_env.v1.task_pb2 import Precision, WorkloadDescription
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT
from kernel_env.v1.workers_pb2 import TaskSetup
from kernel_env.verdicts import MAX_WORKLOADS

_SMALL_SIZES = "INTERPRETER_SIZES"


def defined(module: types.ModuleType, name: str) -> Any:
    if not callable(getattr(module, name, None)):
        raise Rejected(STAGE_FORMAT, f"The module does not define {name}.")
    return getattr(module, name)


@dataclass(frozen=True)
class TaskModule:
    """A task's module, with one workload's globals in place."""

    module: types.ModuleType
    workloads: list[WorkloadDescription]
    precision: Precision.ValueType

    def init_arguments(self) -> list[Any]:
        return list(cast(list(defined(self.module, "get_init_inputs")()), self.precision))

    def model(self, device: torch.device) -> torch.nn.Module:
        """With real weights."""
        with torch.device(device):
            model: torch.nn.Module = defined(self.module, "Model")(*self.init_arguments()).to(device)
        # As `model.to(dtype)`, which would also cast fp8 and complex weights.
        model._apply(lambda tensor: cast(tensor, self.precision))
        return model

    def arguments(self) -> list[Any]:
        arguments = defined(self.module, "get_inputs")()
        return list(
            cast([arguments] if isinstance(arguments, torch.Tensor) else list(arguments), self.precision)
        )


def load_task(setup: TaskSetup, name: str = SOURCE_NAME) -> TaskModule:
    _Siblings.install(setup.task.modules)
    module = load_module(setup.task.source, name)
    workloads = _workloads(vars(module), setup)
    vars(module).update(workloads[min(setup.workload, len(workloads) - 1)][1])
    return TaskModule(module, [description for description, _ in workloads], setup.task.precision)


@functools.lru_cache(maxsize=1)
def build_model(setup: bytes, device: torch.device) -> torch.nn.Module:
    """For a replay of the task's own Python. Its parameters are emptied, since each call brings others."""
    with torch.inference_mode(False):
        model = load_task(TaskSetup.FromString(setup), "<task>").model(device)
        for parameter in model.parameters():
            if not torch.nn.parameter.is_lazy(parameter):
                parameter.data = parameter.new_empty(0)
    return model


def _is_cast(tensor: torch.Tensor) -> bool:
    """Values in 8 bits or fewer are quantised data, which is the point of such a task."""
    return tensor.is_floating_point() and tensor.dtype.itemsize > 1


def cast(values: Any, precision: Precision.ValueType) -> Any:
    if not precision:
        return values
    dtype = getattr(torch, PRECISIONS[precision])
    return tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(dtype) if _is_cast(tensor) else tensor, values
    )


def cast_weights(weights: Iterable[torch.Tensor], precision: Precision.ValueType) -> None:
    """As `model.to(dtype)` does to parameters and buffers. Each stays the same Python object."""
    for tensor in weights if precision else ():
        tensor.data = cast(tensor.data, precision)


def _workloads(own: dict[str, Any], setup: TaskSetup) -> list[tuple[WorkloadDescription, dict[str, Any]]]:
    """Each with the globals that it replaces. Of those that come to the same, the first stays."""
    shown, hidden = (_listed(own, name, setup.task.source) for name in ("WORKLOADS", "HIDDEN_WORKLOADS"))
    listed = [*((each, False) for each in shown or [{}]), *((each, True) for each in hidden)]
    if len(listed) > MAX_WORKLOADS:
        raise Rejected(STAGE_FORMAT, f"It has {len(listed)} workloads, and {MAX_WORKLOADS} are the most.")
    found: dict[Hashable, tuple[WorkloadDescription, dict[str, Any]]] = {}
    for workload, is_hidden in listed:
        small = workload.get(_SMALL_SIZES, own.get(_SMALL_SIZES, {})) if setup.interpreter_sizes else {}
        values = {name: value for name, value in {**workload, **small}.items() if name != _SMALL_SIZES}
        name = ", ".join(f"{name}={_shown(values[name])}" for name in workload if name in values)
        changed = sorted(
            (name, _identity(value))
            for name, value in values.items()
            if _identity(own.get(name)) != _identity(value)
        )
        description = WorkloadDescription(name=name[:MAX_NAME_CHARS], hidden=is_hidden)
        found.setdefault(tuple(changed), (description, values))
    return list(found.values())


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str | torch.dtype)


def _identity(value: object) -> str:
    return repr(value) if _is_plain(value) else str(id(value))


def _shown(value: object) -> str:
    text = repr(value) if _is_plain(value) else f"a {type(value).__name__}"
    return text if len(text) <= 40 else f"{text[:37]}..."


def _listed(own: dict[str, Any], name: str, source: str) -> list[dict[str, Any]]:
    workloads = own.get(name, [])
    if not (isinstance(workloads, list | tuple) and all(isinstance(each, dict) for each in workloads)):
        raise Rejected(STAGE_FORMAT, f"{name} must be a list of dicts, such as [{{'rows': 1000}}].")
    if unknown := {key for each in workloads for key in each} - own.keys() - {_SMALL_SIZES}:
        # A misspelt name would quietly give the same sizes again.
        unknown -= {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    for key in sorted(map(repr, unknown)):
        raise Rejected(STAGE_FORMAT, f"{name} sets {key}, which the module neither defines nor uses.")
    return list(workloads)


class _Siblings(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the modules that came with a task."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = dict(sources)
        self._packages = {name[:end] for name in sources for end, char in enumerate(name) if char == "."}
        self._loaded: list[str] = []

    @classmethod
    def install(cls, sources: Mapping[str, str]) -> None:
        """In place of an earlier task's."""
        for earlier in [finder for finder in sys.meta_path if isinstance(finder, cls)]:
            sys.meta_path.remove(earlier)
            for name in earlier._loaded:
                sys.modules.pop(name, None)
        sys.meta_path.insert(0, cls(sources))

    def find_spec(
        self, name: str, path: Iterable[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._sources and name not in self._packages:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name in self._packages)

    def exec_module(self, module: types.ModuleType) -> None:
        self._loaded.append(name := module.__name__)
        source = self._sources.get(name, "").removeprefix("\ufeff")
        exec(compile(source, f"<{name}>", "exec", dont_inherit=True), vars(module))
