"""Values that Python sees: small integer inputs, `forward`'s floats, and for some references all data."""

from dataclasses import replace

import pytest
import torch

from evaluator_service.plan import steps as flow
from evaluator_service.replay import tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draws
from evaluator_service.replay.inputs import InputMaker
from kernel_env.errors import StatusError
from kernel_env.v1 import verdict_pb2 as pb
from tests.evaluator.support import LAUNCH, OPERATORS, candidate, task

SEGMENT_SUMS = """\
@triton.jit
def segment_sums(x, offsets, out, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.load(offsets + row) + tl.arange(0, BLOCK)
    tl.store(out + row, tl.sum(tl.load(x + at, mask=at < tl.load(offsets + row + 1), other=0)))
"""
DRAW = """\
def offsets():
    inner = (torch.randperm(99)[:5] + 1).sort().values
    return torch.cat([torch.tensor([0]), inner, torch.tensor([100])])
"""
LOOP = "return torch.stack([x[offsets[i] : offsets[i + 1].item()].sum() for i in range(6)])"
MASKED = "at = torch.arange(100)\nreturn ((at >= offsets[:-1, None]) * (at < offsets[1:, None]) * x).sum(1)"


def ragged(forward=LOOP, offsets="offsets()"):
    return task(forward, top=DRAW, inputs=f"torch.rand(100), {offsets}", parameters="x, offsets")


def summing(before, block="128"):
    launch = f"segment_sums[(6,)](x, offsets, out := x.new_empty(6), BLOCK={block})\nreturn out"
    return candidate(f"{before}\n{launch}", top=SEGMENT_SUMS, parameters="x, offsets")


@pytest.mark.parametrize("forward", [LOOP, MASKED], ids=["both read", "only the candidate reads"])
def test_python_may_read_small_integer_inputs(service, forward):
    code = summing("longest = offsets.diff().max().item()", block="triton.next_power_of_2(longest)")
    verdict = service.evaluate(code, ragged(forward))
    assert verdict.stage == pb.STAGE_CHECKED, verdict.feedback
    assert service.describe(ragged(forward), skip_audit=True).readable_inputs == ["input 1"]


def test_they_are_drawn_afresh_for_each_verdict_and_follow_its_seed(service):
    code = summing("raise ValueError(offsets.tolist())")
    first, second, again = (service.evaluate(code, ragged(), seed=seed).feedback for seed in (1, 2, 1))
    assert first == again != second
    assert ", 100]" in first


def test_what_the_first_call_makes_of_them_is_stale_in_the_next(service):
    cache = "offsets = self.__dict__.setdefault('kept', torch.tensor(offsets.tolist(), device='cuda'))"
    assert service.evaluate(summing(cache), ragged()).stage == pb.STAGE_CORRECTNESS


@pytest.mark.parametrize("forward", [LOOP, MASKED], ids=["the task reads", "only the candidate reads"])
def test_reading_constant_offsets_does_not_let_a_candidate_hard_code_them(service, forward):
    constant = "torch.tensor([0, 7, 20, 41, 50, 88, 100], device='cuda')"
    verdict = service.evaluate(
        summing(f"offsets.tolist()\noffsets = {constant}"), ragged(forward, constant), seed=1
    )
    assert verdict.stage == pb.STAGE_CORRECTNESS
    assert "other values in the integer inputs" in verdict.feedback


def test_a_candidate_that_reads_on_a_later_workload_gets_other_values_there(service):
    top = "n = 100\nWORKLOADS = [{'n': 100}, {'n': 200}]"
    inputs, names = "torch.rand(n), torch.ones(n, dtype=torch.bool), 2.0", "x, keep, _"
    masking = task("return 2 * x * keep if len(x) > 100 else 2 * x", top=top, inputs=inputs, parameters=names)
    code = candidate(f"len(x) > 100 and keep.tolist()\n{LAUNCH}return y", parameters=names)
    assert "other values in the integer inputs" in service.evaluate(code, masking).feedback


OFFSETS = "torch.tensor([0, 3, 9, 10, 14])"
LENGTHS = "torch.tensor([3, 6, 1, 4])"


