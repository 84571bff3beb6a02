"""A task's floor, a verdict's share of it, and each kernel's occupancy."""

import math
import types

import pytest

from evaluator_service.runner.gpu import profile
from evaluator_service.target import DEFAULT_TARGET as H100
from evaluator_service.verdict import scoring
from evaluator_service.verdict.entry import Entry, Submission
from evaluator_service.verdict.floor import floor_of, peak_flops_per_s
from evaluator_service.verdict.occupancy import occupancy_of
from evaluator_service.workers.recorders import RecordedTask
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import ChoiceOption, CompiledKernel
from kernel_env.v1.task_pb2 import Work
from kernel_env.v1.workers_pb2 import JudgeJob, Judgement, Measurement, TaskSetup
from tests.evaluator import plans
from tests.evaluator.support import task

ADA = Gpu(
    compute_capability=89, multiprocessors=128, threads_per_multiprocessor=1536, shared_memory_bytes=101376
)
UNKNOWN = Gpu(compute_capability=990, multiprocessors=8, bandwidth_bytes_per_s=1e12, clock_hz=1e9)
ROWS_HIT = 1000 * (1 - math.exp(-10 / 1000))


def work_of(service, forward, init="", **inputs):
    values = (f"torch.rand{value}" if isinstance(value, tuple) else value for value in inputs.values())
    source = task(forward, init=init, inputs=", ".join(values), parameters=", ".join(inputs))
    return service.describe(source, skip_audit=True).work


@pytest.mark.parametrize(
    ("forward", "floats"),
    [
        ("return (x * x).exp() + x.T.T", 8000 + 8000),
        ("return x[:10] * 2, torch.zeros_like(x[:, 0])", 80 + 80 + 1000),
        ("return x[:, :4] * x[:, 4:]", 8000 + 4000),
        ("return F.embedding(rows, x)", 8 * ROWS_HIT + 20 + 80),
        ("return x.double()[rows].float()", 8 * ROWS_HIT + 20 + 80),
        ("x[rows] = torch.ones(10, 8)\nreturn rows + 1", 8 * ROWS_HIT + 20 + 20),
        ("x[:10].mul_(2)\nreturn x", 80 + 80),
    ],
    ids=["fused", "a slice", "two halves", "embedding", "paged cache", "cache write", "in place"],
)
def test_the_bytes_are_those_that_the_results_need(service, forward, floats):
    work = work_of(service, forward, x=(1000, 8), rows="torch.randint(1000, (10,))")
    assert (work.bytes, work.flops) == (round(4 * floats), 0)


