"""What the judge takes for right. Torch does the work here, under `any`, beside a kernel that doubles."""

import pytest
from grpc import StatusCode

from evaluator_service.plan import trials
from kernel_env.errors import StatusError
from kernel_env.v1 import verdict_pb2 as pb
from tests.evaluator import plans
from tests.evaluator.support import candidate, task

TOKEN = "spare = torch.empty(8, device=x.device)\ndouble[(1,)](torch.zeros_like(spare), spare, 8, BLOCK=8)\n"


def verdict_for(service, reference, ours, *, init="", inputs="torch.rand(8, 32)", parameters="x", seed=0):
    """`ours` is statements that end by setting y."""
    code = candidate(f"{ours}\n{TOKEN}return y + spare[0].to(y.dtype)", init=init, parameters=parameters)
    given = task(reference, init=init, inputs=inputs, parameters=parameters)
    return service.evaluate(code, given, policy=pb.POLICY_ANY, seed=seed)


@pytest.mark.parametrize(("factor", "correct"), [(1.0005, True), (1.02, False)])
def test_a_constant_part_of_the_output_earns_no_allowance(service, factor, correct):
    verdict = verdict_for(service, "return 1000 + x", f"y = 1000 + (x - 0.5) * {factor} + 0.5")
    assert verdict.correct == correct
    assert verdict.trials[0].signal == pytest.approx(0.29 / 1000, rel=0.2)


def test_rows_that_differ_by_a_constant_are_no_signal(service):
    table = "100 * torch.arange(8.0, device=x.device)[:, None]"
    assert not verdict_for(service, f"return x + {table}", f"y = 0.95 * x + {table}").correct


@pytest.mark.parametrize("seed", range(3))
def test_a_trial_that_a_drawn_bias_saturates_is_drawn_again(service, seed):
    init = "self.bias = nn.Parameter(torch.randn(1))"
    reference = "return (x.sigmoid() / 4 + self.bias).clamp(-0.5, 0.5)"
    wrong = verdict_for(
        service, reference, "y = (x.sigmoid() / 5 + self.bias).clamp(-0.5, 0.5)", init=init, seed=seed
    )
    assert wrong.stage == pb.STAGE_CORRECTNESS


def test_a_task_without_any_signal_gives_no_verdict(service):
    with pytest.raises(StatusError, match="does not depend on its inputs") as caught:
        verdict_for(service, "return x - x", "y = torch.zeros_like(x)")
    assert caught.value.code == StatusCode.FAILED_PRECONDITION


@pytest.mark.parametrize(
    ("init", "reference", "ours"),
    [
        ("self.w = nn.Parameter(torch.full([1], 0.25))", "x * self.w", "x * 0.25"),
        ("self.w = nn.Parameter(torch.ones(1))", "(x * self.w).amax(1)", "x.amax(1) * self.w"),
        ("self.w = nn.Parameter(1e-7 * torch.randn(32, 32))", "x + x @ self.w", "x.clone()"),
        (
            "self.a = nn.Linear(32, 8)\nself.b = __import__('copy').deepcopy(self.a)",
            "self.a(x) + self.b(x)",
            "2 * self.a(x)",
        ),
    ],
    ids=["a lone slope", "a lone sign", "a tiny matrix", "a copied layer"],
)
def test_every_weight_matters_in_some_trial(service, init, reference, ours):
    assert verdict_for(service, f"return {reference}", f"y = {ours}", init=init).stage == pb.STAGE_CORRECTNESS


def test_a_weight_that_must_be_positive_stays_so_and_is_still_resized(service):
    init = "self.w = nn.Parameter(torch.ones(32))"
    verdict = verdict_for(service, "return x * self.w.sqrt()", "y = x * self.w**0.5", init=init)
    assert verdict.correct
    assert [trial.weights for trial in verdict.trials[3:]] == [pb.WEIGHT_KIND_VARIED, pb.WEIGHT_KIND_OPPOSITE]


