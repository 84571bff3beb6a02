"""Repeats, the Rollout stream, limits, and the clients."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from prometheus_client import REGISTRY

from evaluator_service.mock import Rule
from kernel_env.connection import Credentials
from kernel_env.env_client import AsyncEnvClient, EnvClient
from kernel_env.server.serving import ServerOptions
from kernel_env.v1.env_pb2 import Action, Observation, Reply, ResetRequest, RolloutRequest, StepRequest
from kernel_env.wire import MAX_REQUEST_BYTES
from tests.env.support import COUNTER, RELU, WatchedEvaluator, reply
from tests.support import eventually, status


@pytest.fixture
def evaluator():
    return WatchedEvaluator(
        [Rule("outage", status="UNAVAILABLE"), Rule("flaky", status="UNAVAILABLE", times=3)]
    )


@pytest.fixture(scope="module")
def counter(service):
    with service(environments=(COUNTER,)) as env:
        yield env


def test_a_repeated_step_gets_its_first_answer_also_after_the_end(counter):
    first = counter.reset(max_turns=2)
    one = counter.step(first, "1")
    two = counter.step(one, "2")
    assert (counter.step(first, "1"), counter.step(one, "2")) == (one, two)
    assert counter.get_state(first.episode_id).rewards == [1, 2]


def test_a_step_repeated_while_the_first_is_in_flight_is_evaluated_once(start, evaluator):
    env = start(evaluator)
    first = env.reset(RELU)
    with env.session() as session:
        steps = [session.step(first, reply("HOLD")) for _ in range(3)]
        eventually(
            lambda: evaluator.requests and REGISTRY.get_sample_value("kernel_env_calls_in_flight") == 3
        )
        assert env.get_state(first.episode_id).turn == 0
        evaluator.holding = False
        assert steps[0].result() == steps[1].result() == steps[2].result()
    assert (len(evaluator.requests), env.get_state(first.episode_id).turn) == (1, 1)


def test_another_action_never_gets_a_played_turns_reward(counter):
    first = counter.reset()
    counter.step(first, "1")
    with status("FAILED_PRECONDITION", "played turn 1 with another action"):
        counter.step(first, "2")
    with status("FAILED_PRECONDITION", "its next is 2"):
        counter.step(Observation(episode_id=first.episode_id, turn=5), "2")
    with status("NOT_FOUND"):
        counter.step(Observation(episode_id="nope"), "2")


def test_steps_with_no_turn_are_played_one_after_another(counter):
    episode_id = counter._stub.Reset(ResetRequest()).observation.episode_id
    request = StepRequest(episode_id=episode_id, action=Action(reply=Reply(text="1")))
    calls = [counter._stub.Step.future(request) for _ in range(5)]
    assert sorted(call.result().observation.text for call in calls) == [f"total {n}" for n in range(1, 6)]


def test_a_repeated_reset_starts_one_episode(counter):
    with counter.session() as session:
        first, again = (each.result() for each in [session.reset(episode_id="run-1/0") for _ in range(2)])
    counter.step(first, "1")
    assert first == again == counter.reset(episode_id="run-1/0")
    assert counter.get_state("run-1/0").turn == 1
    with status("ALREADY_EXISTS"):
        counter.reset(seed=3, episode_id="run-1/0")
    with status("INVALID_ARGUMENT", "episode_id"):
        counter.reset(episode_id="a\nb")


def test_the_stream_answers_each_call_as_soon_as_it_is_ready_and_outlives_a_failed_one(start, evaluator):
    with start(evaluator).session() as session:
        slow, failing, quick = (each.result() for each in [session.reset(RELU) for _ in range(3)])
        held = session.step(slow, reply("HOLD"))
        with status("UNAVAILABLE"):
            session.step(failing, reply("outage")).result()
        with status("INVALID_ARGUMENT", "the limit is 4,194,304"):
            session.step(failing, "x" * MAX_REQUEST_BYTES).result()
        assert session.step(quick, reply()).result().correct
        assert not held.done()
        evaluator.holding = False
        assert held.result().episode_id == slow.episode_id


def test_a_plain_grpc_client_gets_one_answer_a_message_also_after_it_stops_sending(counter):
    calls = [RolloutRequest(request_id=number, reset=ResetRequest(seed=number)) for number in range(1, 50)]
    answers = {each.request_id: each for each in counter._stub.Rollout(iter([*calls, RolloutRequest()]))}
    assert sorted(answers) == list(range(50))
    assert answers[0].error.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]
    assert answers[7].observation.task_id == counter.reset(seed=7).task_id


def test_a_stream_past_its_limit_is_slowed_and_not_refused(start, monkeypatch):
    monkeypatch.setattr("env_service.rollout.MAX_STREAM_CALLS", 4)
    with start(environments=(COUNTER,), max_calls=4).session() as session:
        assert len({each.result().episode_id for each in [session.reset() for _ in range(100)]}) == 100


def test_large_replies_go_in_messages_of_their_own(counter):
    with counter.session() as session:
        firsts = [counter.reset() for _ in range(4)]
        steps = [session.step(first, " " * (MAX_REQUEST_BYTES // 2) + "</think>1") for first in firsts]
        assert [step.result().reward for step in steps] == [1] * 4


def test_closing_a_session_frees_its_work_and_uses_no_turn(start, evaluator):
    env = start(evaluator)
    first = env.reset(RELU)
    with env.session() as session:
        held = session.step(first, reply("HOLD"))
        eventually(lambda: evaluator.requests)
    for future in (held, session.reset()):
        with status("CANCELLED", "closed"):
            future.result()
    eventually(lambda: evaluator.cancelled)
    assert env.step(first, reply()).turn == 1


def test_the_async_client_plays_many_episodes_and_retries(start, portal, evaluator):
    address = start(evaluator).address

    async def play(player):
        observation = await player.reset(RELU)
        while not observation.done:
            observation = await player.step(observation, reply("flaky"))
        return observation.episode_id

    async def run():
        async with AsyncEnvClient(address) as env, env.session() as session:
            assert [task.id for task in await env.list_tasks()] == [RELU]
            ids = await asyncio.gather(play(env), *(play(session) for _ in range(50)))
            held = asyncio.create_task(env.step(await env.reset(RELU), reply("HOLD")))
            await asyncio.to_thread(eventually, lambda: "HOLD" in evaluator.requests[-1].code)
            held.cancel()
            await asyncio.to_thread(eventually, lambda: evaluator.cancelled)
            return [list((await env.get_state(episode_id)).rewards) for episode_id in set(ids)]

    assert portal.call(run) == [[0.3] * 4] * 51


def test_a_lasting_fault_ends_the_retries_with_its_cause(start, evaluator):
    with EnvClient(start(evaluator).address, retry_for_s=0.2) as env, env.session() as session:
        first = env.reset(RELU)
        for failing in (
            lambda: env.step(first, reply("outage")),
            session.step(first, reply("outage")).result,
        ):
            with status("UNAVAILABLE", "script says so"):
                failing()
    assert len(evaluator.requests) >= 4


def test_an_address_that_never_answered_is_given_up_soon(monkeypatch):
    monkeypatch.setattr("kernel_env.env_calls.FIRST_CONTACT_S", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with EnvClient(f"127.0.0.1:{deaf.getsockname()[1]}") as env, env.session() as session:
            for failing in (env.reset, session.reset().result):
                with status("UNAVAILABLE", "can't reach 127.0.0.1"):
                    failing()


def test_the_clients_send_the_token(start):
    stranger = start(listen=ServerOptions(token="secret"), environments=(COUNTER,))
    with stranger.session() as session, status("UNAUTHENTICATED"):
        session.reset().result()
    with EnvClient(stranger.address, Credentials("secret")) as env, env.session() as session:
        assert session.step(env.reset(), "1").result().reward == 1


def test_resets_past_the_limit_of_open_episodes_are_refused_until_one_ends(start):
    env = start(environments=(COUNTER,), max_open_episodes=3)
    with env.session() as session:
        resets = [session.reset() for _ in range(10)]
        opened = [each.result() for each in resets if not each.exception()]
    assert len(opened) == REGISTRY.get_sample_value("kernel_env_open_episodes") == 3
    with status("RESOURCE_EXHAUSTED", "3 open episodes"):
        env.reset()
    env.step(opened[0], "100")
    assert env.reset().turn == 0


def test_calls_past_the_limit_are_refused_and_counted(start, evaluator):
    def refusals():
        return REGISTRY.get_sample_value("kernel_env_failed_calls_total", {"code": "RESOURCE_EXHAUSTED"}) or 0

    env, before = start(evaluator, max_calls=1), refusals()
    with ThreadPoolExecutor() as threads:
        held = threads.submit(env.step, env.reset(RELU), reply("HOLD"))
        eventually(lambda: evaluator.requests)
        with status("RESOURCE_EXHAUSTED", "1 resets and steps at once"):
            env.reset(RELU)
        evaluator.holding = False
    assert held.result().correct
    assert refusals() == before + 1


def test_bytes_past_the_limit_are_refused_and_stop_counting(counter, monkeypatch):
    monkeypatch.setattr("env_service.episodes.MAX_CALL_BYTES", 1000)
    first = counter.reset()
    with status("RESOURCE_EXHAUSTED", "1,000 bytes"):
        counter.step(first, " " * 1000 + "1")
    assert counter.step(first, "1").turn == 1
