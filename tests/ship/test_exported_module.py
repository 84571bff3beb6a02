"""An exported module gives the original's results, whatever it is called with and whatever is loaded into it.

The guard does not care what a kernel is made of, so these are plain torch, which is quick without a GPU.
"""

import copy
import importlib
import io
import sys
import textwrap
import unittest
from itertools import count

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from trainer.export.folder import export_kernels
from trainer.report.kernels import BestKernel
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.judge import Judge

NUMBERS = count()
LINEAR = ("self.linear = nn.Linear(n, n)", "return self.linear(x) * 3")
NORM = ("self.norm = nn.LayerNorm(n)", "return self.norm(x)")
BATCH_NORM = ("self.norm = nn.BatchNorm1d(n)", "return self.norm(x)")
DOUBLE = ("pass", "return x * 2")
# Right only for the judged input, as a kernel with its sizes written in.
FIXED_DOUBLE = ("pass", "return (x.as_strided([32], [1]) * 2).view(4, 8)")


def module_source(name, init, forward, arguments="x"):
    init, forward = (textwrap.indent(body, " " * 8) for body in (init, forward))
    return (
        "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
        f"class {name}(nn.Module):\n"
        f"    def __init__(self, n, unused=1):\n        super().__init__()\n{init}\n"
        f"    def forward(self, {arguments}):\n{forward}\n"
    )


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Exports a task and a kernel, each given as the bodies of `__init__` and `forward`, and imports it."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.syspath_prepend(tmp_path)

    def run(
        task, kernel, arguments="x", inputs="torch.randn(4, 8)", gpu_id="GPU-1", more="", modules=(), **judged
    ):
        source = module_source("Model", *task, arguments)
        source += f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return [8]\n{more}"
        turn = LoggedTurn(code=module_source("ModelNew", *kernel, arguments), correct=True, gpu_id=gpu_id)
        episode = Episode(
            task_id=f"shipped{next(NUMBERS)}",
            task_source=source,
            task_modules=dict(modules),
            judge=Judge(**judged),
            turns=(turn,),
        )
        [package] = export_kernels(BestKernel.candidates("run", 0, episode), tmp_path).written
        importlib.invalidate_caches()
        return importlib.import_module(package.name)

    with torch.no_grad():
        yield run
    for name in [name for name in sys.modules if name.startswith("kernel_shipped")]:
        del sys.modules[name]


def randomised(package):
    reference = package.original.Model(8)
    for parameter in reference.parameters():
        parameter.normal_()
    return reference


def assert_runs(what, model, *inputs):
    """`what` is None for the kernel, else a part of the reason for the original."""
    why = model.why_original(*inputs)
    assert why is None if what is None else what in (why or "the kernel runs"), why
    twin = copy.deepcopy(model)
    torch.testing.assert_close(model(*inputs), type(model).__bases__[1].forward(twin, *inputs))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


WEIGHT_HABITS = {
    "same names": (LINEAR, LINEAR),
    "renamed": (LINEAR, ("self.fc = nn.Linear(n, n)", "return self.fc(x) * 3")),
    "renamed and reordered": (
        NORM,
        (
            "self.b = nn.Parameter(torch.zeros(n))\nself.g = nn.Parameter(torch.ones(n))",
            "return F.layer_norm(x, [8], self.g, self.b)",
        ),
    ),
    "in buffers": (
        NORM,
        (
            "self.register_buffer('g', torch.ones(n))\nself.register_buffer('b', torch.zeros(n))",
            "return F.layer_norm(x, [8], self.g, self.b)",
        ),
    ),
    "drawn and scaled by hand": (
        LINEAR,
        (
            "self.w = nn.Parameter(torch.randn(n, n) / 9)\nself.b = nn.Parameter(torch.rand(1, n))",
            "return (x @ self.w.t() + self.b) * 3",
        ),
    ),
    "made transposed": (
        ("self.linear = nn.Linear(n, 5, bias=False)", "return self.linear(x)"),
        ("self.w = nn.Parameter(torch.randn(n, 5))", "return x @ self.w"),
    ),
    "folded into copies": (
        LINEAR,
        (
            "layer = nn.Linear(n, n)\nself.w = layer.weight.t().contiguous() * 3\nself.b = layer.bias * 3",
            "return x @ self.w + self.b",
        ),
    ),
    "folded in place": (
        LINEAR,
        (
            f"{LINEAR[0]}\nself.linear.weight.data.mul_(3)\nself.linear.bias.data *= 3",
            "return self.linear(x)",
        ),
    ),
    "transposed under its own name": (
        LINEAR,
        (
            f"{LINEAR[0]}\nself.linear.weight = nn.Parameter(self.linear.weight.t().contiguous())",
            "return (x @ self.linear.weight + self.linear.bias) * 3",
        ),
    ),
    "cached by the first call": (
        LINEAR,
        (
            f"{LINEAR[0]}\nself.w = None",
            "if self.w is None:\n    self.w = self.linear.weight.t() * 3\n"
            "return x @ self.w + self.linear.bias * 3",
        ),
    ),
    "folded in place by the first call": (
        LINEAR,
        (
            f"{LINEAR[0]}\nself.done = False",
            "if not self.done:\n    self.done = [p.mul_(3) for p in self.parameters()]\n"
            "return self.linear(x)",
        ),
    ),
}


