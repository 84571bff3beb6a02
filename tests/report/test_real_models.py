"""A real, untrained model: in this process, and behind a real OpenAI-compatible server."""

import asyncio
import os
import socket
import subprocess
import sys
import time

import pytest
import torch

from trainer.models import LocalModel
from trainer.scoring.local import BatchedModel
from trainer.scoring.run import open_run
from trainer.scoring.settings import Settings
from trainer.tiny_model import build_tiny_model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return build_tiny_model(tmp_path_factory.mktemp("tiny"), window=400)


def play(env, out, settings, episodes, **options):
    model = BatchedModel(settings, **options)
    model.load()
    with open_run(env, settings, out, episodes) as run:
        return asyncio.run(run.play(model, 4))


def test_a_local_model_plays_until_its_window_is_full(cli, env, tiny, out, lines):
    flags = ("--environment", "countdown", "--episodes", 3, "--max-turns", 9, "--max-tokens", 8)
    cli("baseline", "--env", env, "--model", tiny, "--out", out, *flags)
    assert [(episode["error"], episode["out_of_context"]) for episode in lines()] == [(None, True)] * 3
    assert all(1 < len(episode["turns"]) < 9 for episode in lines())
    assert any(turn["truncated"] and turn["completion"] for e in lines() for turn in e["turns"])


def test_taking_turns_generates_only_when_every_episode_waits(env, tiny, out, monkeypatch):
    sizes = []
    generate = LocalModel.generate
    monkeypatch.setattr(LocalModel, "generate", lambda self, p: sizes.append(len(p)) or generate(self, p))
    summary = play(env, out, Settings(tiny, "countdown", max_turns=2, max_tokens=2), 6, take_turns=True)
    assert (summary.episodes, sizes) == (6, [4, 4, 2, 2])


@pytest.mark.parametrize(("largest_batch", "scored"), [(1, 4), (0, 0)])
def test_a_batch_that_runs_out_of_memory_is_split_or_else_not_scored(
    env, tiny, out, monkeypatch, largest_batch, scored
):
    generate = LocalModel.generate

    def limited(self, prompts):
        if len(prompts) > largest_batch:
            raise torch.OutOfMemoryError
        return generate(self, prompts)

    monkeypatch.setattr(LocalModel, "generate", limited)
    summary = play(env, out, Settings(tiny, "countdown", max_tokens=2), 4, take_turns=True)
    assert (summary.episodes, summary.errors) == (scored, 4 - scored)


def test_a_reply_limit_past_the_window_is_refused(cli, tiny, out):
    assert "under the 400 tokens" in cli(
        "baseline", "--model", tiny, "--out", out, "--max-tokens", 400, status=2
    )


@pytest.fixture
def served(tiny, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", tiny, "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    variables = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with subprocess.Popen(command, env=os.environ | variables) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, "transformers serve ended"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_transformers_serve_gives_the_same_greedy_episodes_as_the_local_model(
    cli, env, tiny, served, out, lines
):
    flags = ["baseline", "--env", env, "--model", tiny, "--out", out, "--environment", "countdown"]
    flags += ["--episodes", 2, "--max-turns", 2, "--max-tokens", 6, "--temperature", 0]
    cli(*flags)
    local = lines()
    (out / "episodes.jsonl").unlink()
    cli(*flags, "--base-url", served)
    assert [turn for episode in lines() for turn in episode["turns"]] == [
        turn | {"finish_reason": "length"} for episode in local for turn in episode["turns"]
    ]
    assert [turn["truncated"] for episode in local for turn in episode["turns"]] == [True] * 4
