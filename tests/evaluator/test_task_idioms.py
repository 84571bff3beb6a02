"""What public tasks do beyond tensors in and tensors out, and what an author is told when that can't work."""

import pytest

from kernel_env.errors import StatusError
from kernel_env.v1 import verdict_pb2 as pb
from tests.evaluator.support import LAUNCH, candidate, task

LAYERS = "[nn.Sequential(nn.Linear(32, 32), nn.Dropout().eval(), nn.BatchNorm1d(32, affine=False))]"


def taking_layers(source):
    return source.replace("__init__(self, )", "__init__(self, layers)").replace(
        "return []", f"return {LAYERS}"
    )


@pytest.mark.parametrize(
    ("layers", "stage"), [("self.own(x)", pb.STAGE_CHECKED), ("self.own[1:](x)", pb.STAGE_CORRECTNESS)]
)
def test_a_candidate_gets_the_layers_that_the_task_is_built_with(service, layers, stage):
    reference = task("return self.layers(x) * 2", init="self.layers = layers")
    reference.source = taking_layers(reference.source)
    code = taking_layers(candidate(f"x = {layers}\n{LAUNCH}return y", init="self.own = layers"))
    assert service.evaluate(code, reference, policy=pb.POLICY_ANY).stage == stage


@pytest.mark.parametrize(("flag", "stage"), [("False", pb.STAGE_CHECKED), ("True", pb.STAGE_CORRECTNESS)])
def test_a_python_bool_among_the_outputs_is_compared(service, flag, stage):
    reference = task("return x * 2, torch.is_complex(x)")
    assert service.evaluate(candidate(f"{LAUNCH}return y, {flag}"), reference).stage == stage


@pytest.mark.parametrize(
    ("broken", "advice"),
    [
        (task("return torch.compile(torch.relu)(x)"), "Write the reference in eager PyTorch"),
        (task(top="import flash_attention"), "put it in a file next to the task"),
        (task(inputs="torch.rand(8), object()"), "Make anything else in Model.__init__"),
        (task(inputs="torch.rand(8), torch.rand(8)"), "called as model(*get_inputs())"),
        (task("return x * 1j"), "torch.complex"),
        (task("return torch.binomial(x, x)"), "Write it with other operators"),
        (task("return torch.linalg.ldl_factor_ex(x @ x.T)"), "Write it with other operators"),
    ],
    ids=["compile", "an import", "an object", "too many inputs", "complex", "no shapes", "off the list"],
)
def test_a_broken_task_tells_its_author_what_to_change(service, broken, advice):
    with pytest.raises(StatusError) as caught:
        service.describe(broken, skip_audit=True)
    assert advice in caught.value.message
    assert "Triton" not in caught.value.message
