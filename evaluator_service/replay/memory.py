"""The real memory behind a plan's buffers."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

from evaluator_service.plan.dtypes import ELEMENT_BYTES
from evaluator_service.plan.steps import is_dense, view_bytes
from evaluator_service.replay import tensors
from kernel_env.v1.plan_pb2 import AddressTable, Operator, Plan, View

# All bits set is NaN in every float type, so an element that nothing wrote can't pass for right.
POISON = 0xFF


def poisoned(size_bytes: int, device: torch.device) -> torch.UntypedStorage:
    """At least `size_bytes` of poison. Whole words fill at full bandwidth."""
    return torch.full(((size_bytes + 7) // 8,), -1, dtype=torch.int64, device=device).untyped_storage()


class Memory:
    """Subclasses change how a plan is computed, or where its buffers lie."""

    def __init__(
        self, plan: Plan, device: torch.device, storages: Mapping[int, torch.UntypedStorage] | None = None
    ) -> None:
        """Without `storages`, it starts with the plan's constants."""
        self.device = device
        self.storages = dict(storages or {})
        # Handed out by `allocate` in place of fresh memory.
        self.reserved: dict[int, torch.UntypedStorage] = {}
        # What autograd keeps of a step until its backward step, by the buffer of the step's first result.
        self.graphs: dict[int, Any] = {}
        # Copied because an operator laid its result out otherwise than recorded.
        self.relaid_bytes = 0
        self._plan = plan
        if storages is None:
            self.reset()

    def reset(self) -> None:
        """Leaves only the constants."""
        self.storages = {
            index: tensors.from_bytes(buffer.data).to(self.device).untyped_storage()
            for index, buffer in enumerate(self._plan.buffers)
            if buffer.HasField("data")
        }

    def size_bytes(self, index: int) -> int:
        return self._plan.buffers[index].size_bytes

    def dtype(self, recorded: torch.dtype) -> torch.dtype:
        return recorded

    def allocate(self, index: int) -> None:
        storage = self.reserved.pop(index, None)
        self.storages[index] = poisoned(self.size_bytes(index), self.device) if storage is None else storage

    def tensor(self, view: View) -> torch.Tensor:
        return tensors.tensor_on(self.storages[view.buffer], view)

    def number(self, view: View) -> float:
        """Waits for the device, as the `.item()` that it stands for does."""
        return self.tensor(view).item()

    def operand(self, view: View, operator: Operator) -> torch.Tensor:
        return self.tensor(view)

    def call(
        self, operator: Operator, op: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        return op(*args, **kwargs)

    def make_table(self, table: AddressTable) -> None:
        words = [
            self.address(word.pointer) if word.HasField("pointer") else word.integer for word in table.words
        ]
        on_host = torch.tensor(words, dtype=torch.uint64)
        # A blocking copy would wait for the device, and put the host's time on the clock.
        self.storages[table.buffer] = on_host.to(self.device, non_blocking=True).untyped_storage()

    def start_of(self, index: int) -> int:
        return self.storages[index].data_ptr()

    def address(self, view: View) -> int:
        return self.start_of(view.buffer) + view.offset * ELEMENT_BYTES[view.dtype]

    def bind(self, view: View, result: torch.Tensor, operands: Container[int]) -> None:
        """Makes an operator's result a new buffer. `operands` holds its arguments' addresses."""
        if result.shape != tuple(view.shape):
            raise RuntimeError(f"an operator gave the shape {list(result.shape)}, not {list(view.shape)}")
        storage = result.untyped_storage()
        fits = (
            result.dtype == getattr(torch, view.dtype)
            and result.device == self.device
            and result.storage_offset() == view.offset
            and all(
                n == 1 or a == b for n, a, b in zip(view.shape, view.strides, result.stride(), strict=True)
            )
            and storage.nbytes() >= self.size_bytes(view.buffer)
            # Two buffers on one storage would let data flow where the policy saw none.
            and storage.data_ptr() not in operands
        )
        if fits and self.storages.setdefault(view.buffer, storage).data_ptr() == storage.data_ptr():
            return
        if view.buffer not in self.storages:
            size = self.size_bytes(view.buffer)
            # What the copy leaves out must not show what the memory held before.
            covered = is_dense(view) and view_bytes(view) == size
            fresh = torch.UntypedStorage(size, device=self.device) if covered else poisoned(size, self.device)
            self.storages[view.buffer] = fresh
        self.tensor(view).copy_(result)
        self.relaid_bytes += result.nbytes