@pytest.mark.parametrize("habit", WEIGHT_HABITS)
def test_the_kernel_follows_every_load_and_every_update(export, habit):
    package = export(*WEIGHT_HABITS[habit])
    parent, x = torch.nn.Sequential(model := package.ModelNew(8)), torch.randn(4, 8)
    for assign in (False, True, False):
        reference = randomised(package)
        parent.load_state_dict(copy.deepcopy(torch.nn.Sequential(reference).state_dict()), assign=assign)
        assert_runs(None, model, x)
        torch.testing.assert_close(model(x), reference(x))
        torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)
    next(model.parameters()).add_(1)
    assert_runs(None, model, x)


def test_a_write_to_data_reaches_a_kernel_that_uses_the_weight_as_it_is(export):
    model, x = export(*WEIGHT_HABITS["renamed"]).ModelNew(8), torch.randn(4, 8)
    assert_runs(None, model, x)
    model.linear.weight.data.add_(1)
    assert_runs(None, model, x)


def test_a_folded_weight_follows_an_optimiser_that_writes_to_data(export):
    model, x = export(*WEIGHT_HABITS["folded into copies"]).ModelNew(8), torch.randn(4, 8)
    assert_runs(None, model, x)
    with torch.enable_grad():
        model(torch.randn(6, 8)).sum().backward()
    model.linear.weight.data.sub_(model.linear.weight.grad)
    assert_runs(None, model, x)


def test_weights_that_the_kernel_gets_wrong_run_the_original_even_if_the_first_input_hides_it(export):
    package = export(NORM, ("self.b = nn.Parameter(torch.zeros(n))", "return F.layer_norm(x, [8]) + self.b"))
    model = package.ModelNew(8)
    assert_runs(None, model, torch.randn(4, 8))
    model.load_state_dict(randomised(package).state_dict())
    with pytest.warns(RuntimeWarning, match="the outputs are not the original's"):
        model(torch.zeros(4, 8))
    assert_runs("failed its check", model, torch.randn(4, 8))


@pytest.mark.parametrize("forward", ["raise ValueError('no')", "return x.mul_(2)", "return x * 2 / (x > 0)"])
def test_a_kernel_that_fails_its_check_is_not_used_and_harms_nothing(export, forward):
    model, x = export(DOUBLE, ("pass", forward)).ModelNew(8), torch.randn(4, 8)
    before = x.clone()
    with pytest.warns(RuntimeWarning, match="runs the original"):
        assert torch.equal(model(x), before * 2)
    assert torch.equal(x, before)


def test_only_the_judged_input_reaches_the_kernel(export):
    model = export(DOUBLE, FIXED_DOUBLE).ModelNew(8)
    assert_runs(None, model, torch.randn(4, 8))
    others = [
        torch.randn(5, 8),
        torch.randn(8, 4).t(),
        torch.randn(4, 16)[:, ::2],
        torch.randn(4, 8).double(),
    ]
    for x in (*others, torch.randn(1, 8).expand(4, 8), torch.randn(4, 8).to_sparse()):
        assert_runs("not the judged ones", model, x)
    assert_runs("not aligned", model, torch.randn(33)[1:].view(4, 8))
    with torch.autocast("cpu"):
        assert_runs("autocast", model, torch.randn(4, 8))
    batch = torch.randn(3, 4, 8)
    assert torch.equal(torch.vmap(model)(batch), batch * 2)


