"""Less common ways to write a right module, each of which works on a GPU."""

import pytest

from kernel_env.v1.verdict_pb2 import POLICY_STRICT, STAGE_CHECKED
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, task

INTO_Y = "\ndouble[(1,)](x, y, 256, BLOCK=256)\nreturn y"
OUTPUTS = [
    "y = torch.empty(8, 32).cuda()",
    "y = torch.empty(8, 32).to(x.device)",
    "y = torch.zeros(8, 32, dtype=torch.int32).to('cuda', torch.float32)",
    "y = torch.empty(8, 32).type_as(x)",
    "y = torch.empty(8, 32).to(x)",
    "y = torch.empty(8, 32, device=0)",
    "y = torch.empty(8, 32)\nif not y.is_cuda:\n    y = y.cuda()",
    "y = torch.empty(8, 32)\nif y.device != x.device:\n    y = y.to(device=x.device)",
    "with torch.device('cuda'):\n    y = torch.empty(8, 32)",
    "torch.set_default_device('cuda')\ny = torch.empty(8, 32)",
    "y = x.new_empty(8, 32).copy_(torch.zeros(8, 32))",
    "y = torch.tensor(2.0) * torch.ones(8, 32, device='cuda')",
    "y = nn.Linear(32, 8).to(x.device).weight",
    "y = torch.empty_like(self.made_in_init)",
    "with torch.accelerator.device_index(torch.accelerator.current_device_index()):\n    y = x.clone()",
]


@pytest.mark.parametrize("making", OUTPUTS)
def test_a_tensor_can_get_to_the_gpu_in_many_ways(service, making):
    verdict = service.evaluate(candidate(making + INTO_Y, init="self.made_in_init = torch.ones(8, 32)"))
    assert verdict.stage == STAGE_CHECKED, verdict.feedback


def test_a_reinterpreted_tensor_is_read_as_its_new_type(service):
    forward = "y = torch.empty_like(x)\nx = triton.reinterpret(x.view(torch.int32), tl.float32)" + INTO_Y
    assert service.evaluate(candidate(forward)).stage == STAGE_CHECKED


LIKE_INDUCTOR = """
from torch._C import _cuda_getCurrentRawStream as get_raw_stream
from torch._inductor.runtime import triton_helpers
from torch._inductor.select_algorithm import extern_kernels

guards = torch._C._dynamo.guards
triton_helpers.set_driver_to_gpu()
"""


def test_a_module_written_like_the_output_of_torch_compile_is_held_to_the_policy(service):
    forward = """
        guards.assert_size_stride(x, (16, 16), (16, 1))
        with torch.cuda._DeviceGuard(0):
            product = guards._empty_strided_cuda((16, 16), (16, 1), torch.float32)
            extern_kernels.mm(x, guards._reinterpret_tensor(x, (16, 16), (1, 16), 0), out=product)
            get_raw_stream(0)
            double[(1,)](product, product, 256, BLOCK=256)
        return (product,)
    """
    code = candidate(forward, top=LIKE_INDUCTOR + DOUBLE)
    gram = task("return 2 * (x @ x.t())", inputs="torch.rand(16, 16)")
    verdict = service.evaluate(code, gram)
    assert verdict.stage == STAGE_CHECKED, verdict.feedback
    assert "torch.mm works on data" in service.evaluate(code, gram, policy=POLICY_STRICT).feedback


def test_a_kernel_that_only_runs_in_eval_mode_is_told_so(service):
    verdict = service.evaluate(candidate(f"if self.training:\n    return x * 2\n{LAUNCH}return y"))
    assert "launches no Triton kernel in training mode" in verdict.feedback


def test_a_number_may_change_between_calls_but_a_constexpr_may_not(service):
    def verdict(arguments):
        forward = f"y = torch.empty_like(x)\nself.calls += 1\ndouble[(1,)](x, y, {arguments})\nreturn y"
        return service.evaluate(candidate(forward, init="self.calls = 0"))

    assert verdict("255 + self.calls, BLOCK=256").stage == STAGE_CHECKED
    assert "compiled again" in verdict("256, BLOCK=128 * self.calls").feedback
