import subprocess
import sys

import pytest

from env_service.kernel_tasks.catalog import starter_solution
from kernel_env.env_client import EnvClient
from tests.support import ROOT, mock_services

GUESS = "examples.own_environment:Guess"


@pytest.fixture(scope="module")
def env():
    options = {"environment": ["kernel", "sql", GUESS], "rubric": "examples.own_rubric:RUBRIC"}
    with mock_services([{"speedup": 2}], **options) as services, EnvClient(services.env) as env:
        yield env


def test_the_text_loop_plays_an_episode(env):
    command = [sys.executable, ROOT / "examples" / "text_loop.py", env.address]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "QUERY: SELECT count(*) FROM orders -> 0.175",
        "ANSWER: 36 -> 1.000",
    ]


def test_bisection_wins_the_example_environment(env):
    seen, low, high = env.reset(seed=3, environment="guess"), 1, 100
    while not seen.done:
        guess = (low + high) // 2
        seen = env.step(seen, f"I guess {guess}.")
        low, high = (guess + 1, high) if seen.text == "Higher." else (low, guess - 1)
    assert (seen.correct, seen.reward) == (True, 1)


def test_the_example_environment_remembers_guesses(env):
    seen = env.step(env.reset(environment=GUESS), "0")
    assert (seen.reward, env.step(seen, "0").reward) == (0, -0.1)


def test_the_example_rubric_adds_its_bonus(env):
    seen = env.step(env.reset("starter/relu"), starter_solution("starter/relu"))
    assert {part.name: part.score for part in seen.reward_parts} == pytest.approx(
        {"correct": 0.3, "speedup": 1, "clearly_faster": 0.5}
    )