def test_a_scalar_argument_must_be_the_judged_one_and_may_be_named(export):
    package = export(("pass", "return x * by"), DOUBLE, arguments="x, by", inputs="torch.randn(4, 8), 2")
    model, x = package.ModelNew(n=8, unused=1), torch.randn(4, 8)
    assert model.why_original(by=2, x=x) is None and torch.equal(model(by=2, x=x), x * 2)
    assert_runs("not the judged ones", model, x, 3)
    assert_runs("other arguments", package.ModelNew(8, unused=2), x, 2)


def test_gradients_come_from_the_original(export):
    package = export(LINEAR, (LINEAR[0], "return (self.linear(x) * 3).detach()"))
    model, x = package.ModelNew(8), torch.randn(4, 8)
    with torch.enable_grad():
        model(x).sum().backward()
        torch.testing.assert_close(model.linear.bias.grad, torch.full([8], 12.0))
        model.requires_grad_(False)
        assert_runs(None, model, x)
        model(x.requires_grad_()).sum().backward()
    torch.testing.assert_close(x.grad[0], model.linear.weight.sum(0) * 3)


def test_eval_uses_the_kernel_only_if_the_mode_changes_nothing(export):
    assert_runs(None, export(LINEAR, LINEAR).ModelNew(8).eval(), torch.randn(4, 8))
    # On a batch that is normal already, both modes give nearly the same values.
    package = export(
        BATCH_NORM, BATCH_NORM, inputs="F.batch_norm(torch.randn(4, 8), None, None, training=True)"
    )
    x = torch.nn.functional.batch_norm(torch.randn(4, 8), None, None, training=True)
    assert_runs("in this mode", package.ModelNew(8).eval(), x)
    for_inference = (f"{BATCH_NORM[0]}\nself.eval()", BATCH_NORM[1])
    model = export(for_inference, for_inference).ModelNew(8)
    model.norm.running_mean.add_(3)
    assert_runs(None, model, x)
    assert_runs("in this mode", model.train(), x)


def test_running_statistics_are_updated_once_a_call_in_the_modules_own_buffers(export):
    model = export(BATCH_NORM, ("self.bn = nn.BatchNorm1d(n)", "return self.bn(x)")).ModelNew(8)
    for rows in (4, 4, 6, 4):
        assert_runs(None if rows == 4 else "not the judged", model, torch.randn(rows, 8) + 5)
    assert model.norm.num_batches_tracked == 4
    forgetful = export(BATCH_NORM, ("pass", "return F.batch_norm(x, None, None, training=True)")).ModelNew(8)
    with pytest.warns(RuntimeWarning, match="buffers after the call"):
        assert_runs("failed its check", forgetful, torch.randn(4, 8))


def test_a_changed_attribute_layer_or_hook_runs_the_original(export):
    package, x = export(NORM, NORM), torch.randn(4, 8)
    for why, change in {
        "norm.eps is": lambda model: setattr(model.norm, "eps", 1e-6),
        "norm was replaced": lambda model: setattr(model, "norm", torch.nn.RMSNorm(8)),
        "has a hook": lambda model: model.norm.register_forward_hook(lambda *_: None),
    }.items():
        assert_runs(None, model := package.ModelNew(8), x)
        change(model)
        assert_runs(why, model, x)


def test_a_later_call_does_not_overwrite_an_earlier_result(export):
    kernel = (
        "self.outs = [torch.empty(4, 8) for _ in range(3)]",
        "self.outs.append(self.outs.pop(0))\nreturn torch.mul(x, 2, out=self.outs[0])",
    )
    model, xs = export(DOUBLE, kernel).ModelNew(8), torch.randn(5, 4, 8)
    assert torch.equal(torch.stack([model(x) for x in xs]), xs * 2) and model.why_original(xs[0]) is None


