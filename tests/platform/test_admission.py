import asyncio
import random
from contextlib import suppress

import pytest
from grpc import StatusCode
from prometheus_client import REGISTRY

from evaluator_service.admission import admitted
from evaluator_service.fair_queue import FairQueue
from evaluator_service.mock import MockEvaluator, Rule
from evaluator_service.server import serve_evaluator
from kernel_env.errors import StatusError
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.server.serving import ServerOptions
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT
from kernel_env.wire import current_client
from tests.platform.helpers import HeldEvaluator, fails_with, request_for, until


def waiting():
    return REGISTRY.get_sample_value("kernel_env_evaluations_waiting")


def submit(evaluator, client, count=1):
    current_client.set(client)
    return [asyncio.create_task(evaluator.evaluate(request_for(client))) for _ in range(count)]


async def test_no_more_run_at_once_than_the_capabilities_say_and_the_wait_is_reported():
    held = HeldEvaluator(concurrency=2)
    async with admitted(held) as front:
        calls = submit(front, "a", 3)
        await asyncio.sleep(0.05)
        assert len(held.started) == 2
        held.let_go()
        first, _, last = [verdict.timings for verdict in await asyncio.gather(*calls)]
    assert last.total_s >= last.queue_wait_s >= 0.03
    assert first.queue_wait_s < last.queue_wait_s


async def test_more_run_once_the_evaluator_grows():
    held = HeldEvaluator()
    async with admitted(held) as front:
        calls = submit(front, "a", 3)
        await until(lambda: held.started)
        held._concurrency = 3
        await until(lambda: len(held.started) == 3)
        held.let_go()
        assert all(verdict.correct for verdict in await asyncio.gather(*calls))


async def test_a_full_queue_refuses_the_client_that_filled_it_and_lets_another_in():
    held = HeldEvaluator()
    async with admitted(held, max_queue=4) as front:
        hog = submit(front, "hog", 6)
        with fails_with(StatusCode.RESOURCE_EXHAUSTED, "queue is full"):
            await hog.pop()
        other = submit(front, "other")
        with fails_with(StatusCode.RESOURCE_EXHAUSTED):
            await hog.pop()
        held.let_go()
        await asyncio.gather(*hog, *other)
    assert held.started == ["hog", "hog", "other", "hog", "hog"]


async def test_clients_take_turns_also_behind_one_forwarding_service():
    held = HeldEvaluator()
    async with (
        admitted(held) as front,
        serve_evaluator(front, ServerOptions()) as behind,
        AsyncEvaluatorClient(behind) as forwarder,
        serve_evaluator(forwarder, ServerOptions()) as address,
        AsyncEvaluatorClient(address) as big,
        AsyncEvaluatorClient(address) as small,
    ):
        calls = [asyncio.create_task(big.evaluate(request_for("big"))) for _ in range(21)]
        await until(lambda: waiting() == 20)
        calls += [asyncio.create_task(small.evaluate(request_for("small"))) for _ in range(2)]
        await until(lambda: waiting() == 22)
        held.let_go()
        await asyncio.gather(*calls)
    assert held.started[:5] == ["big", "big", "small", "big", "small"]


async def test_a_deadline_or_a_cancellation_frees_the_work():
    held = HeldEvaluator()
    async with (
        admitted(held) as front,
        serve_evaluator(front, ServerOptions()) as address,
        AsyncEvaluatorClient(address) as client,
        AsyncEvaluatorClient(address, timeout_s=0.2) as hasty,
    ):
        running = asyncio.create_task(client.evaluate(request_for("running")))
        await until(lambda: held.started)
        with fails_with(StatusCode.DEADLINE_EXCEEDED):
            await hasty.evaluate(request_for("late"))
        await until(lambda: waiting() == 0)
        running.cancel()
        await until(lambda: held.cancelled)
        held.let_go()
        assert (await client.evaluate(request_for("next"))).correct
    assert held.started == ["running", "next"]


async def test_a_description_does_not_wait_behind_evaluations():
    held = HeldEvaluator()
    async with admitted(held) as front:
        submit(front, "a", 3)
        await until(lambda: held.started)
        assert (await front.describe_task(DescribeTaskRequest(task=request_for().task))).runnable


async def test_bad_requests_never_reach_the_evaluator():
    held = HeldEvaluator()
    async with admitted(held) as front:
        for request, words in [
            (EvaluateRequest(code="pass"), "task.source is empty"),
            (EvaluateRequest(task={"source": "#" * (256 * 1024 + 1)}), "over 256 KiB"),
            (request_for(policy=9), "unknown policy"),
            (request_for(baseline=9), "unknown baseline"),
        ]:
            with fails_with(StatusCode.INVALID_ARGUMENT, words):
                await front.evaluate(request)
        for code, words in [(" \n", "no code"), ("é" * 140_000, "262,144 bytes")]:
            verdict = await front.evaluate(request_for(code))
            assert verdict.stage == STAGE_FORMAT
            assert words in verdict.feedback
    assert not held.started


async def test_verdicts_and_failures_are_counted():
    def counts():
        return [
            REGISTRY.get_sample_value("kernel_env_verdicts_total", {"stage": "compile"}),
            REGISTRY.get_sample_value("kernel_env_queue_wait_seconds_count"),
            REGISTRY.get_sample_value("kernel_env_evaluation_failures_total", {"code": "UNAVAILABLE"}) or 0,
        ]

    before = counts()
    async with admitted(MockEvaluator([Rule(status="UNAVAILABLE", times=1), Rule(stage="compile")])) as front:
        with fails_with(StatusCode.UNAVAILABLE):
            await front.evaluate(request_for())
        await front.evaluate(request_for())
    assert counts() == [count + 1 for count in before]


@pytest.mark.parametrize("seed", range(20))
async def test_no_order_of_arrivals_and_cancellations_loses_or_doubles_a_slot(seed):
    rng = random.Random(seed)
    queue = FairQueue(slots=3, max_waiting=5)
    holders = set()

    async def use(client):
        with suppress(StatusError):
            await queue.acquire(client)
            try:
                holders.add(asyncio.current_task())
                assert len(holders) <= 3
                for _ in range(rng.randrange(4)):
                    await asyncio.sleep(0)
            finally:
                holders.remove(asyncio.current_task())
                queue.release()

    tasks = []
    for _ in range(300):
        tasks += [asyncio.create_task(use(rng.choice("aaabc"))) for _ in range(rng.randrange(1, 5))]
        rng.choice(tasks[-10:]).cancel()
        await asyncio.sleep(0)
        assert queue.waiting <= 5
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert not [result for result in results if isinstance(result, Exception)]
    assert (queue.running, queue.waiting) == (0, 0)
