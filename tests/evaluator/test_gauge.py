import itertools

import pytest

from evaluator_service.runner import gauge
from evaluator_service.runner.gauge import Reading, SpeedGauge


def gauge_reading(later):
    readings = itertools.chain([Reading(1.0, 1.0)] * gauge.CALIBRATION_READINGS, later)
    return SpeedGauge(readings.__next__), readings


@pytest.mark.parametrize("slow", [Reading(1.11, 1.0), Reading(1.0, 1.11)], ids=["memory", "clock"])
def test_a_run_waits_until_the_gpu_is_at_full_speed(monkeypatch, slow):
    monkeypatch.setattr(gauge, "MAX_WAIT_S", 60)
    speed, readings = gauge_reading([slow, slow, Reading(1.02, 1.02), "unread"])
    speed.settle()
    assert next(readings) == "unread"


def test_a_lasting_slowdown_is_waited_for_only_once(monkeypatch):
    waits = []
    monkeypatch.setattr(gauge, "MAX_WAIT_S", 0.02)
    monkeypatch.setattr(gauge, "FRESH_S", 0)
    monkeypatch.setattr(gauge.time, "sleep", waits.append)
    speed, _ = gauge_reading(itertools.repeat(Reading(1.2, 1.3)))
    speed.settle()
    assert waits
    waits.clear()
    speed.settle()
    assert not waits
