import itertools

import pytest

from evaluator_service.runner import bandwidth


def gauge_reading(*later):
    readings = itertools.chain([1.0] * bandwidth.CALIBRATION_READINGS, *later)
    return bandwidth.BandwidthGauge(readings.__next__), readings


def test_a_run_waits_until_memory_is_at_full_speed(monkeypatch):
    monkeypatch.setattr(bandwidth, "MAX_WAIT_S", 60)
    gauge, readings = gauge_reading([1.11, 1.1, 1.02, "unread"])
    assert gauge.settle() >= 2 * bandwidth.FRESH_S
    assert next(readings) == "unread"


def test_a_lasting_slowdown_is_waited_for_only_once(monkeypatch):
    monkeypatch.setattr(bandwidth, "MAX_WAIT_S", 0.02)
    monkeypatch.setattr(bandwidth, "FRESH_S", 0)
    gauge, _ = gauge_reading(itertools.repeat(1.2))
    assert gauge.settle() > 0.02
    monkeypatch.setattr(bandwidth.time, "sleep", lambda seconds: pytest.fail("it waited again"))
    gauge.settle()
