"""Python that asks what only a compiler or a GPU knows gets the true answer, or a refusal with its line."""

import pytest
import triton

from kernel_env.v1 import verdict_pb2 as pb
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, line_of, task

SCALE = DOUBLE.replace("n, BLOCK", "n, factor, BLOCK").replace("* 2", "* factor")
SCALED = task("return x * self.w", init="self.w = nn.Parameter(torch.tensor(0.5))")


def test_a_handle_has_the_compiled_kernels_own_figures(service):
    (kernel,) = service.compile(service.plan(candidate()))
    forward = f"""
        y = torch.empty_like(x)
        kernel = double.warmup(x, y, 256, BLOCK=256, grid=(1,))
        kernel._init_handles()
        assert (kernel.n_regs, kernel.n_spills, kernel.metadata.shared) == ({kernel.registers}, 0, 0)
        kernel[(1, 1, 1)](x, y, 256, 256)
        return y
    """
    verdict = service.evaluate(candidate(forward))
    assert 0 < kernel.registers < 32
    assert (verdict.stage, verdict.triton_version) == (pb.STAGE_CHECKED, triton.__version__)


def test_the_best_config_is_one_that_can_run(service):
    configs = "[triton.Config({'BLOCK': 256}, num_warps=count) for count in (64, 2)]"
    forward = (
        "y = torch.empty_like(x)\ndouble[(1,)](x, y, 256)\nreturn y[: 4 * double.best_config.num_warps] * 1"
    )
    code = candidate(forward, top=f"@triton.autotune({configs}, [])\n{DOUBLE}")
    assert service.evaluate(code, policy=pb.POLICY_ANY).stage == pb.STAGE_CHECKED


def test_a_time_may_be_printed_but_decides_nothing(service):
    top = f"{DOUBLE}\nimport triton.testing\nms = triton.testing.do_bench(dict, quantiles=[0.5, 0.2])[0]\n"
    assert service.plan(candidate(top=top + "print(f'{1e3 * ms / 2:.2f}')")).steady.steps
    rejection = service.rejection(code := candidate(top=top + "FAST = min(ms, ms)"))
    assert (rejection.stage, rejection.line) == (pb.STAGE_FORMAT, line_of(code, "FAST"))
    assert "triton.autotune" in rejection.message


@pytest.mark.parametrize(
    ("factor", "stage"), [("float(self.w.item())", pb.STAGE_CHECKED), ("1 / self.w.item()", pb.STAGE_RUNTIME)]
)
def test_a_scalar_parameter_reaches_a_kernel_through_item_only_as_it_is(service, factor, stage):
    forward = f"y = torch.empty_like(x)\ndouble[(1,)](x, y, 256, {factor}, BLOCK=256)\nreturn y"
    code = candidate(forward, top=SCALE, init="self.w = nn.Parameter(torch.tensor(0.5))")
    verdict = service.evaluate(code, SCALED)
    assert verdict.stage == stage
    assert verdict.correct or f"line {line_of(code, 'item')}" in verdict.feedback


def test_launch_options_reach_the_compiler_or_are_refused(service):
    def launched_with(options):
        return candidate(LAUNCH.replace("256", f"256, {options}") + "return y")

    plan = service.plan(launched_with("launch_pdl=True, enable_reflect_ftz=False"))
    assert plan.kernels[0].options == {"enable_reflect_ftz": 0}
    assert service.compile(plan)[0].overlaps_previous
    assert "ptx_options is not supported" in service.rejection(launched_with("ptx_options='-O0'")).message


def test_an_address_may_be_a_kernels_argument_but_not_an_operators(service):
    top = DOUBLE.replace("tl.load(source +", "tl.load(source.to(tl.pointer_type(tl.float32)) +")
    forward = "y = torch.empty_like(x)\ndouble[(1,)](x.data_ptr(), y, 256, BLOCK=256)\nreturn y"
    assert service.evaluate(candidate(forward, top=top)).stage == pb.STAGE_CHECKED
    rejection = service.rejection(candidate("return torch.arange(4, device=x.device) + x.data_ptr()"))
    assert "build the table at once" in rejection.message
