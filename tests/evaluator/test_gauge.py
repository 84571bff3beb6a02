import itertools
import types

import pytest

from evaluator_service.runner.timing import gauge
from evaluator_service.runner.timing.gauge import Reading, SpeedGauge


def gauge_reading(later):
    readings = itertools.chain([Reading(1.0, 1.0)] * gauge.CALIBRATION_READINGS, later)
    return SpeedGauge(readings.__next__, rated_cycles_ms=1.0), readings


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


def test_a_clock_above_its_rating_is_reported_and_is_not_waited_for_later(monkeypatch):
    monkeypatch.setattr(gauge, "FRESH_S", 0)
    speed, readings = gauge_reading([Reading(1.0, 0.8), Reading(1.0, 1.0), "unread"])
    speed.settle()
    assert speed.clock_ratio == 1.25
    speed.settle()
    assert next(readings) == "unread"


def test_the_rated_clock_is_back_only_after_two_readings_in_a_row(monkeypatch):
    monkeypatch.setattr(gauge, "MAX_WAIT_S", 60)
    fast, rated = Reading(1.0, 0.95), Reading(1.0, 1.0)
    speed, readings = gauge_reading([fast, rated, fast, rated, rated, "unread"])
    assert speed.wait_for_rated_clock()
    assert next(readings) == "unread"


def test_a_gpu_that_is_always_above_its_rating_is_seldom_waited_for(monkeypatch):
    waits = []
    speed, _ = gauge_reading(itertools.repeat(Reading(1.0, 0.9)))
    working_s = 0
    monkeypatch.setattr(
        gauge, "time", types.SimpleNamespace(monotonic=lambda: working_s + sum(waits), sleep=waits.append)
    )
    while working_s < 3600:
        assert not speed.wait_for_rated_clock()
        working_s += 0.2
    assert 0 < sum(waits) < 10
