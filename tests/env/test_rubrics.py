import sys

import pytest

from env_service.environment import Outcome
from env_service.kernel.rubrics import PARTIAL_CREDIT, RUBRICS
from env_service.rubrics import load_rubric, part
from kernel_env.v1.verdict_pb2 import STAGE_CHECKED, STAGE_CORRECTNESS, STAGE_TIMED, Stage, Verdict
from kernel_env.verdicts import make_verdict


def reward(rubric, verdict):
    return Outcome("", scores=rubric.score(verdict)).reward


def timed(speedup):
    return Verdict(stage=STAGE_TIMED, correct=True, speedup=speedup, triton_share=0.5)


@pytest.mark.parametrize(
    ("name", "rewards"),
    [
        ("speedup", [0.1, 0.1, 0.3, 1.3, 2.3, 3.3]),
        ("smooth", [0.12, 0.2, 0.3, 1.3, 2.3, 3.3]),
        ("correctness", [1, 1, 1, 1, 1, 1]),
        ("kevin", [0.4, 0.8, 1.3, 2.3, 4.3, 1000.3]),
        ("dr-kernel", [1.6, 2, 2.5, 3.5, 4.5, 4.5]),
    ],
)
def test_each_rubric_gives_its_rewards(name, rewards):
    assert [reward(RUBRICS[name], timed(speedup)) for speedup in (0.1, 0.5, 1, 2, 4, 1000)] == rewards


@pytest.mark.parametrize("name", RUBRICS)
def test_a_wrong_kernel_gets_nothing_whatever_its_speed(name):
    assert (
        reward(RUBRICS[name], Verdict(stage=STAGE_CORRECTNESS, speedup=50, triton_share=1, floor_share=1))
        == 0
    )


def test_a_checked_kernel_counts_as_1x():
    rewards = {name: reward(rubric, make_verdict(STAGE_CHECKED, "")) for name, rubric in RUBRICS.items()}
    assert rewards.pop("speed-of-light") == 0.3
    assert rewards == {"speedup": 0.3, "smooth": 0.3, "correctness": 1, "kevin": 1.3, "dr-kernel": 2}


def test_the_speed_of_light_rubric_pays_for_the_share_of_the_floor_whatever_the_speedup():
    verdict = Verdict(stage=STAGE_TIMED, correct=True, speedup=40, floor_share=0.5)
    assert reward(RUBRICS["speed-of-light"], verdict) == 0.8


def test_partial_credit_goes_by_stage():
    credit = {
        "FORMAT": 0,
        "COMPILE": 0,
        "RUNTIME": 0.02,
        "TIMEOUT": 0.02,
        "CORRECTNESS": 0.05,
        "CHECKED": 0.3,
    }
    rubric = RUBRICS["speedup"] + PARTIAL_CREDIT
    assert {name: reward(rubric, make_verdict(Stage.Value(f"STAGE_{name}"), "")) for name in credit} == credit


def test_rubrics_add_and_scale_and_keep_their_parts_apart():
    rubric = (part("a", len) + 3 * part("b", float)) * 2
    assert rubric.score("10") == {"a": 4, "b": 60}
    with pytest.raises(ValueError, match="named 'a'"):
        rubric + part("a", len)


def test_a_rubric_loads_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "rubric_next_to_me.py").write_text("def seven(result):\n    return 7\n")
    monkeypatch.setattr("sys.path", [path for path in sys.path if path])
    monkeypatch.chdir(tmp_path)
    assert load_rubric("rubric_next_to_me:seven", RUBRICS).score(None) == {"seven": 7}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("fast", "unknown rubric 'fast': use speedup, "),
        ("no_such_module:x", "No module named"),
        ("math:nothing", "has no attribute"),
        ("math:pi", "neither a Rubric nor a function"),
    ],
)
def test_a_bad_rubric_is_refused_with_its_cause(name, words):
    with pytest.raises(ValueError, match=words):
        load_rubric(name, RUBRICS)
