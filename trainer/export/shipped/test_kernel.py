"""Checks the exported module against the original, and times both on the wall clock.

From the folder above this one: python -m PACKAGE.test_kernel. It needs only torch and Triton.
"""

import os
import statistics
import time
import unittest
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from . import ModelNew, original  # type: ignore[attr-defined]
from .compare import copied, difference, tensors_in
from .judgement import Workload, signature
from .training import change_parameters
from .weights import named_tensors

JUDGEMENT = ModelNew.kernel_judgement
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TIMED_FOR_S = 0.5
TIMED_ROUNDS = 5


class ExportTest(unittest.TestCase):
    # The package's ModelNew, which has more methods than a Module.
    model: Any

    def setUp(self) -> None:
        if JUDGEMENT.backend == "mock":
            self.fail("only the mock evaluator judged this kernel, so it is never used")
        if DEVICE.type == "cpu":
            if JUDGEMENT.backend == "gpu":
                self.fail("the kernel was judged on a GPU, and there is none here to test it on")
            os.environ["TRITON_INTERPRET"] = "1"
        self.enterContext(torch.no_grad())
        self.build(JUDGEMENT.workloads[0])

    def build(self, workload: Workload) -> None:
        """Both modules, with equal weights, and inputs for them."""
        with DEVICE:
            self.reference, self.model = (
                JUDGEMENT.cast_weights(kind(*workload.init_arguments()).to(DEVICE))
                for kind in (original.Model, ModelNew)
            )
        # Tensors that are plain attributes are in no state_dict.
        for name, tensor in named_tensors(self.model).items():
            tensor.copy_(named_tensors(self.reference)[name])
        self.inputs = workload.draw_inputs(DEVICE)

    def assert_same(self, inputs: list[Any]) -> None:
        """The outputs agree, and so do the inputs and the buffers after the call."""
        results = []
        for module in (self.model, self.reference):
            torch.manual_seed(0)
            given = copied(inputs)
            results.append((module(*given), given, dict(module.state_dict())))
        self.assertIsNone(difference(results[0], results[1], JUDGEMENT.tolerance))

    def original_accepts(self, inputs: list[Any]) -> bool:
        try:
            self.reference(*copied(inputs))
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return False
        self.model.load_state_dict(self.reference.state_dict())
        return True

    def assert_original_runs(self, variants: Iterator[list[Any]]) -> None:
        """On the first of these inputs that the original accepts."""
        for inputs in variants:
            if not self.original_accepts(inputs):
                continue
            self.assertIsNotNone(self.model.why_original(*inputs))
            self.assert_same(inputs)
            return
        self.skipTest("the original takes no such input")

    def test_the_kernel_runs_on_the_judged_shapes(self) -> None:
        for workload in JUDGEMENT.workloads:
            with self.subTest(workload.sizes):
                self.build(workload)
                if not self.original_accepts(self.inputs):
                    self.skipTest("the original reads a global that this workload replaces")
                self.assertIsNone(self.model.why_original(*self.inputs))
                for _ in range(3):
                    self.assert_same(workload.draw_inputs(DEVICE))

    def test_the_kernel_follows_each_state_dict(self) -> None:
        for _ in range(2):
            change_parameters(self.reference)
            self.model.load_state_dict(self.reference.state_dict())
            self.assertIsNone(self.model.why_original(*self.inputs))
            self.assert_same(self.inputs)

    def test_a_shape_that_was_never_judged(self) -> None:
        tensors = [tensor for tensor in tensors_in(self.inputs) if tensor.dim()]

        def with_another_row(chosen: list[torch.Tensor]) -> list[Any]:
            # Growing keeps every index in range, where shrinking might not.
            ids = set(map(id, chosen))
            return tree_map_only(
                torch.Tensor, lambda t: torch.cat([t, t[:1]]) if id(t) in ids else t, self.inputs
            )

        batch = [tensor for tensor in tensors if len(tensor) == len(tensors[0])]
        judged = [workload.input_signature for workload in JUDGEMENT.workloads]
        grown = map(with_another_row, filter(None, [batch, tensors[:1]]))
        self.assert_original_runs(inputs for inputs in grown if signature(inputs, []) not in judged)

    def test_a_strided_view(self) -> None:
        def strided(tensor: torch.Tensor) -> torch.Tensor:
            return torch.stack([tensor, torch.zeros_like(tensor)], dim=-1)[..., 0]

        if not any(tensor.dim() for tensor in tensors_in(self.inputs)):
            self.skipTest("the inputs have no strides")
        self.assert_original_runs(iter([tree_map_only(torch.Tensor, strided, self.inputs)]))

    def test_another_dtype(self) -> None:
        tensors = [*tensors_in(self.inputs), *self.reference.parameters()]
        if not any(tensor.dtype in (torch.float32, torch.bfloat16, torch.float16) for tensor in tensors):
            self.skipTest("nothing is a float of 16 or 32 bits")
        self.model.double()
        self.reference.double()
        wide = tree_map_only(torch.Tensor, lambda t: t.double() if t.is_floating_point() else t, self.inputs)
        self.assert_original_runs(iter([wide]))

    def test_evaluation_mode(self) -> None:
        self.model.eval()
        self.reference.eval()
        self.assert_same(self.inputs)
        print(f"\nIn eval() it runs {_what_runs(self.model.why_original(*self.inputs))}.")

    def test_gradients(self) -> None:
        def gradients(module: Any) -> list[Any]:
            inputs = copied(self.inputs)
            leaves = _leaves(module, inputs)
            torch.manual_seed(0)
            with torch.enable_grad():
                if JUDGEMENT.backward and module is self.model:
                    self.assertIsNone(module.why_original(*inputs))
                outputs = _tracked_outputs(module, inputs)
            weights = [torch.randn_like(output) for output in outputs]
            return list(torch.autograd.grad(outputs, leaves, weights, allow_unused=True)) if outputs else []

        try:
            expected = gradients(self.reference)
        except RuntimeError as error:
            self.skipTest(f"the original has no gradients: {error}")
        self.assertIsNone(difference(gradients(self.model), expected, JUDGEMENT.tolerance))

    def test_wall_clock(self) -> None:
        if DEVICE.type == "cpu":
            self.skipTest("without a GPU, a time would be that of Triton's interpreter")
        self.assertIsNone(self.model.why_original(*self.inputs))
        work = [_timed_work(module, self.inputs) for module in (self.reference, self.model)]
        calls = max(1, int(TIMED_FOR_S / TIMED_ROUNDS / _seconds_a_call(work[0], 3)))
        # In turns, so that a change in the GPU's clock meets both.
        rounds = [[_seconds_a_call(each, calls) for each in work] for _ in range(TIMED_ROUNDS)]
        before, after = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        print(
            f"\nWall clock on {torch.cuda.get_device_name()}: original {before:.4f} ms, "
            f"exported {after:.4f} ms a call{' with its backward pass' * JUDGEMENT.backward}: "
            f"{before / after:.2f}x."
        )


