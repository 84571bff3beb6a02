"""Several workloads, another precision, and the other ways in which a task says what to judge."""

import pytest
from grpc import StatusCode

from evaluator_service.verdict import workloads
from kernel_env.errors import StatusError
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.task_pb2 import PRECISION_BF16, PRECISION_FP16, KernelTask, WorkloadDescription
from kernel_env.verdicts import make_verdict
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, task

SIZES = "n = 64\nWORKLOADS = [{'n': 64}, {'n': 131}]\nHIDDEN_WORKLOADS = [{'n': 197}]"
SEVERAL = task(inputs="torch.rand(n)", top=SIZES)


def changed(original, **fields):
    copy = KernelTask(**fields)
    copy.MergeFrom(original)
    return copy


def refusal(service, broken):
    with pytest.raises(StatusError) as caught:
        service.describe(broken, skip_audit=True)
    assert caught.value.code is StatusCode.FAILED_PRECONDITION
    return caught.value.message


def test_a_right_kernel_is_judged_on_each_workload(service):
    verdict = service.evaluate(candidate(), SEVERAL)
    assert verdict.stage == pb.STAGE_CHECKED
    assert [(each.name, each.hidden) for each in verdict.workloads] == [
        ("n=64", False),
        ("n=131", False),
        ("", True),
    ]
    described = service.describe(SEVERAL).workloads
    assert [list(each.inputs[0].shape) for each in described] == [[64], [131], [197]]


def test_a_hard_coded_size_fails_on_the_workload_that_shows_it(service):
    verdict = service.evaluate(candidate(LAUNCH.replace("x.numel()", "64") + "return y"), SEVERAL)
    assert [each.stage for each in verdict.workloads] == [pb.STAGE_CHECKED, pb.STAGE_CORRECTNESS]
    assert not verdict.correct
    assert "This is on n=131" in verdict.feedback


def test_feedback_gives_no_hidden_size_away(service):
    code = candidate(f"assert len(x) in (64, 131), len(x)\n{LAUNCH}return y")
    verdict = service.evaluate(code, SEVERAL)
    assert verdict.stage == pb.STAGE_RUNTIME
    assert "not shown" in verdict.feedback
    assert "197" not in verdict.feedback + str(verdict.workloads)


def test_workloads_that_shrink_to_the_same_sizes_are_judged_once(service):
    top = SIZES.replace("197}", "197, 'INTERPRETER_SIZES': {'n': 5}}") + "\nINTERPRETER_SIZES = {'n': 9}"
    described = service.describe(task(inputs="torch.rand(n)", top=top), skip_audit=True).workloads
    assert [(each.name, each.hidden) for each in described] == [("n=9", False), ("n=5", True)]


@pytest.mark.parametrize(
    ("top", "cause"),
    [
        ("n = 4\nWORKLOADS = {'n': 5}", "must be a list of dicts"),
        ("n = 4\nWORKLOADS = [{'m': 5}]", "sets 'm', which the module neither defines nor uses"),
        ("n = 4\nWORKLOADS = [{'n': n} for n in range(200)]", "200 workloads, and 128 are the most"),
        ("n = 4\nWORKLOADS = [{'n': 5}, {'n': -1}]", "(workload 2, line"),
    ],
)
def test_bad_workloads_are_refused_with_the_cause(service, top, cause):
    assert cause in refusal(service, task(inputs="torch.rand(n)", top=top))


def test_the_speedup_is_the_geometric_mean_and_feedback_gives_each():
    def timed(speedup, **more):
        verdict = make_verdict(pb.STAGE_TIMED, "Its own feedback.")
        verdict.MergeFrom(pb.Verdict(speedup=speedup, candidate_ms=1 / speedup, triton_share=1, **more))
        return verdict

    described = [WorkloadDescription(name="n=1"), WorkloadDescription(name="n=77", hidden=True)]
    verdict = workloads.merged(described, [timed(0.5, compiled_reference_ms=1), timed(8, suspicious=True)])
    assert (verdict.speedup, verdict.candidate_ms) == pytest.approx((2, 0.5))
    assert verdict.suspicious
    assert not verdict.HasField("compiled_reference_ms")
    assert [each.speedup for each in verdict.workloads] == [0.5, 8]
    assert "n=1: 0.5x" in verdict.feedback
    assert "not shown: 8x\n" in verdict.feedback
    assert "77" not in verdict.feedback


SCALE = """\
@triton.jit
def scale(source, weight, target, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    values = tl.load(source + offsets, mask=offsets < n).to(tl.float32)
    tl.store(target + offsets, values * tl.load(weight + offsets % 32).to(tl.float32), mask=offsets < n)
"""
SCALING = "y = torch.empty_like(x)\nscale[(1,)](x, self.{}, y, x.numel(), BLOCK=256)\nreturn y"


@pytest.mark.parametrize(("precision", "dtype"), [(PRECISION_FP16, "float16"), (PRECISION_BF16, "bfloat16")])
def test_precision_casts_inputs_and_weights_of_both_modules(service, precision, dtype):
    init = "self.weight = nn.Parameter(torch.ones(32))"
    inputs = "torch.rand(8, 32), torch.randint(9, (3,))"
    cast = changed(
        task("return x * self.weight", init=init, inputs=inputs, parameters="x, _"), precision=precision
    )
    described = service.describe(cast)
    specs = (*described.inputs, *described.weights, *described.outputs)
    assert [spec.dtype for spec in specs] == [dtype, "int64", dtype, dtype]
    assert not described.audit.findings

    # A copy that `__init__` makes of a renamed weight still follows the reference's.
    own = "self.w = nn.Parameter(torch.ones(32))\nself.register_buffer('copy', self.w.data.clone())"
    forward = f"assert self.copy.dtype == x.dtype\n{SCALING.format('copy')}"
    verdict = service.evaluate(candidate(forward, top=SCALE, init=own, parameters="x, _"), cast)
    assert verdict.stage == pb.STAGE_CHECKED, verdict.feedback


def test_a_task_imports_its_siblings_and_a_candidate_does_not(service):
    modules = {"maths.twice": "from . import FACTOR\ndef twice(x): return x * FACTOR", "maths": "FACTOR = 2"}
    importing = changed(task("return twice(x)", top="from maths.twice import twice"), modules=modules)
    assert service.evaluate(candidate(), importing).stage == pb.STAGE_CHECKED
    verdict = service.evaluate(candidate(top=f"import maths\n{DOUBLE}"), importing)
    assert "No module named 'maths'" in verdict.feedback


@pytest.mark.parametrize("precision", [0, PRECISION_FP16])
def test_a_lazy_layers_weights_reach_the_candidate(service, precision):
    lazy = task(
        "return self.norm(x) - self.norm.bias", init="self.norm = nn.LazyBatchNorm1d(eps=1e-9).eval()"
    )
    lazy.precision = precision
    code = candidate(SCALING.format("norm.weight"), top=SCALE, init="self.norm = nn.BatchNorm1d(32)")
    verdict = service.evaluate(code, lazy)
    assert verdict.stage == pb.STAGE_CHECKED, verdict.feedback


@pytest.mark.parametrize(("factor", "stage"), [("2.0", pb.STAGE_CHECKED), ("2.1", pb.STAGE_CORRECTNESS)])
def test_the_interpreter_computes_in_bfloat16(service, factor, stage):
    centred = changed(task("return x * 2 - x.sum() / 256"), precision=PRECISION_BF16)
    kernel = DOUBLE.replace("values * 2", f"values * {factor} - tl.sum(values) / 256")
    assert service.evaluate(candidate(top=kernel), centred).stage == stage
