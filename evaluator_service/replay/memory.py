"""The real memory behind a plan's buffers."""

from collections.abc import Container

import torch

from evaluator_service.plan.dtypes import ELEMENT_BYTES
from evaluator_service.plan.steps import is_dense, view_bytes
from evaluator_service.replay import tensors
from kernel_env.v1.plan_pb2 import Plan, View

# All bits set is NaN in every float type, so an element that nothing wrote can't pass for right.
POISON = 0xFF
TF32_MASK = -1 << 13


def poisoned(size_bytes: int, device: torch.device) -> torch.UntypedStorage:
    """At least `size_bytes` of poison. Whole words fill at full bandwidth."""
    return torch.full(((size_bytes + 7) // 8,), -1, dtype=torch.int64, device=device).untyped_storage()


class Memory:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.device = device
        self.storages: dict[int, torch.UntypedStorage] = {}
        # Handed out by `allocate` in place of fresh memory.
        self.reserved: dict[int, torch.UntypedStorage] = {}
        # Copied because an operator laid its result out otherwise than recorded.
        self.relaid_bytes = 0
        self._plan = plan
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

    def factor(self, view: View) -> torch.Tensor:
        """An operand of a matmul or convolution."""
        return self.tensor(view)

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


class TruncatingMemory(Memory):
    """Cuts factors to TF32 as `tl.dot` does. Unlike cuBLAS's rounding, that shrinks every product."""

    def __init__(self, plan: Plan, exact: Memory) -> None:
        super().__init__(plan, exact.device)
        self.storages = dict(exact.storages)

    def factor(self, view: View) -> torch.Tensor:
        tensor = self.tensor(view)
        return (
            (tensor.view(torch.int32) & TF32_MASK).view(torch.float32) if view.dtype == "float32" else tensor
        )


class WideMemory(Memory):
    """Computes in float64 what a plan has in float32, converting each buffer when it is first read."""

    def __init__(self, plan: Plan, narrow: Memory) -> None:
        super().__init__(plan, narrow.device)
        self.storages = dict(narrow.storages)
        self._wide: set[int] = set()

    def dtype(self, recorded: torch.dtype) -> torch.dtype:
        return torch.float64 if recorded == torch.float32 else recorded

    def tensor(self, view: View) -> torch.Tensor:
        if view.dtype != "float32":
            return super().tensor(view)
        if view.buffer not in self._wide:
            narrow = torch.empty(0, dtype=torch.float32, device=self.device).set_(self.storages[view.buffer])
            self.storages[view.buffer] = narrow.double().untyped_storage()
            self._wide.add(view.buffer)
        return tensors.tensor_on(self.storages[view.buffer], view, torch.float64)

    def bind(self, view: View, result: torch.Tensor, operands: Container[int]) -> None:
        if view.dtype != "float32":
            return super().bind(view, result, operands)
        if view.buffer not in self.storages:
            self.storages[view.buffer] = torch.UntypedStorage(
                2 * self.size_bytes(view.buffer), device=self.device
            )
            self._wide.add(view.buffer)
        self.tensor(view).copy_(result)
        return None
