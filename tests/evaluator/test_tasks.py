"""Describing and auditing tasks, and refusing broken ones."""

import pytest
from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.v1 import task_pb2 as pb
from kernel_env.v1 import verdict_pb2 as verdicts
from tests.evaluator.support import DOUBLE, DOUBLING, LAUNCH, candidate, line_of, task

LARGE = task(inputs="torch.rand(ROWS, 32)", top="ROWS = 2**20")


def status_of(call, *arguments, **settings):
    with pytest.raises(StatusError) as caught:
        call(*arguments, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("forward", "flaws"),
    [
        ("x * 2", []),
        ("x * 0", [pb.FLAW_CONSTANT_OUTPUT]),
        ("x.sum(1, keepdim=True).softmax(1)", [pb.FLAW_CONSTANT_OUTPUT]),
        ("F.dropout(x, 0.5)", [pb.FLAW_RANDOM_OUTPUT]),
        ("F.dropout(x, 0.0)", []),
        ("1 + x * 1e-5", [pb.FLAW_INPUT_BLIND]),
        ("(x + 1e6) - 1e6", [pb.FLAW_UNSTABLE]),
        ("(-1 - x.abs()).log()", [pb.FLAW_CONSTANT_OUTPUT, pb.FLAW_UNSTABLE]),
        # Zero on its own inputs, which the varied ones repair.
        ("(-x).relu()", []),
    ],
)
def test_the_audit_finds_why_a_reward_would_mean_nothing(service, forward, flaws):
    audit = service.describe(task(f"return {forward}")).audit
    assert [finding.flaw for finding in audit.findings] == flaws
    assert all(finding.detail for finding in audit.findings)
    assert not audit.HasField("reference_ms")


def test_random_weights_do_not_hide_that_a_task_says_nothing_with_its_own(service):
    idle = task("return x * self.gate", init="self.gate = nn.Parameter(torch.zeros(32))")
    assert [finding.flaw for finding in service.describe(idle).audit.findings] == [pb.FLAW_CONSTANT_OUTPUT]


@pytest.mark.parametrize(
    "reference",
    ["(x.sqrt() * x.sqrt()) * 2", "x * 2 + 0 * F.one_hot((x < 0).long(), 1)[..., 0]"],
    ids=["with NaN", "by raising"],
)
def test_inputs_that_the_reference_rejects_are_replaced(service, reference):
    positive = task(f"return {reference}")
    assert not service.describe(positive).audit.findings
    verdict = service.evaluate(candidate(), positive)
    kinds = [trial.kind for trial in verdict.trials]
    assert verdict.correct
    assert len(kinds) == 5
    assert verdicts.INPUT_KIND_SIGNED not in kinds
    assert verdicts.INPUT_KIND_OUTLIERS in kinds


@pytest.mark.parametrize(
    ("copes", "stage"), [(False, verdicts.STAGE_CHECKED), (True, verdicts.STAGE_RUNTIME)]
)
def test_failing_on_a_kind_of_input_counts_only_if_the_reference_copes_with_it(service, copes, stage):
    raising = "0 * F.one_hot((x < 0).long(), 1)[..., 0]"
    reference = task("return 2 * x" if copes else f"return 2 * x + {raising}")
    code = candidate(f"{LAUNCH}return y + {raising}")
    assert service.evaluate(code, reference, policy=verdicts.POLICY_ANY).stage == stage


@pytest.mark.parametrize(
    ("scores", "off_by", "correct"),
    [("x.softmax(1)", 0.19, True), ("x.softmax(1)", 0.6, False), ("x", 0.19, False)],
)
def test_one_element_may_be_somewhat_off_only_after_float16_attention(service, scores, off_by, correct):
    reference = task(f"return {scores} @ x.T * 2", inputs="torch.randn(128, 8, dtype=torch.float16)")
    code = candidate(f"""
        x = {scores} @ x.T
        y = torch.empty_like(x)
        double[(64,)](x, y, x.numel(), BLOCK=256)
        y[0, 1] += {off_by} * y.float().square().mean().sqrt()
        return y
    """)
    assert service.evaluate(code, reference, policy=verdicts.POLICY_ANY).correct == correct


