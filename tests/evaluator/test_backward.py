"""With `backward`, gradients are checked too, and the policy holds for both passes."""

import pytest
import torch

from evaluator_service.judge.reference import Reference
from evaluator_service.plan import steps as flow
from evaluator_service.plan.gradients import has_kinks
from evaluator_service.plan.validate import validate_candidate
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draws
from evaluator_service.untrusted.loading import load_module
from kernel_env.errors import StatusError
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.task_pb2 import PRECISION_FP16
from tests.evaluator.support import candidate, task


def training(*args, **kwargs):
    made = task(*args, **kwargs)
    made.backward = True
    return made


WEIGHT = "self.weight = nn.Parameter(torch.ones(32))"
SCALED_TANH = training("return torch.tanh(x) * self.weight", init=WEIGHT)
FUNCTION = """\
@triton.jit
def tile(pointer):
    return pointer + tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :]

@triton.jit
def tanh_of(x):
    return 2 * tl.sigmoid(2 * tl.load(tile(x)).to(tl.float32)) - 1

@triton.jit
def forward_kernel(x, w, y):
    tl.store(tile(y), tanh_of(x) * tl.load(w + tl.arange(0, 32))[None, :])

@triton.jit
def backward_kernel(x, w, dy, dx, dw):
    t, g = tanh_of(x), tl.load(tile(dy)).to(tl.float32)
    tl.store(tile(dx), g * tl.load(w + tl.arange(0, 32))[None, :] * (1 - t * t))
    tl.store(dw + tl.arange(0, 32), tl.sum(g * t, 0))

class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        y = torch.empty_like(x)
        forward_kernel[(1,)](x, w, y)
        ctx.save_for_backward(x, w)
        ctx.y = y.detach()
        return y

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        assert dy.is_cuda
        dx, dw = torch.empty(8, 32, dtype=x.dtype, device="cuda"), torch.empty_like(w)
        backward_kernel[(1,)](x, w, dy.contiguous(), dx, dw)
        return dx, dw
"""
OPERATOR = """\
@torch.library.custom_op("own::scaled", mutates_args=())
def operator(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    forward_kernel[(1,)](x, w, y := torch.empty_like(x))
    return y

torch.library.register_autograd(
    "own::scaled",
    lambda ctx, dy: Scaled.backward(ctx, dy),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
"""


def scaled(old="", new="", forward="return Scaled.apply(x, self.weight)", init=WEIGHT):
    assert old in FUNCTION
    return candidate(forward, top=FUNCTION.replace(old, new), init=init)


@pytest.mark.parametrize(
    ("code", "precision"),
    [
        (scaled(), 0),
        (scaled(), PRECISION_FP16),
        (scaled("return dx, dw", "return dx, torch.stack([dw, torch.zeros_like(dw)]).sum(0)"), 0),
        (
            scaled(
                forward="return Scaled.apply(x, self.w[0])", init="self.w = nn.Parameter(torch.ones(1, 32))"
            ),
            0,
        ),
        (scaled("class Scaled", OPERATOR + "class Scaled", "return torch.ops.own.scaled(x, self.weight)"), 0),
    ],
    ids=["plain", "float16", "partial sums", "a renamed weight of another shape", "a custom operator"],
)
def test_right_gradients_pass(service, code, precision):
    cast = training("return torch.tanh(x) * self.weight", init=WEIGHT)
    cast.precision = precision
    verdict = service.evaluate(code, cast, policy=pb.POLICY_STRICT)
    assert verdict.stage == pb.STAGE_CHECKED, verdict.feedback
    assert service.describe(cast, skip_audit=True).gradients == ["input 0", "weight"]