@pytest.mark.parametrize(
    ("second", "reference", "ours"),
    [
        ("torch.zeros(8, 32)", "x + other", "x.clone()"),
        ("torch.ones(8, 32, dtype=torch.bool)", "x * other", "x.clone()"),
        ("torch.arange(32).repeat(8, 1)", "x.gather(1, other)", "x.clone()"),
        ("torch.full([8, 1], 32)", "x * (torch.arange(32, device=x.device) < other)", "x.clone()"),
        ("torch.randn(8, 32)", "(x * other).amin(1)", "(x * other).amin(1).clamp(max=0)"),
        ("torch.rand(8, 32) + 0.5", "x.relu() * other.rsqrt()", "x * other.rsqrt()"),
        ("torch.rand(8, 32) > 0.5", "x.masked_fill(other, -1e9)", "(0 * x).masked_fill(other, -1e9)"),
        ("20000 * torch.arange(8.0)[:, None]", "x + other", "x / 2 + other"),
    ],
    ids=[
        "a state of zeros",
        "a mask of ones",
        "positions",
        "lengths",
        "a minimum that starts at zero",
        "a sign beside a root",
        "scores beside a large fill",
        "a small part beside a fixed input",
    ],
)
def test_no_input_can_be_taken_for_granted(service, second, reference, ours):
    settings = {"inputs": f"torch.rand(8, 32), {second}", "parameters": "x, other"}
    assert (
        verdict_for(service, f"return {reference}", f"y = {ours}", **settings).stage == pb.STAGE_CORRECTNESS
    )


AVERAGE = "self.register_buffer('mean', torch.zeros(32))"
REPLACED = "self.mean = 0.999 * self.mean + 0.001 * x[0]"


@pytest.mark.parametrize(
    ("reference", "ours", "correct"),
    [
        ("self.mean.lerp_(x[0], 0.001)", "", False),
        ("self.mean.lerp_(x[0], 0.001)", REPLACED, True),
        (REPLACED, "self.mean.lerp_(x[0], 0.001)", True),
        (REPLACED, "self.mean.lerp_(x[0], 0.0012)", False),
    ],
)
def test_a_buffer_must_be_updated_even_slightly_in_place_or_not(service, reference, ours, correct):
    verdict = verdict_for(service, f"{reference}\nreturn x * 2", f"{ours}\ny = x * 2", init=AVERAGE)
    assert verdict.correct == correct
    assert correct or "updates mean" in verdict.feedback


@pytest.mark.parametrize(
    ("update", "correct"), [("self.h = y", True), ("self.h = y if self.h is None else self.h", False)]
)
def test_a_state_that_starts_as_none_counts_once_the_next_call_reads_it(service, update, correct):
    step = "y = x.tanh() if self.h is None else (x + self.h).tanh()\n"
    verdict = verdict_for(
        service, step + "self.h = y\nreturn y * 2", f"{step}{update}\ny = y * 2", init="self.h = None"
    )
    assert verdict.correct == correct, verdict.feedback


@pytest.mark.parametrize(
    ("reference", "ours"),
    [
        ("other.add_(x, alpha=-0.003)", ""),
        ("other[:1] = x[:1] * 2", "other[:1] = x[:1] * 2.1"),
    ],
    ids=["an update near rounding", "one row of many"],
)
def test_an_effect_is_judged_by_what_the_call_writes(service, reference, ours):
    settings = {"inputs": f"{HALVES}, {HALVES}", "parameters": "x, other"}
    verdict = verdict_for(service, f"{reference}\nreturn x.sum(1)", f"{ours}\ny = x.sum(1)", **settings)
    assert "updates input 1" in verdict.feedback


def test_a_second_moment_that_starts_at_zero_is_never_made_negative(service):
    init, step = "self.register_buffer('v', torch.zeros(8, 32))", "self.v.mul_(0.99).add_(0.01 * x * x)\n"
    reference, ours = (
        step + "return x / (self.v.sqrt() + 1e-3)",
        step + "y = x / (self.v.abs().sqrt() + 1e-3)",
    )
    assert verdict_for(service, reference, ours, init=init).correct


