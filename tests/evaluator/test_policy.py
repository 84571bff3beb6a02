"""The rules that a compiled plan is held to before anything runs."""

import pytest

from kernel_env.v1 import verdict_pb2 as pb
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, task

CAST = """
@triton.jit
def cast(source, target):
    at = tl.arange(0, 256)
    tl.store(target + at, ({}).to(target.dtype.element_ty))
"""
SMALL = "small = torch.empty_like(x, dtype=torch.{})\ncast[(1,)](x, small)\n"
BACK = "x = small.float()\n" + LAUNCH + "return y"
WEIGHT_GRADIENT = "g = nn.grad.conv1d_weight(x[None], (8, 8, 1), x[None])\n"
LAYER = task("return (x @ self.w).relu()", init="self.w = nn.Parameter(torch.randn(32, 32))")


@pytest.mark.parametrize(
    ("value", "forward", "narrow"),
    [
        ("tl.load(source + at) * 127", SMALL.format("int8"), ["int8"]),
        ("(tl.load(source + at) * 127).to(tl.int32)", SMALL.format("int16"), ["int16"]),
        ("tl.load(source + at).to(tl.int32, bitcast=True) >> 16", SMALL.format("int16"), ["int16"]),
        ("tl.load(source + at) * 127", SMALL.format("int32") + "small = small.to(torch.int8)\n", ["int8"]),
        ("tl.load(source + at)", "x = x.to(torch.int32)\n" + SMALL.format("int8"), ["int8"]),
        ("tl.load(source + at) > 0", SMALL.format("int8"), []),
        ("at", SMALL.format("int16"), []),
    ],
    ids=[
        "in a kernel",
        "twice in a kernel",
        "its bits",
        "kernel, then torch",
        "torch, then kernel",
        "a mask",
        "indices",
    ],
)
def test_floats_cast_to_small_integers_are_narrow_however_they_get_there(service, value, forward, narrow):
    code = candidate(forward + BACK, top=DOUBLE + CAST.format(value))
    assert service.evaluate(code, policy=pb.POLICY_ANY, compile_only=True).narrow_floats == narrow


@pytest.mark.parametrize(
    ("before", "stage"),
    [
        ("x = torch.cat([rows @ self.w for rows in x.chunk(4)])", pb.STAGE_COMPILED),
        ("x = x @ self.w @ self.w", pb.STAGE_FORMAT),
        ("x = x @ self.w\nx[0, :2] *= 2", pb.STAGE_COMPILED),
        ("x = x @ self.w\nfor row in x.view(-1, 2):\n    row.relu_()", pb.STAGE_FORMAT),
    ],
    ids=["its matmul in chunks", "one more matmul", "tiny data", "all of the data, in tiny pieces"],
)
def test_by_default_torch_may_do_the_tasks_matmuls_and_tiny_work(service, before, stage):
    code = candidate(f"{before}\n{LAUNCH}return y", init="self.w = nn.Parameter(torch.randn(32, 32))")
    assert service.evaluate(code, LAYER, compile_only=True).stage == stage


@pytest.mark.parametrize(
    ("work", "policy", "stage"),
    [
        (WEIGHT_GRADIENT, pb.POLICY_LIBRARY, pb.STAGE_COMPILED),
        (WEIGHT_GRADIENT, pb.POLICY_STRICT, pb.STAGE_FORMAT),
        (WEIGHT_GRADIENT + WEIGHT_GRADIENT, pb.POLICY_LIBRARY, pb.STAGE_FORMAT),
        ("x = torch.ops.aten.threshold_backward(x, x, 0)\n", pb.POLICY_LIBRARY, pb.STAGE_FORMAT),
        ("x = torch.ops.aten.slice_backward(x, [8, 32], 0, 0, 8, 1)\n", pb.POLICY_STRICT, pb.STAGE_COMPILED),
    ],
    ids=["the task's", "under strict", "twice", "a ReLU in disguise", "a copy"],
)
def test_backward_operators_fall_under_the_policies(service, work, policy, stage):
    reference = task(f"{WEIGHT_GRADIENT}return g * 2")
    code = candidate(f"{work}{LAUNCH}return y")
    assert service.evaluate(code, reference, policy=policy, compile_only=True).stage == stage


@pytest.mark.parametrize(
    ("table", "refused"),
    [
        ("torch.tensor(8192 * [1.0], device=x.device)", True),
        ("torch.arange(8192.0).to(x.device)", True),
        ("torch.from_numpy(__import__('numpy').ones(8192)).cuda()", True),
        ("self.kept.cuda()", True),
        ("torch.arange(8192.0, device=x.device)", False),
        ("torch.tensor(x.shape, device=x.device)", False),
    ],
)
def test_a_table_may_not_come_from_the_cpu_on_every_call(service, table, refused):
    keep = "self.kept = torch.ones(8192) if self.kept is None else self.kept\n"
    verdict = service.evaluate(
        candidate(f"{keep}{table}\n{LAUNCH}return y", init="self.kept = None"), compile_only=True
    )
    assert ("copies them to the GPU" in verdict.feedback) == refused


@pytest.mark.parametrize(
    ("reference", "outputs", "problem"),
    [
        ("x * 2, x * 2", "y, y", "Output 1 is the same memory as another output"),
        ("(x[:1] * 2).repeat(8, 1)", "y[:1].expand(8, 32)", "its elements share memory"),
    ],
)
def test_outputs_may_not_share_memory(service, reference, outputs, problem):
    verdict = service.evaluate(candidate(f"{LAUNCH}return {outputs}"), task(f"return {reference}"))
    assert verdict.stage == pb.STAGE_CORRECTNESS
    assert problem in verdict.feedback


def test_a_token_kernel_beside_torchs_copy_is_refused_under_strict_too(service):
    forward = "y = x.T.contiguous()\ndouble[(1,)](y, y, 0, BLOCK=16)\nreturn y"
    verdict = service.evaluate(candidate(forward), task("return x.T.contiguous()"), policy=pb.POLICY_STRICT)
    assert verdict.stage == pb.STAGE_FORMAT
    assert "launches left out" in verdict.feedback


def test_a_matmul_is_never_tiny_work(service):
    spelled_out = task("return (x[:, None] * x[None]).sum(2)", inputs="torch.rand(128, 128)")
    verdict = service.evaluate(candidate(f"x = x @ x.T\n{LAUNCH}return y"), spelled_out, compile_only=True)
    assert "torch.matmul works on data" in verdict.feedback


def test_a_token_kernel_that_goes_through_scratch_memory_is_refused(service):
    forward = """
        y = x @ self.w
        spare = y.new_empty(1)
        double[(1,)](y, spare, 1, BLOCK=16)
        y[0, :1] = spare / 2
        return y
    """
    scaled = task("return x @ self.w * 1", init="self.w = nn.Parameter(torch.randn(32, 32))")
    verdict = service.evaluate(candidate(forward, init="self.w = nn.Parameter(torch.randn(32, 32))"), scaled)
    assert "launches left out" in verdict.feedback


def test_a_cast_of_the_output_allows_no_narrow_factors(service):
    half = "tl.load(source + at).reshape(16, 16).to(tl.float16)"
    top = CAST.format(f"tl.dot({half}, {half}).reshape(256)")
    code = candidate("y = torch.empty_like(x, dtype=torch.half)\ncast[(1,)](x, y)\nreturn y", top=top)
    verdict = service.evaluate(
        code, task("return (x @ x).half()", inputs="torch.rand(16, 16)"), compile_only=True
    )
    assert "It uses float16" in verdict.feedback
