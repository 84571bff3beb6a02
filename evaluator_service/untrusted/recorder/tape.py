"""Writes torch operators down instead of running them."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from evaluator_service.plan import steps as flow
from evaluator_service.plan.validate import MAX_STEPS
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.routine import changed_arguments
from evaluator_service.untrusted.loading import SOURCE_NAME
from evaluator_service.untrusted.recorder import data_shapes
from evaluator_service.untrusted.recorder.addresses import ONLY_IN_TABLES, Addresses
from evaluator_service.untrusted.recorder.host_values import MAX_HOST_BYTES, HostValues
from evaluator_service.untrusted.recorder.shape_rules import result_of
from evaluator_service.untrusted.recorder.weight_reads import WeightReads
from kernel_env.v1.plan_pb2 import AddressTable, Buffer, Operator, PlanStep, View
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT

META = torch.device("meta")
_ALLOCATORS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_HOST_READS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"}
_DEFAULTED = {"pin_memory", "layout", "generator"}


def current_line() -> int:
    """The line of the recorded module that is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename != SOURCE_NAME:
        frame = frame.f_back
    return frame.f_lineno if frame else 0


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class Tape(TorchDispatchMode):
    """Runs operators on meta tensors, which have shapes and no data, and numbers their storages."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[PlanStep] = []
        self.addresses = Addresses()
        self.weight_reads = WeightReads()
        # Of all tensors that were made from Python or numpy values.
        self.constant_bytes = 0
        self.history: list[PlanStep] = []
        self.values = HostValues(self)
        self._indices: dict[int, int] = {}
        self._storages: list[torch.UntypedStorage] = []
        self.constants: dict[int, bytes] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spares the import of torch._dynamo, which takes seconds."""
        return False

    def add(self, step: PlanStep) -> None:
        if len(self.history) >= MAX_STEPS:
            raise Rejected(STAGE_FORMAT, f"It runs over {MAX_STEPS:,} operators and launches.")
        step.line = current_line()
        self.steps.append(step)
        self.history.append(step)

    @contextlib.contextmanager
    def section(self) -> Iterator[list[PlanStep]]:
        """Collects the steps of a block apart from those around it."""
        outer, self.steps = self.steps, []
        try:
            yield self.steps
        finally:
            self.steps = outer

    def buffers(self) -> list[Buffer]:
        return [
            Buffer(size_bytes=storage.nbytes(), data=self.constants.get(index))
            for index, storage in enumerate(self._storages)
        ]

    def adopt(self, storage: torch.UntypedStorage) -> int:
        """Numbers a new storage. Holding it keeps its address from being used again."""
        self._indices[storage._cdata] = len(self._storages)
        self._storages.append(storage)
        return len(self._storages) - 1

    def size_bytes(self, index: int) -> int:
        return self._storages[index].nbytes()

    def knows(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage()._cdata in self._indices

    def view_of(self, tensor: torch.Tensor) -> View:
        with torch._C.DisableTorchFunction():
            if tensor.layout != torch.strided or tensor.is_conj() or not self.knows(tensor):
                raise Rejected(STAGE_FORMAT, "A tensor is used that no plain torch call on this thread made.")
            return View(
                buffer=self._indices[tensor.untyped_storage()._cdata],
                dtype=tensors.torch_name(tensor.dtype),
                offset=int(tensor.storage_offset()),
                shape=tensor.shape,
                strides=tensor.stride(),
            )

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """The stand-in for a tensor that may hold real data, made from Python values."""
        if tensor.is_meta:
            return tensor
        if tensor.nbytes > MAX_HOST_BYTES:
            raise Rejected(
                STAGE_FORMAT, f"A tensor made from Python values is over {MAX_HOST_BYTES:,} bytes."
            )
        with unrecorded():
            stand_in = torch.empty(tensor.shape, dtype=tensor.dtype, device=META)
            self.constant_bytes += tensor.nbytes
            index = self.adopt(stand_in.untyped_storage())
            words = tensor.flatten().tolist() if tensor.dtype in (torch.int64, torch.uint64) else []
            if any(map(self.addresses.is_address, words)):
                table = AddressTable(buffer=index, words=map(self.addresses.argument, words))
                self.addresses.note([index], (view.buffer for view in flow.memories_of(table.words)))
                self.add(PlanStep(address_table=table))
            else:
                self.constants[index] = tensors.to_bytes(tensor.detach())
        return stand_in

    def is_secret(self, buffers: set[int]) -> bool:
        """Only a replay knows addresses, and the judge gives parameters other values than they start with."""
        return bool(self.addresses.targets_of(buffers) or self.weight_reads.parameters & buffers)

    def on_host(self, tensor: torch.Tensor) -> torch.Tensor:
        """The real contents of a tensor that Python may read."""
        view = self.view_of(tensor)
        with unrecorded():
            return self.values.of(view)

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            kwargs = {key: value for key, value in (kwargs or {}).items() if key not in _DEFAULTED}
            args, kwargs = tree_map_only(torch.Tensor, self.constant, (args, kwargs))
            args, kwargs = tree_map_only(torch.device, lambda _: META, (args, kwargs))
            name = op.overloadpacket.__name__
            if name in ("conj", "_conj") and args[0].is_complex():
                # A plan has no place for the flag by which torch puts this off.
                op, name = torch.ops.aten.conj_physical.default, "conj_physical"
            if name in ("_local_scalar_dense", "item") and self.weight_reads.covers(
                view := self.view_of(args[0])
            ):
                return self.weight_reads.read(view, current_line())
            if name in _HOST_READS:
                return op(*tree_map_only(torch.Tensor, self.on_host, args), **kwargs)
            if data_shapes.has_fixed_bins(op, args, kwargs) and not self._are_constants(args):
                self._record(op, name, args, kwargs, counts := data_shapes.bins(*args, **kwargs))
                return counts
            if data_shapes.runs_on_host(op, args):
                results = op(*tree_map_only(torch.Tensor, self.on_host, args), **kwargs)
                return tree_map_only(torch.Tensor, self.constant, results)
            op, args, kwargs = data_shapes.with_fixed_shape(op, args, kwargs, self.on_host, self.constant)
            name = op.overloadpacket.__name__
            if any(map(self.addresses.is_address, args)):
                raise Rejected(STAGE_FORMAT, ONLY_IN_TABLES)
            result = result_of(op, args, kwargs)
            if torch.Tag.inplace_view not in op.tags:
                self._record(op, name, args, kwargs, result)
            return result

    def _are_constants(self, args: Sequence[Any]) -> bool:
        """A readable input is not read just to be counted."""
        given = [self.view_of(arg).buffer for arg in args if isinstance(arg, torch.Tensor)]
        return all(index in self.constants for index in given)

    def _record(self, op: Any, name: str, args: Sequence[Any], kwargs: Any, result: object) -> None:
        results = tensors.among(result)
        given = {
            t.untyped_storage()._cdata for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)
        }
        created = [
            self.adopt(tensor.untyped_storage())
            for tensor in results
            if not self.knows(tensor) and tensor.untyped_storage()._cdata not in given
        ]
        if name in _ALLOCATORS:
            for index in created:
                self.add(PlanStep(allocate=index))
            return
        changed = {
            self.view_of(tensor).buffer for tensor in changed_arguments(op, args, kwargs, torch.Tensor)
        }
        if created or changed:
            operator = Operator(
                name=name if op.namespace == "aten" else f"ops.{op.namespace}.{name}",
                overload=op._overloadname,
                args=[tensors.encode(arg, self.view_of) for arg in args],
                kwargs={key: tensors.encode(value, self.view_of) for key, value in kwargs.items()},
                results=map(self.view_of, results),
                created=created,
                changed=changed,
            )
            held = self.addresses.targets_of(view.buffer for view in flow.operands(operator))
            self.addresses.note([*created, *changed], held)
            self.add(PlanStep(operator=operator))