@pytest.mark.parametrize(
    ("inputs", "holds"),
    [
        (f"{OFFSETS}, 6", lambda offsets: offsets.diff().max() <= 6),
        (f"{OFFSETS}, {LENGTHS}", lambda offsets, lengths: torch.equal(offsets.diff(), lengths)),
        (
            f"torch.tensor([[0, -1], [1, 2], [3, -1], [4, -1]]), {LENGTHS}",
            lambda table, lengths: torch.equal(table[:, 1] >= 0, lengths > 4),
        ),
    ],
    ids=["max_seqlen", "lengths", "page table"],
)
def test_the_inputs_of_a_ragged_batch_still_agree_when_they_are_rearranged(service, inputs, holds):
    plan = service.task_plan(task(inputs=f"torch.rand(14), {inputs}", parameters="x, *_"))
    maker, seen = InputMaker(plan, Device()), set()
    for seed in range(10):
        storages = maker.make(replace(Draws(seed).of_trial(), shuffled=True))
        _, *indices = map(tensors.tensor_on, storages, plan.draw.outputs)
        assert holds(*indices)
        seen.add(str(indices))
    assert len(seen) > 3


def test_an_output_whose_shape_follows_them_has_a_gradient(service):
    first = ragged("return x.tensor_split(offsets[1:-1].cpu())[2].tanh()")
    first.backward = True
    assert service.describe(first, skip_audit=True).gradients == ["input 0"]


def test_a_draw_that_two_inputs_share_is_the_same_on_host_and_device(service):
    top = "draw = lambda: ((torch.arange(256) < (n := torch.randint(9, 99, [1]))) * torch.rand(256), n)"
    padded = task("return x * 2", top=top, inputs="*draw()", parameters="x, n")
    code = candidate(
        "y = torch.zeros_like(x)\ndouble[(1,)](x, y, int(n), BLOCK=256)\nreturn y", parameters="x, n"
    )
    recorded = service.run(service.recorders.redrawn(service.run(service.recorders.task(padded)), pin_seed=3))
    assert len(recorded.plan.pins.draws) == 1
    assert "input 1" in service.describe(padded, skip_audit=True).readable_inputs
    verdict = service.evaluate(code, padded)
    assert verdict.correct, verdict.feedback


@pytest.mark.parametrize(
    "inputs",
    [
        "torch.rand(8), torch.rand(4)",
        "torch.rand(8), torch.randint(9, (70_000,))",
        "torch.rand(8), torch.randint(9, (4,), dtype=torch.int8)",
        "(x := torch.rand(8)), x.argmax()",
        "torch.randint(9, (8,)), torch.randint(9, (4,))",
    ],
    ids=["floats", "large", "quantised", "made of the floats", "nothing else is drawn"],
)
def test_a_candidate_reads_no_data(service, inputs):
    code = candidate(f"y.tolist()\n{LAUNCH}return y", parameters="x, y")
    verdict = service.evaluate(code, task(inputs=inputs, parameters="x, y"))
    assert "can't read device data" in verdict.feedback


def test_shapes_may_follow_from_a_draw(service):
    top = "def draw():\n    n = torch.randint(1, 60, (4,))\n    return torch.rand(int(n.sum())), n"
    forward = "return x * 2 + 0 * torch.repeat_interleave(n)[torch.arange(len(x)) >= 0] * F.one_hot(n).sum()"
    shaped = task(forward, top=top, inputs="*draw()", parameters="x, n")
    verdict = service.evaluate(candidate(parameters="x, n"), shaped)
    assert verdict.stage == pb.STAGE_CHECKED, verdict.feedback


AXPY = """\
@triton.jit
def axpy(x, y, out, alpha, beta):
    at = tl.arange(0, 256)
    tl.store(out + at, alpha * tl.load(x + at) + beta * tl.load(y + at))
"""


@pytest.mark.parametrize(
    ("scalars", "is_right"), [("alpha, beta", True), ("2.0, beta", False), ("alpha, 0.0", False)]
)
def test_the_floats_that_forward_takes_vary(service, scalars, is_right):
    names = "x, y, alpha, beta"
    scaled = task(
        "return alpha * x + beta * y", inputs="torch.rand(256), torch.rand(256), 2.0, 0.0", parameters=names
    )
    forward = f"axpy[(1,)](x, y, out := torch.empty_like(x), {scalars})\nreturn out"
    verdict = service.evaluate(candidate(forward, top=AXPY, parameters=names), scaled)
    assert verdict.correct == is_right
    assert is_right or "other values for the floats" in verdict.feedback