MISTAKES = {
    "the input's": (scaled("(1 - t * t)", "(1 - t)"), "The gradient of input 0 is wrong"),
    "the weight's": (scaled("tl.sum(g * t, 0)", "tl.sum(t, 0)"), "The gradient of weight is wrong"),
    "a weight that starts as ones": (
        scaled("g * tl.load(w + tl.arange(0, 32))[None, :]", "g"),
        "The gradient of input 0 is wrong",
    ),
    "none for the weight": (
        scaled("return dx, dw", "return dx, None"),
        "No gradient reaches the weight weight",
    ),
    "no Function": (
        scaled(forward="y = torch.empty_like(x)\nforward_kernel[(1,)](x, self.weight, y)\nreturn y"),
        "No gradient reaches input 0",
    ),
    "torch in backward": (
        scaled("return dx, dw", "return dx, (dy * x.tanh()).sum(0)"),
        "torch.tanh works on data",
    ),
    "forward's work done in backward": (
        scaled("        forward_kernel[(1,)](x, w, y)\n").replace(
            "return dx, dw", "forward_kernel[(1,)](x, w, ctx.y)\n        return dx, dw"
        ),
        "backward writes to an output of forward",
    ),
    "a copy of a weight from an earlier call": (
        scaled("(x, w, y)\n        ctx", "(x, globals().setdefault('kept', w.clone()), y)\n        ctx"),
        "Training changes the parameters",
    ),
    "a sum of what no kernel left": (
        scaled("return dx, dw", "return dx, dy.clone().sum(0)"),
        "torch.sum works on data",
    ),
    "the given gradient overwritten": (
        scaled("return dx, dw", "forward_kernel[(1,)](x, w, dy)\n        return dx, dw"),
        "or the gradient that backward was given",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_the_backward_pass_fails(service, name):
    code, cause = MISTAKES[name]
    verdict = service.evaluate(code, SCALED_TANH)
    assert not verdict.correct
    assert cause in verdict.feedback


def test_a_sum_in_forward_is_not_one_of_partial_gradients(service):
    summed = training("return (x.tanh() * self.weight).sum(0)", init=WEIGHT)
    verdict = service.evaluate(scaled(forward="return Scaled.apply(x, self.weight).sum(0)"), summed)
    assert "torch.sum works on data" in verdict.feedback


RELU = """\
@triton.jit
def relu_kernel(x, g, y, BACKWARD: tl.constexpr):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.where(tl.load(x + at) > 0, tl.load(g + at), 0))

class Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        relu_kernel[(1,)](x, x, y := torch.empty_like(x), False)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    def backward(ctx, dy):
        relu_kernel[(1,)](ctx.saved_tensors[0], dy, dx := torch.empty_like(dy), True)
        return dx
"""
LINEAR = "self.linear = nn.Linear(32, 32)"


def test_backward_may_hand_on_the_gradient_that_it_was_given(service):
    passing = RELU.replace("return dx", "return dy")
    through = training("return x.relu().detach() + (x - x.detach()).double().float()")
    assert service.evaluate(candidate("return Relu.apply(x)", top=passing), through).stage == pb.STAGE_CHECKED

    # With a kink no element has a bound, and the feedback still counts the wrong ones.
    verdict = service.evaluate(
        candidate("return Relu.apply(x)", top=passing), training("return (x + 0).relu()")
    )
    assert "of 256 elements are wrong" in verdict.feedback


def test_the_library_policy_leaves_a_matmuls_backward_pass_to_torch(service):
    code = candidate("return Relu.apply(self.linear(x))", top=RELU, init=LINEAR)
    linear = training("return self.linear(x).relu_()", init=LINEAR)
    assert service.evaluate(code, linear).stage == pb.STAGE_CHECKED
    assert service.evaluate(code, linear, policy=pb.POLICY_STRICT).stage == pb.STAGE_FORMAT

    # The policy reads a backward step's name, so a plan can't give it another than its forward step's.
    plan = service.plan(code, linear)
    next(op for op in flow.operators_in(plan.steady.steps) if op.HasField("backward")).name = "matmul"
    with pytest.raises(Rejected, match="no forward step"):
        validate_candidate(plan, service.task_plan(linear))


@pytest.mark.parametrize(
    ("bias", "is_right"), [("self.linear.bias", True), ("Ones.apply(self.linear.bias)", False)]
)
def test_a_gradient_that_is_only_rounding_error_must_stay_that_small(service, bias, is_right):
    ones = """
class Ones(torch.autograd.Function):
    forward = staticmethod(lambda ctx, bias: bias.clone())
    backward = staticmethod(lambda ctx, g: g + 1)
"""
    init = f"{LINEAR}\nself.norm = nn.BatchNorm1d(32)"
    normed = training("return self.norm(self.linear(x)).relu()", init=init)
    forward = f"return Relu.apply(self.norm(x @ self.linear.weight.t() + {bias}))"
    verdict = service.evaluate(candidate(forward, top=RELU + ones, init=init), normed, policy=pb.POLICY_ANY)
    assert verdict.correct == is_right, verdict.feedback
    assert is_right or "The gradient of linear.bias is wrong" in verdict.feedback
    assert not service.describe(normed).audit.findings


LAYERS = {
    "convolution": (
        "self.net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))",
        "return self.net(x.relu_())",
        "torch.randn(3, 2, 8, 8)",
    ),
    "attention": (
        "self.net = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)",
        "return self.net(x).square().mean()",
        "torch.randn(5, 3, 8)",
    ),
    "complex numbers": (
        "self.net = nn.Linear(4, 8)",
        "return torch.view_as_real(torch.view_as_complex(self.net(x).view(5, 4, 2)) * torch.complex(x, x))",
        "torch.randn(5, 4)",
    ),
    "products": ("self.net = nn.PReLU()", "return self.net(x).cumprod(1).prod(0)", "torch.rand(3, 4) + 1"),
    "recurrence": ("self.net = nn.LSTM(4, 6, 2)", "return self.net(x)[0][-1]", "torch.randn(5, 3, 4)"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_replayed_gradients_are_those_of_pytorch(service, name):
    init, forward, inputs = LAYERS[name]
    layer = training(forward, init=init, inputs=inputs)
    plan, draw = service.task_plan(layer), Draws(1).of_trial()
    with torch.inference_mode():
        reference = Reference(plan, Device())
        weights = [weight.numpy().copy() for weight in reference.weights(draw)]
        given = zip(reference.inputs(draw), plan.draw.outputs, strict=True)
        x, seed = (tensors.tensor_on(*pair).numpy().copy() for pair in given)
        replayed = reference.results(draw)

    model, x = load_module(layer.source).Model(), torch.tensor(x, requires_grad=True)
    model.load_state_dict({w.name: torch.tensor(v) for w, v in zip(plan.weights, weights, strict=True)})
    named = dict(model.named_parameters())
    leaves = [x, *(named[plan.weights[index].name] for index in plan.backward.weights)]
    assert len(leaves) == 1 + len(named)
    output = model(x.clone())
    expected = [output, *torch.autograd.grad(output, leaves, torch.tensor(seed))]
    torch.testing.assert_close(replayed, expected, atol=1e-4, rtol=1e-4)
    names = {op.name for op in flow.operators_in(plan.steady.steps) if op.HasField("backward")}
    assert names & {"conv2d", "scaled_dot_product_attention", "lstm", "cumprod", "linear"}


@pytest.mark.parametrize(("call", "is_kinked"), [("topk(2)[0]", True), ("softmax(1)", False)])
def test_a_choice_among_computed_values_is_a_kink(service, call, is_kinked):
    assert has_kinks(service.task_plan(training(f"return x.exp().{call}"))) == is_kinked


def test_a_reference_may_recompute(service):
    top = "from torch.utils import checkpoint"
    forward = "return checkpoint.checkpoint(lambda x: x.softmax(1) * x, x, use_reentrant=False)"
    assert list(service.task_plan(training(forward, top=top)).backward.inputs) == [0]


def test_the_audit_finds_gradients_that_underflow(service):
    tiny = training("return x.detach() + x * 1e-9")
    tiny.precision = PRECISION_FP16
    assert [each.detail for each in service.describe(tiny).audit.findings] == [
        "its gradients are too small for float16"
    ]


def test_a_task_without_a_gradient_says_so(service):
    with pytest.raises(StatusError, match="no backward pass to judge"):
        service.describe(training("return x.argmax(1)"))


def test_a_reference_may_take_gradients_itself(service):
    forward = """
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(F.rms_norm(x, [32]).sum() * 0 + x.square().sum(), x)[0]
    """
    assert service.evaluate(candidate(), task(forward)).stage == pb.STAGE_CHECKED
