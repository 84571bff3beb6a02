import asyncio
import re
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

# First, since it turns off the telemetry of what OpenEnv imports.
import kernel_env_cli.openenv.adapter  # noqa: F401

# isort: split
from openenv import GenericEnvClient

from env_service.kernel_tasks.catalog import starter_solution

RELU = starter_solution("starter/relu")


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, "-m", "kernel_env_cli", "openenv", "--port=0", "--evaluator=mock"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield url
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture
def client(url):
    with GenericEnvClient(base_url=url, connect_timeout_s=120).sync() as client:
        yield client


def test_many_sessions_play_all_three_environments_at_once(url):
    def script(n):
        """A reset, replies, and their rewards."""
        return [
            ({"task_id": "starter/relu", "max_turns": 2}, ["no code", RELU], [0, 0.3]),
            (
                {"environment": "sql", "task_id": "roastery/01"},
                ["QUERY: SELECT count(*) FROM orders", "ANSWER: 36"],
                [0.175, 1],
            ),
            ({"environment": "countdown", "task_id": f"{n},1={n + 1}"}, [f"<answer>{n}+1</answer>"], [1]),
        ][n % 3]

    async def play(client, reset, replies, rewards):
        first = await client.reset(**reset)
        assert (first.reward, first.done, first.observation["turn"]) == (None, False, 0)
        results = [await client.step({"text": reply}) for reply in replies]
        assert [result.reward for result in results] == pytest.approx(rewards)
        assert results[-1].done
        return (await client.state())["episode_id"]

    async def main():
        async with AsyncExitStack() as stack:
            clients = [GenericEnvClient(base_url=url, connect_timeout_s=120) for _ in range(150)]
            for client in clients:
                await stack.enter_async_context(client)
            return await asyncio.gather(*(play(client, *script(n)) for n, client in enumerate(clients)))

    assert len(set(asyncio.run(main()))) == 150


def test_a_seed_picks_the_same_task_again(client):
    first, again, other = (client.reset(environment="countdown", seed=seed).observation for seed in (1, 1, 2))
    assert first == again != other


def test_reward_parts_are_in_the_state_and_hidden_from_the_model(client):
    client.reset(environment="sql", task_id="roastery/01")
    assert "progress" not in str(client.step({"text": "QUERY: SELECT 36"}).observation)
    state = client.state()
    assert state["reward_parts"]["progress"] == pytest.approx(0.15)
    assert (state["task_id"], state["step_count"], state["detail"]["result"]) == ("roastery/01", 1, "36\n36")


def test_the_schema_lets_verifiers_send_a_plain_reply(url):
    schema = httpx.get(f"{url}/schema", trust_env=False, timeout=120).json()["action"]
    assert (schema["required"], schema["title"]) == (["text"], "ReplyAction")


@pytest.mark.parametrize("action", [{"text": 42}, {"text": None}, {"query": "SELECT 1"}, {}])
def test_a_reply_that_verifiers_decoded_as_json_is_a_turn_and_no_error(client, action):
    client.reset(environment="sql", task_id="roastery/01")
    assert client.step(action).observation["turn"] == 1


def test_a_truncated_reply_is_passed_on_as_such(client):
    client.reset(task_id="starter/relu")
    assert "cut off" in client.step({"text": "```python\nimport", "truncated": True}).observation["text"]


def test_a_mistake_is_an_error_with_its_cause_and_the_session_goes_on(client):
    with pytest.raises(RuntimeError, match="reset first"):
        client.step({"text": "hello"})
    with pytest.raises(RuntimeError, match="NOT_FOUND"):
        client.reset(task_id="level9/nothing")
    with pytest.raises(RuntimeError, match=r"can't reset with .'seed': -1"):
        client.reset(seed=-1)
    with pytest.raises(RuntimeError, match="not 'task'"):
        client.reset(task="starter/relu")
    client.reset(environment="countdown", task_id="8,3=24")
    assert client.step({"text": "<answer>8 * 3</answer>"}).reward == 1
    with pytest.raises(RuntimeError, match="FAILED_PRECONDITION"):
        client.step({"text": "again"})


def test_a_web_page_is_refused(url):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"{url.replace('http', 'ws')}/ws", origin=url, proxy=None, open_timeout=120)


def test_the_python_in_the_docs_runs(url):
    page = (Path(__file__).parents[2] / "docs" / "environments.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 2
    for block in blocks:
        exec(block.replace("http://127.0.0.1:8000", url), {})
