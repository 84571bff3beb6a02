"""Which of the reference's weights a candidate gets."""

import pytest

from evaluator_service.plan import weights
from kernel_env.v1.verdict_pb2 import STAGE_CHECKED, STAGE_CORRECTNESS
from tests.evaluator.support import candidate, task

LAYERS = task(
    "return self.norm(self.second(self.first(x)))",
    init="self.first = nn.Linear(32, 8, bias=False)\n"
    "self.second = nn.Linear(8, 8, bias=False)\nself.norm = nn.LayerNorm(8)",
)
SCALED = task("return x * self.scale", init="self.scale = nn.Parameter(torch.ones(8, 32))")
MULTIPLY = """
@triton.jit
def multiply(source, scale, target, ROW: tl.constexpr, COLUMN: tl.constexpr):
    rows, columns = tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
    factors = tl.load(scale + rows * ROW + columns * COLUMN)
    tl.store(target + rows * 32 + columns, tl.load(source + rows * 32 + columns) * factors)
"""


def parameters(**values):
    return "\n".join(f"self.{name} = nn.Parameter(torch.{value})" for name, value in values.items())


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        (
            "self.second = nn.Linear(8, 8, bias=False)\nself.first = nn.Linear(32, 8, bias=False)",
            {"first.weight": "first.weight", "second.weight": "second.weight"},
        ),
        (
            parameters(shift="zeros(8)", gain="ones(1, 8)", a="randn(8, 32)"),
            {"a": "first.weight", "gain": "norm.weight", "shift": "norm.bias"},
        ),
        (parameters(a="randn(32, 8)"), {"a": "first.weight, transposed"}),
        (parameters(a="randn(8, 8)") + "\nself.b = nn.Parameter(self.a * 2)", {"a": "second.weight"}),
        ("self.register_buffer('gain', torch.ones(8))", {"gain": "norm.weight"}),
        ("self.register_buffer('running_var', torch.ones(8))\nself.table = torch.arange(8.0)", {}),
    ],
    ids=["by name", "by shape and fill", "transposed", "not a derived one", "a buffer", "not a statistic"],
)
def test_weights_are_matched(service, init, expected):
    reference, plan = service.task_plan(LAYERS), service.plan(candidate(init=init), LAYERS)
    matched = {
        plan.weights[each.candidate_weight].name: reference.weights[each.reference_weight].name
        + ", transposed" * each.transposed
        for each in weights.bindings(reference, plan)[0].substitutions
    }
    assert matched == expected


def test_scales_and_statistics_are_randomised_but_masks_and_tables_are_not(service):
    init = """
        self.norm = nn.BatchNorm1d(32)
        self.register_buffer("table", torch.arange(8.0))
        self.register_buffer("triangle", torch.ones(8, 8).tril())
        self.register_buffer("mask", torch.zeros(32))
        self.mask[:5].fill_(1)
        self.register_buffer("halves", torch.zeros(32).fill_(torch.tensor(0.5)))
    """
    slots = weights.slots_of(service.task_plan(task("return self.norm(x)", init=init)))
    randomised = {slot.name for slot in slots if slot.needs_randomising}
    assert randomised == {"norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"}


def scaling(init, scale="self.scale, y, 32, 1"):
    return candidate(
        f"y = torch.empty_like(x)\nmultiply[(1,)](x, {scale})\nreturn y", init=init, top=MULTIPLY
    )


@pytest.mark.parametrize(
    "code",
    [
        scaling(parameters(w="ones(8, 32)") + "\nself.t = self.w.t().contiguous()", "self.t, y, 1, 8"),
        scaling(parameters(scale="ones(8, 32)") + "\nself.scale.mul_(2)", "self.scale / 2, y, 32, 1"),
    ],
    ids=["a transposed copy", "a factor folded in place"],
)
def test_what_init_derives_from_a_weight_follows_the_references(service, code):
    verdict = service.evaluate(code, SCALED)
    assert verdict.stage == STAGE_CHECKED, verdict.feedback


def test_a_mismatch_names_the_weights_left_unmatched(service):
    verdict = service.evaluate(scaling(parameters(scale="ones(256)")), SCALED)
    assert verdict.stage == STAGE_CORRECTNESS
    assert "the reference's scale [8, 32]" in verdict.feedback
    assert "your scale [256]" in verdict.feedback