@pytest.mark.parametrize(
    ("forward", "products", "factor_bytes"),
    [
        ("x @ x.mT\nreturn (x @ (self.w @ self.w)).half()", 6 * 16 * 8 * 8, 4),
        ("return x.bfloat16().float() @ self.w", 6 * 16 * 8 * 8, 2),
        ("return torch.einsum('...id,...jd', x, x)", 6 * 16 * 16 * 8, 4),
        ("return torch.einsum('bhid,bhjd,bhje->bhie', x, x, x)", 2 * 6 * 16 * 8 * 8, 4),
        ("return F.conv2d(x, torch.ones(6, 1, 3, 3), groups=3)", 2 * 6 * 14 * 6 * 9, 4),
        ("return F.conv_transpose2d(x, torch.ones(3, 5, 2, 2), stride=2)", 6 * 16 * 8 * 5 * 4, 4),
        ("return nn.grad.conv2d_weight(x, (5, 3, 3, 3), torch.ones(2, 5, 14, 6))", 2 * 5 * 14 * 6 * 27, 4),
        ("return F.scaled_dot_product_attention(x, x, x)", 2 * 6 * 16 * 16 * 8, 4),
        ("return F.scaled_dot_product_attention(x, x, x, is_causal=True)", 2 * 6 * (16 * 17 // 2) * 8, 4),
        (
            "return (x @ x.mT).masked_fill(torch.ones(16, 16).tril() == 0, -1e9).softmax(-1) @ x",
            6 * 16 * 16 * 8,
            4,
        ),
        ("return self.gru(x[0])[0]", 3 * 16 * 3 * 4 * (8 + 4), 4),
    ],
    ids=[
        *("unused and weight-only work", "widened", "einsum", "einsum in its best order", "grouped"),
        *("transposed", "a weight's gradient", "attention", "causal", "causal, spelled out", "recurrent"),
    ],
)
def test_the_flops_are_those_of_the_products_that_matter(service, forward, products, factor_bytes):
    init = "self.w = nn.Parameter(torch.rand(8, 8))\nself.gru = nn.GRU(8, 4)"
    work = work_of(service, forward, init, x=(2, 3, 16, 8))
    assert (work.flops, work.factor_bytes) == (2 * products, factor_bytes)


@pytest.mark.parametrize(
    ("layer", "passes"),
    [
        ("nn.Linear(8, 4)", 3),
        ("nn.Linear(8, 4).requires_grad_(False)", 2),
        ("nn.Conv1d(16, 4, 3)", 3),
        ("lambda x: torch.linalg.multi_dot([x[0], x[1].T, x[0]])", 3),
        ("lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)", 3),
    ],
)
def test_a_backward_pass_adds_the_flops_of_a_forward_for_each_factor_with_a_gradient(service, layer, passes):
    forward, both = (
        task("return self.f(x)", init=f"self.f = {layer}", inputs="torch.rand(2, 16, 8)") for _ in "ab"
    )
    both.backward = True
    flops = [service.describe(each, skip_audit=True).work.flops for each in (forward, both)]
    assert flops[1] == passes * flops[0] > 0


def test_without_a_gpu_a_task_has_work_but_no_floor(service):
    description = service.describe(task(), skip_audit=True)
    assert (description.work.bytes, description.HasField("floor")) == (2 * 4 * 256, False)


@pytest.mark.parametrize(
    ("capability", "multiprocessors", "ghz", "teraflops"),
    [
        (80, 108, 1.41, {2: 312, 4: 156, 8: 19.5}),
        (89, 142, 2.52, {1: 733, 2: 362, 4: 183}),
        (90, 132, 1.83, {1: 1979, 2: 989, 4: 495}),
        (100, 148, 1.86, {1: 4500, 2: 2250, 4: 1125}),
    ],
    ids=["A100", "L40S", "H100", "B200"],
)
def test_the_peaks_are_those_of_the_data_sheets(capability, multiprocessors, ghz, teraflops):
    gpu = Gpu(compute_capability=capability, multiprocessors=multiprocessors, clock_hz=1e9 * ghz)
    assert {size: peak_flops_per_s(gpu, size) / 1e12 for size in teraflops} == pytest.approx(teraflops, 0.02)


def test_an_unknown_peak_leaves_the_bound_open_only_where_there_are_flops():
    assert floor_of(Work(bytes=1e9), UNKNOWN).bound == pb.BOUND_MEMORY
    floor = floor_of(Work(bytes=1e9, flops=1e12, factor_bytes=2), UNKNOWN)
    assert (floor.floor_ms, floor.bound, floor.HasField("compute_ms")) == (1, pb.BOUND_UNSPECIFIED, False)


@pytest.mark.parametrize(
    ("gpu", "warps", "registers", "shared_bytes", "blocks", "share", "limit"),
    [
        (H100, 4, 32, 0, 10**6, 1, pb.LIMIT_THREADS),
        (H100, 4, 33, 0, 10**6, 48 / 64, pb.LIMIT_REGISTERS),
        (H100, 2, 168, 0, 10**6, 12 / 64, pb.LIMIT_REGISTERS),
        (H100, 4, 32, 115712, 10**6, 8 / 64, pb.LIMIT_SHARED_MEMORY),
        (H100, 4, 32, 115713, 132, 4 / 64, pb.LIMIT_SHARED_MEMORY),
        (H100, 1, 32, 0, 10**6, 32 / 64, pb.LIMIT_BLOCKS),
        (H100, 4, 32, 0, 66, 2 / 64, pb.LIMIT_GRID),
        (ADA, 32, 32, 0, 10**6, 32 / 48, pb.LIMIT_THREADS),
        (ADA, 1, 32, 0, 10**6, 24 / 48, pb.LIMIT_BLOCKS),
    ],
)
def test_occupancy_names_its_tightest_limit(gpu, warps, registers, shared_bytes, blocks, share, limit):
    kernel = pb.StepProfile(warps=warps, registers=registers, shared_bytes=shared_bytes, blocks=blocks)
    assert occupancy_of(kernel, gpu) == pb.Occupancy(share=share, limit=limit)


def timed(work, candidate_ms, gpu=H100):
    """The verdict on two launches of one kernel, of which the second takes longer."""
    plan = plans.plan(*(plans.launch(plans.INPUT, 2, grid=grid) for grid in [(9999, 1, 1), (11, 3, 1)]))
    kernels = [CompiledKernel(name="scale", num_warps=8, num_ctas=2, registers=30)]
    launcher = types.SimpleNamespace(option_of=lambda step: ChoiceOption(steps=[step]))
    steps = profile.of(JudgeJob(candidate=plan, kernels=kernels), launcher, [1, 2], candidate_ms)
    reference = plans.task()
    reference.work.CopyFrom(work)
    submission = Submission("", RecordedTask(task(), TaskSetup(), b"", reference, b""), pb.POLICY_ANY, 0)
    judgement = Judgement(measurement=Measurement(candidate_ms=candidate_ms, profile=steps))
    entry = Entry(submission, None, plan, kernels, [])
    return scoring.judged(entry, judgement, gpu, scoring.BaselineTimes(2 * candidate_ms, None, False))


def test_a_timed_verdict_has_its_share_of_the_floor_and_its_kernels_occupancy():
    verdict = timed(Work(bytes=3.35e9, flops=1e9, factor_bytes=4), 4)
    assert (verdict.floor_ms, verdict.bandwidth_floor_ms, verdict.floor_share) == (1, 1, 0.25)
    assert verdict.feedback.split("\n")[2:] == [
        "That is 25% of the speed of light: the task's floor is 1 ms, set by memory bandwidth.",
        "- scale: 4 ms in 2 calls; 30 registers, 0 B spilled, 0 B shared; "
        "occupancy 6.2%, limited by a grid of only 66",
    ]


def test_a_kernel_that_beats_the_floor_has_a_share_of_1():
    matmul = Work(bytes=3.35e9, flops=1e13, factor_bytes=2)
    verdicts = [timed(matmul, candidate_ms) for candidate_ms in (2, 0.5)]
    assert [(v.floor_share, v.bound, v.suspicious) for v in verdicts] == [
        (1, pb.BOUND_COMPUTE, False),
        (1, pb.BOUND_COMPUTE, True),
    ]


def test_a_gpu_of_which_nothing_is_known_still_gives_a_speedup():
    verdict = timed(Work(bytes=1e9), 4, Gpu())
    assert (verdict.speedup, verdict.HasField("floor_share")) == (2, False)
    assert "occupancy" not in verdict.feedback
