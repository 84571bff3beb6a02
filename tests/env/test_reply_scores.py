"""Whole replies, through a real service. replies.jsonl is model-written and model-labelled."""

import json
from pathlib import Path

import pytest

from env_service.kernel_tasks.catalog import starter_solution
from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services
from tests.env.test_replies import END_TOKENS, THINKING

CASES = [json.loads(line) for line in Path(__file__).with_name("replies.jsonl").read_text().splitlines()]
RIGHT = {
    "kernel": ("starter/relu", f"```python\n{starter_solution('starter/relu')}```"),
    "sql": ("roastery/01", "ANSWER: 36"),
    "countdown": ("8,3=24", "<answer>8 * 3</answer>"),
}


@pytest.fixture(scope="module")
def play():
    with local_services(ServiceOptions(evaluator="mock")) as services, EnvClient(services.env) as env:
        yield lambda environment, task, reply, **options: env.step(
            env.reset(task, environment=environment), reply, **options
        )


@pytest.mark.parametrize("case", CASES, ids=[f"{case['environment']}-{n}" for n, case in enumerate(CASES, 1)])
def test_a_reply_is_scored_as_labelled(play, case):
    seen = play(case["environment"], case["task"], case["reply"])
    assert seen.correct == case["correct"]
    if seen.correct and case["environment"] == "kernel":
        # The mock runs nothing, so check what it was given.
        assert seen.kernel.code.startswith("import torch") and seen.kernel.code.endswith("return out")


@pytest.mark.parametrize("environment", RIGHT)
def test_only_what_is_outside_the_thinking_and_was_not_cut_off_earns_a_reward(play, environment):
    task, right = RIGHT[environment]
    for opens, closes in THINKING:
        assert play(environment, task, f"{opens}Let me see.{closes}{right}").correct, opens
        assert play(environment, task, f"{opens}\n{right}\n{closes}I give up.").reward <= 0, opens
        assert play(environment, task, f"{opens}\n{right}\n").reward <= 0, opens
    for token in END_TOKENS:
        assert play(environment, task, right + token).correct, token
    cut_off = play(environment, task, f"{right}\n\nBut wait, maybe", truncated=True)
    assert cut_off.reward <= 0 and "cut off" in cut_off.text
