"""The operators beyond a network's usual ones, and the guards on those that trust their arguments."""

import pytest
import torch

from evaluator_service.replay.guards import guarded
from kernel_env.errors import StatusError
from tests.evaluator.support import task

aten = torch.ops.aten
IMAGE, POOLED, CHANNELS = torch.ones(2, 3, 4, 4), torch.ones(2, 3, 2, 2), torch.ones(3)
PLACES = torch.zeros(2, 3, 2, 2, dtype=torch.int64)
ALL = [True, True, True]


@pytest.mark.parametrize(
    "forward",
    [
        "return x.histc(4), (x * 4).floor().mode()[0], x.quantile(0.3), torch.isin((9 * x).long(), rows)",
        "return torch.special.gammaln(x), torch.special.entr(x), torch.special.i1e(x), x.polygamma(1)",
        "p = x @ x.T + torch.eye(8)\nL = torch.linalg\nreturn L.cholesky(p), L.solve(p, x), L.eigvalsh(p)",
        "return torch.stft(x, 8, return_complex=True).abs(), F.pdist(x), x.cov()",
        "return x > 0.5, torch.fake_quantize_per_tensor_affine(x, 0.1, 0, 0, 255)",
    ],
    ids=["counting", "special", "linalg", "others", "a bool output"],
)
def test_a_task_with_rarer_operators_runs_and_is_fit(service, forward):
    source = task(forward, inputs="torch.rand(8, 32), torch.randint(8, (4,))", parameters="x, rows")
    description = service.describe(source)
    assert description.HasField("audit")
    assert list(description.audit.findings) == []


@pytest.mark.parametrize(
    ("op", "arguments", "place", "bad"),
    [
        (aten._log_softmax_backward_data, [IMAGE, IMAGE, 1, torch.float32], 1, IMAGE[:1]),
        (aten._adaptive_avg_pool2d_backward, [POOLED, IMAGE], 1, IMAGE[:, :, :0]),
        (aten.adaptive_max_pool2d_backward, [POOLED, IMAGE, PLACES], 2, PLACES - 1),
        (aten.adaptive_max_pool2d_backward, [POOLED, IMAGE, PLACES], 2, PLACES + 16),
        (aten.reflection_pad2d_backward, [IMAGE, POOLED, [1, 1, 1, 1]], 0, IMAGE[:1]),
        (
            aten.embedding_dense_backward,
            [IMAGE[0, 0, :2], PLACES[0, 0, 0], 5, -1, True],
            1,
            PLACES[0, 0, 0] + 5,
        ),
        (aten.unfold_backward, [torch.ones(3, 2), [4], 0, 2, 1], 0, torch.ones(3, 1)),
        (aten.native_batch_norm, [IMAGE, CHANNELS, None, None, None, True, 0.1, 0.1], 1, CHANNELS[:1]),
        (
            aten.native_batch_norm_backward,
            [IMAGE, IMAGE, *3 * [None], *2 * [CHANNELS], True, 0.1, ALL],
            5,
            None,
        ),
        (
            aten.native_layer_norm_backward,
            [POOLED[0, 0], POOLED[0, 0], [2], *4 * [torch.ones(2)], ALL],
            3,
            torch.ones(1),
        ),
        (
            aten.convolution_backward,
            [POOLED, IMAGE, torch.ones(3, 3, 3, 3), [3], [1], [0], [1], False, [0], 1, ALL],
            0,
            POOLED[:1],
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_guard_lets_fitting_arguments_by_and_refuses_others(op, arguments, place, bad):
    torch.testing.assert_close(guarded(op.default)(*arguments), op(*arguments))
    with pytest.raises(RuntimeError, match="don't fit each other"):
        guarded(op.default)(*arguments[:place], bad, *arguments[place + 1 :])


def test_a_task_with_stray_indices_is_broken_and_does_not_reach_the_operator(service):
    forward = "return torch.ops.aten.adaptive_max_pool2d_backward(x, x, torch.full(x.shape, 16))"
    with pytest.raises(StatusError, match="adaptive_max_pool2d_backward don't fit each other"):
        service.describe(task(forward, inputs="torch.rand(2, 4, 4)"))
