import pytest

from evaluator_service.baselines import is_off


@pytest.mark.parametrize(
    ("replayed_ms", "native_ms", "off"),
    [
        ([3.7, 3.71, 3.69], [12.0, 12.1, 11.9], True),
        ([1.2, 1.2, 1.2], [1.0, 1.0, 1.0], True),
        ([1.04, 1.04, 1.04], [1.0, 1.0, 1.0], False),
        ([1.2, 1.0], [1.0, 1.0], False),
        ([4.4, 5.6, 4.9], [3.4, 3.3, 3.9], False),
        ([0.011], [0.0095], False),
    ],
)
def test_a_baseline_is_off_only_by_a_gap_that_repeats(replayed_ms, native_ms, off):
    assert is_off(replayed_ms, native_ms) == off
