"""Checks the exported module against the original, and times both on the wall clock.

From the folder above this one: python -m PACKAGE.test_kernel. It needs only torch and Triton.
"""

import os
import statistics
import time
import unittest
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from . import ModelNew, original  # type: ignore[attr-defined]
from .compare import copied, difference, tensors_in
from .weights import named_tensors

JUDGEMENT = ModelNew.kernel_judgement
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TIMED_FOR_S = 0.5
TIMED_ROUNDS = 5


class ExportTest(unittest.TestCase):
    def setUp(self) -> None:
        if JUDGEMENT.backend == "mock":
            self.fail("only the mock evaluator judged this kernel, so it is never used")
        if DEVICE.type == "cpu":
            if JUDGEMENT.backend == "gpu":
                self.fail("the kernel was judged on a GPU, and there is none here to test it on")
            os.environ["TRITON_INTERPRET"] = "1"
        self.enterContext(torch.no_grad())
        with DEVICE:
            self.reference = original.Model(*JUDGEMENT.init_arguments()).to(DEVICE)
            self.model = ModelNew(*JUDGEMENT.init_arguments()).to(DEVICE)
        # Tensors that are plain attributes are in no state_dict.
        for name, tensor in named_tensors(self.model).items():
            tensor.copy_(named_tensors(self.reference)[name])
        self.inputs = JUDGEMENT.draw_inputs(DEVICE)

    def assert_same(self, inputs: list[Any]) -> None:
        """The outputs agree, and so do the inputs and the buffers after the call."""
        results = []
        for module in (self.model, self.reference):
            torch.manual_seed(0)
            given = copied(inputs)
            results.append((module(*given), given, dict(module.state_dict())))
        self.assertIsNone(difference(results[0], results[1], JUDGEMENT.tolerance))

    def assert_original_runs(self, variants: Iterator[list[Any]]) -> None:
        """On the first of these inputs that the original accepts."""
        for inputs in variants:
            try:
                self.reference(*copied(inputs))
            except (RuntimeError, ValueError, IndexError, AssertionError):
                continue
            self.model.load_state_dict(self.reference.state_dict())
            self.assertIsNotNone(self.model.why_original(*inputs))
            self.assert_same(inputs)
            return
        self.skipTest("the original takes no such input")

    def test_the_kernel_runs_on_the_judged_shapes(self) -> None:
        self.assertIsNone(self.model.why_original(*self.inputs))
        for _ in range(3):
            self.assert_same(JUDGEMENT.draw_inputs(DEVICE))

    def test_the_kernel_follows_each_state_dict(self) -> None:
        for _ in range(2):
            for parameter in self.reference.parameters():
                if parameter.is_floating_point():
                    parameter.mul_(1 + torch.randn_like(parameter) / 4).add_(
                        parameter.abs().mean() / 64 + 1e-3
                    )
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
        self.assert_original_runs(map(with_another_row, filter(None, [batch, tensors[:1]])))

    def test_a_strided_view(self) -> None:
        def strided(tensor: torch.Tensor) -> torch.Tensor:
            return torch.stack([tensor, torch.zeros_like(tensor)], dim=-1)[..., 0]

        if not any(tensor.dim() for tensor in tensors_in(self.inputs)):
            self.skipTest("the inputs have no strides")
        self.assert_original_runs(iter([tree_map_only(torch.Tensor, strided, self.inputs)]))

    def test_another_dtype(self) -> None:
        tensors = [*tensors_in(self.inputs), *self.reference.parameters()]
        if not any(tensor.dtype == torch.float32 for tensor in tensors):
            self.skipTest("nothing is float32")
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
        def gradients(module: torch.nn.Module) -> list[Any]:
            inputs = copied(self.inputs)
            leaves = [tensor.requires_grad_() for tensor in tensors_in(inputs) if tensor.is_floating_point()]
            leaves += [parameter for parameter in module.parameters() if parameter.requires_grad]
            torch.manual_seed(0)
            with torch.enable_grad():
                outputs = [tensor for tensor in tensors_in(module(*inputs)) if tensor.requires_grad]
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
        calls = max(1, int(TIMED_FOR_S / TIMED_ROUNDS / _seconds_a_call(self.reference, self.inputs, 3)))
        # In turns, so that a change in the GPU's clock meets both.
        rounds = [
            [_seconds_a_call(module, self.inputs, calls) for module in (self.reference, self.model)]
            for _ in range(TIMED_ROUNDS)
        ]
        before, after = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        print(
            f"\nWall clock on {torch.cuda.get_device_name()}: original {before:.4f} ms, "
            f"exported {after:.4f} ms a call: {before / after:.2f}x."
        )


def _what_runs(why_original: str | None) -> str:
    return f"the original: {why_original}" if why_original else "the kernel"


def _seconds_a_call(module: torch.nn.Module, inputs: list[Any], calls: int) -> float:
    """With Python's time and the guard's, as a program would meet it."""
    module(*inputs)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        module(*inputs)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


if __name__ == "__main__":
    unittest.main(verbosity=2)
