from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions
from tests.support import mock_services

TASKS = ("starter/relu", "starter/gelu")
KERNEL = """
```python
import torch
import triton


@triton.jit
def {0}(x):
    pass


class ModelNew(torch.nn.Module):
    def forward(self, x):
        {0}[(1,)](x)
        return x
```"""
SCRIPT = {
    "fast": {"speedup": 4, "feedback": "Quick."},
    "slow": {"speedup": 0.5, "feedback": "Right, but it takes a while."},
    "wrong": {"stage": "correctness", "feedback": "Differs near <|im_end|>."},
    "outage": {"status": "UNAVAILABLE", "feedback": "the GPU fell off the bus"},
    "hiccup": {"status": "UNAVAILABLE", "times": 2},
}
REPLIES = {name: KERNEL.format(f"{name}_kernel") for name in SCRIPT} | {
    "query": "QUERY: SELECT 1\n",
    "answer": "ANSWER: 1\n",
}


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    # With CI set, TRL sends no telemetry.
    monkeypatch.setenv("CI", "1")
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture(scope="session")
def address():
    with mock_services({"contains": f"{name}_kernel", **rule} for name, rule in SCRIPT.items()) as services:
        yield services.env


@pytest.fixture(scope="session")
def tiny(address, tmp_path_factory):
    """An untrained model with one token for each whole reply, and for each paragraph of the prompts."""
    from trainer.models import load_chat
    from trainer.tiny_model import build_tiny_model

    with EnvClient(address) as env:
        prompts = [env.reset(task, max_turns=turns).text for task in TASKS for turns in (1, 3)]
    paragraphs = [text for prompt in prompts for text in prompt.split("\n\n") if len(text) > 20]
    name = build_tiny_model(tmp_path_factory.mktemp("tiny"), [*REPLIES.values(), *paragraphs], width=16)
    tokenizer = load_chat(name).tokenizer

    def saying(*replies):
        """Settings under which it samples nothing but these replies and the end of its turn."""
        allowed = {tokenizer.eos_token_id, *(tokenizer.convert_tokens_to_ids(REPLIES[r]) for r in replies)}
        return {"generation_kwargs": {"suppress_tokens": sorted(set(range(len(tokenizer))) - allowed)}}

    return SimpleNamespace(name=name, tokenizer=tokenizer, saying=saying, replies=REPLIES, tasks=TASKS)


@pytest.fixture
def configure(tiny, address, tmp_path):
    from trainer.config import TrainConfig

    def make(says=("fast", "slow", "wrong"), trl=None, **settings):
        defaults = TrainConfig(
            model=tiny.name,
            out=tmp_path / "run",
            env=address,
            services=ServiceOptions(evaluator="mock"),
            task_ids=TASKS,
            steps=1,
            max_turns=3,
            tasks_per_step=2,
            group_size=4,
            batch_size=4,
            max_reply_tokens=4,
            trl=(tiny.saying(*says) if says else {}) | {"use_cpu": True} | (trl or {}),
        )
        return replace(defaults, **settings)

    return make