@pytest.mark.parametrize(
    ("forward", "value"),
    [
        ("return F.dropout(x, p) * 2", 0.0),
        ("assert p == 1\nreturn x * 2", 1.0),
        ("return x * 2 + (x * 0 + p - 1).sqrt()", 1.0),
    ],
    ids=["random", "raises", "NaN"],
)
def test_a_float_that_the_task_needs_as_it_is_stays(service, forward, value):
    fixed = task(forward, inputs=f"torch.rand(256), {value}", parameters="x, p")
    assert service.evaluate(candidate(parameters="x, p"), fixed).stage == pb.STAGE_CHECKED


def test_a_histogram_with_a_least_length_is_a_plain_operator(service):
    counting = task("return torch.bincount(x, minlength=16)", inputs="torch.randint(16, (500,))")
    plan = service.task_plan(counting)
    assert [op.name for op in flow.operators_in(plan.steady.steps)] == ["bincount"]
    assert not service.describe(counting).audit.findings


EXPERTS = """
    out = torch.zeros_like(x)
    for expert, layer in enumerate(self.experts):
        (rows,) = torch.where(x[:, :2].argmax(1) == expert)
        if len(rows):
            out.index_add_(0, rows, x[rows] * layer.weight)
    return out
"""
EXPERTS_INIT = "self.experts = nn.ModuleList(nn.LayerNorm(32, bias=False) for _ in range(2))"
ROUTED = """\
@triton.jit
def routed(x, first, second, y):
    row, at = x + tl.program_id(0) * 32, tl.arange(0, 32)
    weight = tl.where(tl.load(row) >= tl.load(row + 1), tl.load(first + at), tl.load(second + at))
    tl.store(y + tl.program_id(0) * 32 + at, tl.load(row + at) * weight)
"""


def operators(made):
    made.id = OPERATORS
    return made


@pytest.mark.parametrize(("second", "stage"), [(1, pb.STAGE_CHECKED), (0, pb.STAGE_CORRECTNESS)])
def test_a_reference_whose_shapes_depend_on_its_data_runs_as_python(service, second, stage):
    weights = f"self.experts[0].weight, self.experts[{second}].weight"
    code = candidate(
        f"routed[(8,)](x, {weights}, y := torch.empty_like(x))\nreturn y", top=ROUTED, init=EXPERTS_INIT
    )
    verdict = service.evaluate(code, operators(task(EXPERTS, init=EXPERTS_INIT)))
    assert verdict.stage == stage, verdict.feedback


def test_such_a_reference_has_a_backward_pass_and_an_audit(service):
    experts = operators(task(EXPERTS, init=EXPERTS_INIT))
    experts.backward = True
    description = service.describe(experts)
    assert description.gradients == ["input 0", "experts.0.weight", "experts.1.weight"]
    assert not description.audit.findings


def test_an_expert_that_the_recorded_run_passes_over_has_a_gradient(service):
    experts = operators(task(EXPERTS.replace("x[:, :2].argmax(1)", "x[:, 0].lt(0)"), init=EXPERTS_INIT))
    experts.backward = True
    assert "experts.1.weight" in service.describe(experts, skip_audit=True).gradients


def test_only_the_operators_tasks_may_run_as_python(service):
    description = service.describe(task(EXPERTS, init=EXPERTS_INIT))
    assert not description.runnable
    assert "only for tasks that the evaluator loaded" in description.reason


def test_an_output_whose_shape_depends_on_the_data_is_no_task(service):
    with pytest.raises(StatusError, match="no candidate could know it"):
        service.describe(operators(task("return x.masked_select(x > 0.5)")))


def test_that_python_runs_in_the_sandbox(service, tmp_path):
    forward = f"if not x.is_cuda:\n    open('{tmp_path}/escaped', 'w')\nreturn x * x.max().item()"
    with pytest.raises(StatusError, match="PermissionError"):
        service.describe(operators(task(forward)))
    assert not list(tmp_path.iterdir())