def test_the_check_leaves_the_callers_random_numbers_and_switches_alone(export):
    model = export(LINEAR, (f"{LINEAR[0]}\ntorch.backends.cudnn.benchmark = True", LINEAR[1])).ModelNew(8)
    x, state = torch.randn(4, 8), torch.get_rng_state()
    assert model.why_original(x) is None
    assert torch.equal(torch.get_rng_state(), state) and not torch.backends.cudnn.benchmark


def test_it_works_in_inference_mode_and_can_be_saved_whole(export):
    package = export(*WEIGHT_HABITS["folded into copies"])
    model = package.ModelNew(8)
    with torch.inference_mode():
        assert_runs("made in inference mode", package.ModelNew(8), torch.randn(4, 8))
        for _ in range(2):
            model.linear.load_state_dict(randomised(package).linear.state_dict())
            assert_runs(None, model, torch.randn(4, 8))
    torch.save(model, saved := io.BytesIO())
    assert_runs(None, torch.load(io.BytesIO(saved.getvalue()), weights_only=False), torch.randn(4, 8))


def test_a_kernel_that_nothing_ran_or_that_has_no_gpu_is_never_imported(export, monkeypatch):
    broken = ("syntax error", "pass")
    assert_runs("mock evaluator", export(DOUBLE, broken, gpu_id="mock").ModelNew(8), torch.randn(4, 8))
    monkeypatch.delenv("TRITON_INTERPRET")
    assert_runs("not on a GPU", export(DOUBLE, broken).ModelNew(8), torch.randn(4, 8))


def assert_own_test_passes(package):
    tests = unittest.defaultTestLoader.loadTestsFromName(f"{package.__name__}.test_kernel")
    result = tests.run(unittest.TestResult())
    assert result.testsRun > 5 and result.errors + result.failures == []


SIZES = """
rows, width = 4, 8
WORKLOADS = [{"rows": 6}, {"rows": 7}, {"rows": 9, "width": 3}]
HIDDEN_WORKLOADS = [{"rows": 11, "INTERPRETER_SIZES": {"rows": 5}}]
INTERPRETER_SIZES = {"rows": 2}
def get_init_inputs():
    return [width]
"""
# Each workload was judged with a module of its own, so a kernel may keep its first call's shape.
KEEPS_ITS_SHAPE = ("self.shape = None", "self.shape = self.shape or x.shape\nreturn x.view(self.shape) * 2")


@pytest.mark.parametrize(
    ("gpu_id", "judged"),
    [("GPU-1", {(6, 8), (7, 8), (9, 3), (11, 8)}), ("interpreter", {(2, 8), (2, 3), (5, 8)})],
)
def test_exactly_the_judged_workloads_reach_the_kernel(export, gpu_id, judged):
    package = export(DOUBLE, KEEPS_ITS_SHAPE, inputs="torch.randn(rows, width)", gpu_id=gpu_id, more=SIZES)
    for width in (8, 3):
        model = package.ModelNew(width)
        for rows in [*range(1, 12)] * 2:
            assert_runs(
                None if (rows, width) in judged else "not the judged", model, torch.randn(rows, width)
            )
    assert_runs("not the judged", package.ModelNew(8), torch.randn(9, 3))
    assert (package.original.rows, package.original.width) == (4, 8)


def test_a_shape_that_follows_the_draw_is_never_taken_for_judged(export):
    package = export(DOUBLE, DOUBLE, inputs="torch.randn(1).expand(torch.randint(1, 2**40, ()).item())")
    assert_runs("change with each draw", package.ModelNew(8), torch.randn(4))


@pytest.mark.parametrize("habit", ["renamed", "renamed and reordered", "in buffers"])
def test_a_kernel_that_was_judged_in_bf16_runs_only_in_bf16(export, habit):
    package = export(*WEIGHT_HABITS[habit], gpu_id="interpreter", precision="bf16")
    model, x = package.ModelNew(8), torch.randn(4, 8)
    model.load_state_dict(randomised(package).state_dict())
    assert_runs("not the judged ones", model, x)
    assert "was judged as torch.bfloat16" in model.why_original(x.bfloat16())
    assert_runs(None, model.bfloat16(), x.bfloat16())
    assert_own_test_passes(package)