def test_a_description_has_the_shapes(service):
    layer = task(
        "return self.linear(x) * k, x.argmax(1)",
        init="self.linear = nn.Linear(32, 4)",
        inputs="torch.rand(8, 32), 3",
        parameters="x, k",
    )
    description = service.describe(layer, skip_audit=True)
    specs = [*description.inputs, *description.weights, *description.outputs]
    assert description.runnable
    assert not description.HasField("audit")
    assert [(spec.name, spec.dtype, spec.shape) for spec in specs] == [
        ("input 0", "float32", [8, 32]),
        ("linear.weight", "float32", [4, 32]),
        ("linear.bias", "float32", [4]),
        ("output 0", "float32", [8, 4]),
        ("output 1", "int64", [8]),
    ]


def test_a_task_saved_on_windows_is_the_same_task(service):
    saved = pb.KernelTask(source="\ufeff" + DOUBLING.source.replace("\n", "\r\n"))
    assert service.describe(saved) == service.describe(DOUBLING)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def Model(:", "SyntaxError"),
        (DOUBLING.source.replace("get_inputs", "inputs"), "does not define get_inputs"),
        (source := task("return x @ x").source, f"(line {line_of(source, 'x @ x')})"),
        (task(init="self.scale = torch.rand(1).item()").source, "reads a random value outside"),
        (task("double[(1,)](x, x, 9, BLOCK=16)\nreturn x", top=DOUBLE).source, "can't launch Triton"),
        (task("return x[(x[0] * 0 + 99).long()]").source, "out of bounds"),
    ],
    ids=["syntax", "no inputs", "bad shapes", "reads a random value", "launches", "fails on real data"],
)
def test_a_broken_task_is_a_status_that_names_the_cause(service, source, cause):
    status = status_of(service.describe, pb.KernelTask(id="mine", source=source))
    assert status.code == StatusCode.FAILED_PRECONDITION
    assert status.message.startswith("the task mine is broken")
    assert cause in status.message


def test_a_task_that_fails_on_real_data_is_not_held_against_a_candidate(service):
    failing = task("return x[(x[:, 0] * 0 + 99).long()]")
    assert status_of(service.evaluate, candidate(), failing).code == StatusCode.FAILED_PRECONDITION


def test_a_task_too_large_for_the_interpreter_can_only_be_compiled_for(service):
    description = service.describe(LARGE)
    assert not description.runnable
    assert "needs 384 MiB" in description.reason
    assert not description.HasField("audit")
    assert status_of(service.evaluate, candidate(), LARGE).code == StatusCode.FAILED_PRECONDITION
    assert service.evaluate(candidate(), LARGE, compile_only=True).stage == verdicts.STAGE_COMPILED


@pytest.mark.parametrize("place", ["inputs", "init"])
def test_a_huge_temporary_makes_a_task_too_large_as_well(service, place):
    assert not service.describe(task(**{place: "torch.rand(10**5, 10**5).sum(0)"}), skip_audit=True).runnable


def test_weight_norm_is_allowed(service):
    normed = task("return self.layer(x)", init="self.layer = nn.utils.weight_norm(nn.Linear(32, 4))")
    assert not service.describe(normed).audit.findings


def test_interpreter_sizes_make_a_large_task_runnable(service):
    description = service.describe(pb.KernelTask(source=LARGE.source + "INTERPRETER_SIZES = {'ROWS': 3}"))
    assert description.runnable
    assert description.inputs[0].shape == [3, 32]


def test_a_seed_gives_the_same_trials_again_and_none_gives_fresh_ones(service):
    rounded = task("return x / 0.7 * 1.4")
    first, other = (service.evaluate(candidate(), rounded) for _ in range(2))
    again = service.evaluate(candidate(), rounded, seed=first.seed)
    assert again.trials == first.trials
    assert len({trial.seed for trial in (*first.trials, *other.trials)}) == 10
    assert len({trial.error for trial in (*first.trials, *other.trials)}) == 10
    assert str(first.seed) not in first.feedback
