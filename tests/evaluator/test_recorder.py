"""What the recorder makes of the Python that models write."""

import pytest

from evaluator_service.plan import steps as flow
from kernel_env.v1.verdict_pb2 import STAGE_CHECKED
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, line_of, task


def names(steps):
    return [step.operator.name or step.WhichOneof("kind") for step in steps]


def only_launch(plan):
    (launch,) = flow.launches_in(plan.steady.steps)
    return launch


def tuned(settings="", config="", launch="double[lambda meta: (256 // meta['BLOCK'],)](x, y, 256)", top=""):
    configs = f"[triton.Config({{'BLOCK': n}}, num_warps=n // 32, {config}) for n in (32, 64, 128)]"
    return candidate(
        f"y = torch.empty_like(x)\n{launch}\nreturn y",
        top=f"{top}\n@triton.autotune({configs}, key=['n'], {settings})\n{DOUBLE}",
    )


def test_a_launch_is_recorded_with_its_grid_arguments_and_line(service):
    code = candidate(
        "y = torch.empty_like(x)\ndouble[(2, 3)](x[1:], y, -5, BLOCK=128, num_warps=2)\nreturn y"
    )
    plan = service.plan(code)
    launch = only_launch(plan)
    source, target, count = launch.arguments
    assert names(plan.steady.steps) == ["allocate", "launch"]
    assert plan.steady.steps[1].line == line_of(code, "double[")
    assert launch.grid == [2, 3, 1]
    assert (source.pointer.buffer, source.pointer.offset) == (plan.steady.inputs[0].buffer, 32)
    assert target.pointer == plan.steady.outputs[0]
    assert count.integer == 2**64 - 5
    assert [kernel.num_warps for kernel in plan.kernels] == [2]


@pytest.mark.parametrize(("offset", "aligned"), [(0, True), (1, False), (4, True)])
def test_a_kernel_assumes_an_aligned_pointer_only_where_it_has_one(service, offset, aligned):
    plan = service.plan(candidate(f"double[(1,)](x.view(-1)[{offset}:], x, 5, BLOCK=32)\nreturn x"))
    (kernel,) = plan.kernels
    assert kernel.ir.count("tt.divisibility") == 1 + aligned


def test_init_the_first_call_and_a_steady_call_are_kept_apart(service):
    forward = "if self.kept is None:\n    self.kept = self.weight.exp()\n" + LAUNCH + "return y"
    plan = service.plan(
        candidate(forward, init="self.weight = nn.Parameter(torch.ones(3))\nself.kept = None")
    )
    assert names(plan.init) == ["ones"]
    assert names(plan.first.steps) == ["exp", "allocate", "launch"]
    assert names(plan.steady.steps) == ["allocate", "launch"]
    assert [weight.name for weight in plan.weights] == ["weight"]


def test_python_sees_a_gpu_training_mode_and_no_gradients(service):
    forward = """
        assert x.is_cuda and x.device.type == "cuda" and x.get_device() == 0
        assert self.training and not torch.is_grad_enabled()
        assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
        assert triton.runtime.driver.active.get_current_target().backend == "cuda"
        assert x.type() == "torch.cuda.FloatTensor"
        x = x.type(x.type()).cuda().to("cuda:0").to(torch.device("cuda"))
        y = torch.empty(x.shape, device="cuda")
        with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()):
            double[(torch.cuda.get_device_properties(0).multi_processor_count,)](x, y, 256, BLOCK=256)
        torch.cuda.synchronize()
        return y
    """
    plan = service.plan(candidate(forward))
    assert names(plan.steady.steps) == ["allocate", "launch"]
    assert only_launch(plan).grid == [132, 1, 1]


def test_every_autotune_config_is_recorded_with_its_own_grid(service):
    plan = service.plan(tuned())
    options = plan.steady.steps[-1].choice.options
    assert [option.steps[0].launch.grid[0] for option in options] == [8, 4, 2]
    assert [plan.kernels[option.steps[0].launch.kernel].num_warps for option in options] == [1, 2, 4]
    assert options[1].config.startswith("BLOCK=64, num_warps=2")


@pytest.mark.parametrize(
    ("settings", "before", "after"),
    [("reset_to_zero=['target']", ["zero_"], []), ("restore_value=['target']", ["clone"], ["copy_"])],
)
def test_what_tuning_resets_or_restores_is_recorded_apart_from_the_launch(service, settings, before, after):
    choice = service.plan(tuned(settings)).first.steps[-1].choice
    assert (names(choice.before_tuning), names(choice.after_tuning)) == (before, after)
    assert [names(option.steps) for option in choice.options] == 3 * [["launch"]]


