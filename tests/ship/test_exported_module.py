"""An exported module gives the original's results, whatever it is called with and whatever is loaded into it.

The guard does not care what a kernel is made of, so these are plain torch, which is quick without a GPU.
"""

import copy
import importlib
import io
import sys
import textwrap
from itertools import count

import pytest
import torch

from trainer.export.folder import export_kernels
from trainer.report.kernels import BestKernel
from trainer.run.episodes import Episode, LoggedTurn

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

    def run(task, kernel, arguments="x", inputs="torch.randn(4, 8)", gpu_id="GPU-1"):
        source = module_source("Model", *task, arguments)
        source += f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return [8]\n"
        turn = LoggedTurn(code=module_source("ModelNew", *kernel, arguments), correct=True, gpu_id=gpu_id)
        episode = Episode(task_id=f"shipped{next(NUMBERS)}", task_source=source, turns=(turn,))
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
