"""The second result of a verdict: what KernelBench would say."""

import pytest
import torch

from evaluator_service.judge import kernelbench
from evaluator_service.replay.device import Device
from evaluator_service.runner.gpu.device import GpuDevice
from evaluator_service.verdict.kernelbench import timed
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.task_pb2 import PRECISION_FP16
from kernel_env.v1.workers_pb2 import JudgeJob, Measurement
from kernel_env.verdicts import stage_name
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, task

RELU = task("return torch.relu(x) * 2")
SCALED = task("return x * 2 * self.w", init="self.w = nn.Parameter(torch.randn(32))")
GIVEN = task("return x * 2 * self.w + self.b", init="self.b = b; self.w = nn.Parameter(torch.randn(32))")
GIVEN.source = GIVEN.source.replace("(self, )", "(self, b)").replace("return []", "return [torch.rand(32)]")
HALF = task()
HALF.precision = PRECISION_FP16
IN_PLACE = "double[(1,)](x, x, x.numel(), BLOCK=256)\nreturn x.view(8, 32)"


def with_weight(draw, result="y * self.w"):
    return candidate(f"{LAUNCH}return {result}", init=f"self.w = nn.Parameter({draw})")


@pytest.mark.parametrize(
    ("of", "code", "stage", "why_wrong_there"),
    [
        pytest.param(RELU, candidate(), "correctness", "", id="identity for ReLU"),
        pytest.param(RELU, candidate(IN_PLACE), "correctness", "", id="a view of the changed input"),
        pytest.param(RELU, candidate("return torch.relu(x) * 2"), "format", "", id="a kernel never launched"),
        pytest.param(RELU, candidate("return x * 2", top=""), "format", "no @triton.jit", id="no kernel"),
        pytest.param(RELU, candidate(LAUNCH + "return y.double()"), "correctness", "float64", id="a dtype"),
        pytest.param(
            RELU, candidate(LAUNCH + "return y * y.max().item()"), "runtime", "item", id="no record"
        ),
        pytest.param(
            SCALED, with_weight("torch.rand(32)"), "checked", "0.0001", id="weights drawn otherwise"
        ),
        pytest.param(HALF, candidate(LAUNCH + "return y + 0.009"), "correctness", "", id="half precision"),
    ],
)
def test_the_two_results_are_separate(service, of, code, stage, why_wrong_there):
    verdict = service.evaluate(code, of, policy="POLICY_ANY", kernelbench=True)
    assert stage_name(verdict.stage) == stage, verdict.feedback
    assert verdict.kernelbench.correct == (not why_wrong_there), verdict.kernelbench.reason
    assert why_wrong_there in verdict.kernelbench.reason
    assert "KernelBench" not in verdict.feedback and not verdict.kernelbench.HasField("speedup")


def judged_here(service, of, code, device=None):
    """The GPU's path, on a plan of torch operators."""
    job = JudgeJob(task=service.task_plan(of), candidate=service.plan(code, of))
    with torch.inference_mode():
        return kernelbench.check_and_time(job, device or Device(), None)


def test_both_modules_get_the_init_arguments_and_then_draw_from_one_seed(service):
    code = with_weight("torch.randn(32)", "y * self.w + self.b").replace("(self, )", "(self, b)")
    code = code.replace("self.w =", "self.b = b; self.w =")
    # Under this policy torch may not scale, which is nothing to KernelBench.
    verdict = service.evaluate(code, GIVEN, policy="POLICY_STRICT", kernelbench=True)
    assert (stage_name(verdict.stage), verdict.kernelbench.correct) == ("format", True)


def test_a_random_forward_pass_draws_other_numbers_in_each_module(service):
    forward = "return F.dropout(x, 0.5)"
    with pytest.raises(kernelbench.Rejected, match="In trial 1"):
        judged_here(service, task(forward), candidate(forward, top=DOUBLE))


@pytest.mark.parametrize(
    ("want", "got", "is_close"),
    [(1, 1.00019, True), (1, 1.00021, False), (0, 9e-5, True), ("inf", "inf", True), ("nan", "nan", False)],
)
def test_every_piece_of_an_output_is_held_to_allclose(monkeypatch, want, got, is_close):
    monkeypatch.setattr(kernelbench, "PIECE_ELEMENTS", 4)
    tensors = (torch.tensor([*[0.0] * 9, float(last)]).view(2, 5).t() for last in (want, got))
    assert kernelbench._is_close(*tensors, kernelbench.TOLERANCE) == is_close


class NotedDevice(Device):
    """Sets torch's real flags as a GPU does. Its runs take 1, 2, 3, ... µs, and note those flags."""

    allow_tf32 = GpuDevice.allow_tf32

    def __init__(self):
        super().__init__()
        self.flags = []

    def time(self, owner, steps, run):
        run(lambda done: None)
        self.flags.append((torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32))
        return len(self.flags) / 1000


def test_each_side_gets_the_mean_of_a_hundred_runs_with_exact_matmuls(service, monkeypatch):
    monkeypatch.setattr(kernelbench, "TIMING_BUDGET_S", 1000)
    device = NotedDevice()
    measured = judged_here(service, RELU, candidate("return x + x"), device)
    assert (measured.candidate_ms, *measured.reference_ms) == pytest.approx((0.0535, 0.103 + 0.0535))
    assert set(device.flags) == {(False, True)}
    device.allow_tf32(True)
    assert torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = False


@pytest.mark.parametrize(("candidate_ms", "speedup"), [(1.2296, 1.0), (0.615, 2.0), (0, 410)])
def test_times_are_rounded_to_three_digits_before_they_are_divided(candidate_ms, speedup):
    result = timed(Plan(), Measurement(candidate_ms=candidate_ms, reference_ms=[1.2304]))
    assert result.correct and result.speedup == pytest.approx(speedup, abs=1e-9)