def test_the_modules_beside_a_task_ship_with_it_under_no_global_name(export):
    modules = {
        "helpers": "\ufeffimport math, layers.norm\ndef twice(x):\n    return x * layers.norm.TWO",
        "layers.norm": "from .deep.one import ONE\nimport layers.deep.one as one\nTWO = ONE + one.ONE",
        "layers.deep": "from json import (\n    ONE as ALSO,\n)",
        "layers.deep.one": "from json import *",
        "json": "ONE = 1",
    }
    task = ("pass", "import helpers as h\nreturn h.twice(x)")
    package = export(task, DOUBLE, gpu_id="interpreter", more="from layers import norm", modules=modules)
    assert_runs(None, package.ModelNew(8), torch.randn(4, 8))
    assert not {"helpers", "layers"} & sys.modules.keys()
    assert_own_test_passes(package)
    with pytest.raises(ValueError, match="not enough values"):
        export(DOUBLE, DOUBLE, modules={"../outside": ""})


SCALE = ("self.w = nn.Parameter(torch.randn(n))", "return x * self.w")
# As a kernel would, its backward takes the gradient's memory to be contiguous.
GRADIENTS = "g = g.as_strided([4, 8], [8, 1]); return g * w, (g * x).sum(0)"


def scale_kernel(backward=GRADIENTS, weight="self.scale", keep="ctx.save_for_backward(x, w)"):
    init = f"""self.scale = nn.Parameter(torch.randn(n))
self.kept = kept = {{}}
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        {keep}
        return (x * w).view(4, 8)
    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors or kept["saved"]
        {backward}
self.function = Scale"""
    return init, f"return self.function.apply(x, {weight})"


def train(forward, module):
    """Three steps, with a gradient of stride 0, one that two branches share, and a change in place."""
    optimiser, draws = torch.optim.SGD(module.parameters(), lr=0.01), torch.Generator().manual_seed(0)
    x = torch.randn(4, 8, generator=draws).requires_grad_()
    with torch.enable_grad():
        for _ in range(3):
            optimiser.zero_grad()
            forward(x).sum().backward()
            (x * 3 + checkpoint(forward, x.sin(), use_reentrant=False).relu_()).square().sum().backward()
            optimiser.step()
    return x.grad, module.state_dict()


@pytest.mark.parametrize("backward", [GRADIENTS, "gw = (g * x).sum(0); return g.mul_(w), gw"])
def test_a_kernel_that_was_judged_with_its_backward_trains_as_the_original_does(export, backward):
    package = export(SCALE, scale_kernel(backward), gpu_id="interpreter", backward=True)
    model, reference = package.ModelNew(8), randomised(package)
    model.load_state_dict(reference.state_dict())
    x = torch.randn(4, 8, requires_grad=True)
    with torch.enable_grad():
        checkpoint(model, x, use_reentrant=False).sum().backward()
        assert model.why_original(x) is None and model.why_original(x.detach()) is None
        with pytest.raises(RuntimeError, match="no second derivative"):
            torch.autograd.grad(model(x).sum(), x, create_graph=True)
    checks = dict(model._kernel_checks)
    torch.testing.assert_close(train(model, model), train(reference, reference))
    assert model._kernel_checks == checks, "a step of the optimiser needs no new check"
    assert_runs(None, model, x.detach())
    assert_own_test_passes(package)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (scale_kernel("return g * w, (g * x).mean(0)"), "the gradients are"),
        (scale_kernel(weight="self.scale.detach()"), "the gradients are"),
        (scale_kernel(keep="kept['saved'] = x, w"), "the gradients are"),
        (scale_kernel("return g * w, x.mul_(g).sum(0)"), "second backward pass"),
        (
            scale_kernel(keep="w = kept.setdefault('w', w.clone()); ctx.save_for_backward(x, w)"),
            "a change of",
        ),
    ],
)
def test_a_backward_pass_that_would_go_wrong_in_training_is_not_used(export, kernel, cause):
    package = export(SCALE, kernel, backward=True)
    model, reference = package.ModelNew(8), randomised(package)
    model.load_state_dict(reference.state_dict())
    with pytest.warns(RuntimeWarning, match=cause):
        torch.testing.assert_close(train(model, model), train(reference, reference))