def test_only_any_leaves_out_the_running_statistics_and_a_description_names_them(service):
    init, ours = (
        "self.norm = nn.BatchNorm1d(32)",
        "y = F.batch_norm(x, None, None, *self.norm.parameters(), True)",
    )
    assert verdict_for(service, "return self.norm(x)", ours, init=init).correct
    description = service.describe(task("return self.norm(x.mul_(2))", init=init), skip_audit=True)
    assert description.effects == ["input 0"]
    assert description.statistics == ["norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]


TIED = "torch.randint(12, (64, 32)).half()"
QUANTISED = "return (x / (x.abs().amax(1, keepdim=True) / 127)).round().clamp(-127, 127).to(torch.int8)"
IN_FLOAT32 = "x = x.float()\nx = x / (x.abs().amax(1, keepdim=True) / 127)\n"
ROUTED = "y = (x.float() @ x.float().T).softmax(0).topk(4)[1]"
HALVES = "torch.randn(64, 64, dtype=torch.bfloat16)"


@pytest.mark.parametrize(
    ("inputs", "reference", "ours", "correct"),
    [
        (
            TIED,
            "return x.topk(4)[1]",
            "y = x.sort(dim=1, descending=True, stable=True)[1][:, :4].clone()",
            True,
        ),
        (TIED, "return x.argmax(1)", "y = 31 - x.flip(1).argmax(1)", True),
        (TIED, "return x.topk(4)[1]", "y = (x[:, None] == x.topk(4)[0][..., None]).int().argmax(2)", False),
        (TIED, "return x.argmax(1)", "y = x[:, :31].argmax(1)", False),
        (TIED, "return x.argsort(0)", "y = (x + torch.rand_like(x) / 2).argsort(0)", True),
        (TIED, "return x.argsort(stable=True)", "y = (x + torch.rand_like(x) / 2).argsort()", False),
        (TIED, "return x.argmax(1)", "y = (x.argmax(1) + 31 - x.flip(1).argmax(1)) // 2", False),
        (HALVES, "return (x @ x.T).softmax(0).topk(4)[1]", ROUTED, True),
        (HALVES, "return (x @ x.T).softmax(0).topk(4)[1]", ROUTED + "\ny[0, 3] = 10**6", False),
        (
            HALVES,
            "return (x.float().sigmoid() * 255).round().byte()",
            "y = (x.float().sigmoid() * 255).byte()",
            False,
        ),
        (HALVES, QUANTISED, IN_FLOAT32 + "y = x.round().to(torch.int8)", True),
        (HALVES, QUANTISED, IN_FLOAT32 + "y = x.to(torch.int8)", False),
        (
            HALVES,
            "return (x @ x.T).softmax(1) @ x",
            "w = x.float()\ny = ((w @ w.T).softmax(1) @ w).to(x.dtype)",
            True,
        ),
        (HALVES, "return x.tanh()", "y = (1.03 * x.float().tanh()).to(x.dtype)", False),
    ],
    ids=[
        *("ties, first first", "ties, last first", "ties, one index twice", "a column left out"),
        *("ties in any order", "ties in a stable sort", "between two ties"),
        *("a router in float32", "an index out of range", "truncated in float32"),
        *("rounded more exactly", "truncated", "more exact than bfloat16", "3% off in bfloat16"),
    ],
)
def test_close_calls_may_go_either_way_and_nothing_else_may(service, inputs, reference, ours, correct):
    verdict = verdict_for(service, reference, ours, inputs=inputs)
    assert verdict.correct == correct, verdict.feedback


def test_a_trial_gives_up_one_variation_at_a_time_and_ends_as_the_task_was_written():
    plan, seen = plans.task(), []
    given = trials.trials_for(plan)
    while given is not None:
        seen.append((given[3].inputs, given[3].weights, given[3].shuffled))
        given = trials.with_milder(plan, given, 3)
    assert seen[:2] == [
        (kind, pb.WEIGHT_KIND_VARIED, True) for kind in (pb.INPUT_KIND_SIGNED, pb.INPUT_KIND_TASK)
    ]
    assert seen[-1] == (pb.INPUT_KIND_TASK, pb.WEIGHT_KIND_TASK, False)
    assert len(set(seen)) == len(seen) == 8