def _what_runs(why_original: str | None) -> str:
    return f"the original: {why_original}" if why_original else "the kernel"


def _timed_work(module: torch.nn.Module, inputs: list[Any]) -> Callable[[], object]:
    """One call, with its backward pass if that was judged."""
    if not JUDGEMENT.backward:
        return lambda: module(*inputs)
    inputs = copied(inputs)
    leaves = _leaves(module, inputs)
    with torch.enable_grad():
        seeds = [torch.randn_like(output) for output in _tracked_outputs(module, inputs)]
    return torch.enable_grad()(
        lambda: torch.autograd.grad(_tracked_outputs(module, inputs), leaves, seeds, allow_unused=True)
    )


def _leaves(module: torch.nn.Module, inputs: list[Any]) -> list[torch.Tensor]:
    """Makes the float inputs need gradients, and gives them with the parameters that do."""
    floats = [tensor.requires_grad_() for tensor in tensors_in(inputs) if tensor.is_floating_point()]
    return floats + [parameter for parameter in module.parameters() if parameter.requires_grad]


def _tracked_outputs(module: torch.nn.Module, inputs: list[Any]) -> list[torch.Tensor]:
    return [tensor for tensor in tensors_in(module(*inputs)) if tensor.requires_grad]


def _seconds_a_call(work: Callable[[], object], calls: int) -> float:
    """With Python's time and the guard's, as a program would meet it."""
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


if __name__ == "__main__":
    unittest.main(verbosity=2)