def test_a_configs_hook_runs_before_its_launch(service):
    plan = service.plan(tuned(config="pre_hook=lambda named: named['target'].zero_()"))
    assert [names(option.steps) for option in plan.steady.steps[-1].choice.options] == 3 * [
        ["zero_", "launch"]
    ]


def test_pruned_and_statically_refused_configs_are_left_out(service):
    code = tuned("prune_configs_by={'early_config_prune': lambda configs, *_, **__: configs[1:]}")
    code = code.replace("    offsets =", "    tl.static_assert(BLOCK < 128)\n    offsets =")
    (option,) = service.plan(code).steady.steps[-1].choice.options
    assert option.config.startswith("BLOCK=64")


def test_launches_with_one_key_share_a_choice(service):
    launches = "\n".join(f"double[(8,)](x, y, {count})" for count in (256, 128, 256))
    assert [step.choice.group for step in service.plan(tuned(launch=launches)).steady.steps[1:]] == [0, 1, 0]


def test_heuristics_set_constants(service):
    code = candidate(
        "y = torch.empty_like(x)\ndouble[lambda meta: (meta['BLOCK'],)](x, y, 200)\nreturn y",
        top="@triton.heuristics({'BLOCK': lambda named: triton.next_power_of_2(named['n'])})\n" + DOUBLE,
    )
    assert only_launch(service.plan(code)).grid == [256, 1, 1]


def test_a_tensor_descriptor_made_on_the_host_is_recorded_compiled_and_run(service):
    code = candidate(
        """
        y = torch.empty_like(x)
        tiles[(1,)](TensorDescriptor.from_tensor(x, [8, 32]), TensorDescriptor.from_tensor(y, [8, 32]))
        return y
        """,
        top="""
        from triton.tools.tensor_descriptor import TensorDescriptor

        @triton.jit
        def tiles(source, target):
            target.store([0, 0], source.load([0, 0]) * 2)
        """,
    )
    plan = service.plan(code)
    assert only_launch(plan).arguments[0].tensor_descriptor == plan.steady.inputs[0]
    assert service.evaluate(code).stage == STAGE_CHECKED


def test_nested_modules_scalar_inputs_and_tuple_outputs_are_recorded(service):
    scaled = task("return x * count, x", inputs="torch.rand(8, 32), 77", parameters="x, count")
    code = candidate(
        "return self.inner(x, count), x",
        parameters="x, count",
        init="self.inner = Inner()",
        top=DOUBLE
        + """
class Inner(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)

    def forward(self, x, count):
        y = torch.empty_like(x)
        double[(1,)](x, y, count, BLOCK=256)
        return y
""",
    )
    plan = service.plan(code, scaled)
    assert only_launch(plan).arguments[2].integer == 77
    assert [weight.name for weight in plan.weights] == ["inner.weight", "inner.bias"]
    assert plan.steady.outputs[1] == plan.steady.inputs[0]


def test_python_can_read_tensors_made_from_its_own_values(service):
    forward = """
        count = (self.sizes * 2).sum().item() + torch.arange(4, device="cuda").tolist()[3]
        double[(int(self.sizes[0]),)](x, x, count, BLOCK=256)
        return x
    """
    launch = only_launch(service.plan(candidate(forward, init="self.sizes = torch.tensor([5, 6]).cuda()")))
    assert (launch.grid[0], launch.arguments[2].integer) == (5, 25)


def test_a_candidates_own_inputs_and_main_block_are_ignored(service):
    extras = "\ndef get_inputs():\n    return [torch.zeros(1)]\n\nif __name__ == '__main__':\n    1 / 0\n"
    assert service.plan(candidate() + extras) == service.plan(candidate())


def test_a_task_is_recorded_with_its_draw_and_whole_operators(service):
    plan = service.task_plan(
        task(
            "return self.conv(x).relu()",
            init="self.conv = nn.Conv2d(2, 3, 1)",
            inputs="torch.rand(1, 2, 4, 4).softmax(1)",
        )
    )
    assert names(plan.draw.steps) == ["rand", "softmax"]
    assert names(plan.steady.steps) == ["conv2d", "relu"]
