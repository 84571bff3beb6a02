import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from grpc import StatusCode

from evaluator_service import pool as pool_module
from evaluator_service.admission import admitted
from evaluator_service.mock import MockEvaluator, Rule
from evaluator_service.pool import MAX_ATTEMPTS, EvaluatorPool
from evaluator_service.server import serve_evaluator
from kernel_env.errors import StatusError
from kernel_env.server.serving import ServerOptions
from kernel_env.v1.evaluator_pb2 import (
    BACKEND_GPU,
    BACKEND_INTERPRETER,
    BACKEND_MOCK,
    DescribeTaskRequest,
    GetCapabilitiesResponse,
    Gpu,
)
from tests.platform.helpers import PATIENCE_S, HeldEvaluator, fails_with, request_for, until

NO_DRAIN = ServerOptions(drain_s=0)


@asynccontextmanager
async def served(*evaluators):
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(serve_evaluator(one, NO_DRAIN)) for one in evaluators]


async def until_slots(pool, count):
    async with asyncio.timeout(PATIENCE_S):
        while (await pool.capabilities()).concurrency != count:
            await asyncio.sleep(0.02)


class WithGpu(MockEvaluator):
    def __init__(self, layers=(), trouble=""):
        super().__init__()
        self.layers, self.trouble = layers, trouble

    async def capabilities(self):
        gpus = [Gpu(out_of_service=self.trouble)]
        return GetCapabilitiesResponse(
            backend=BACKEND_GPU, gpus=gpus, sandbox_layers=self.layers, concurrency=1
        )


async def test_work_is_shared_in_proportion_to_size():
    small, big = HeldEvaluator(2), HeldEvaluator(6)
    async with served(small, big) as addresses, EvaluatorPool(addresses) as pool:
        calls = asyncio.gather(*(pool.evaluate(request_for()) for _ in range(8)))
        await until(lambda: len(small.started + big.started) == 8)
        assert (len(small.started), len(big.started)) == (2, 6)
        small.let_go()
        big.let_go()
        await calls


async def test_work_moves_on_when_an_evaluator_dies_and_comes_back_when_it_restarts():
    dying, other, reborn = HeldEvaluator(100), MockEvaluator(concurrency=1), HeldEvaluator(100)
    server = serve_evaluator(dying, NO_DRAIN)
    address = await server.__aenter__()
    async with served(other) as addresses, EvaluatorPool([address, *addresses]) as pool:
        calls = asyncio.gather(*(pool.evaluate(request_for()) for _ in range(10)))
        await until(lambda: len(dying.started) == 10)
        await server.__aexit__(None, None, None)
        assert all(verdict.correct for verdict in await calls)
        await until_slots(pool, 1)
        async with serve_evaluator(reborn, ServerOptions(port=int(address.rpartition(":")[2]))):
            await until_slots(pool, 101)
            reborn.let_go()
            while not reborn.started:
                await pool.evaluate(request_for())


async def test_work_moves_on_when_its_evaluator_is_taken_out_of_the_pool():
    leaving = HeldEvaluator(100)
    async with served(leaving, MockEvaluator(concurrency=1)) as addresses, EvaluatorPool(addresses) as pool:
        call = asyncio.create_task(pool.evaluate(request_for()))
        await until(lambda: leaving.started)
        await pool.set_addresses(addresses[1:])
        assert (await call).correct


async def test_a_cancelled_call_is_cancelled_on_its_evaluator_and_sent_nowhere_else():
    first, second = HeldEvaluator(100), HeldEvaluator(1)
    async with served(first, second) as addresses, EvaluatorPool(addresses) as pool:
        call = asyncio.create_task(pool.evaluate(request_for()))
        await until(lambda: first.started)
        call.cancel()
        await until(lambda: first.cancelled)
    assert call.cancelled()
    assert not second.started


async def test_a_fault_is_tried_on_a_few_evaluators_and_a_broken_task_on_one():
    script = [Rule("poison", status="UNAVAILABLE"), Rule("broken", status="FAILED_PRECONDITION")]
    evaluators = [HeldEvaluator(script=script) for _ in range(5)]
    for evaluator in evaluators:
        evaluator.let_go()
    async with served(*evaluators) as addresses, EvaluatorPool(addresses) as pool:
        with fails_with(StatusCode.UNAVAILABLE):
            await pool.evaluate(request_for("poison"))
        with fails_with(StatusCode.FAILED_PRECONDITION):
            await pool.evaluate(request_for("broken"))
    seen = [code for evaluator in evaluators for code in evaluator.started]
    assert (seen.count("poison"), seen.count("broken")) == (MAX_ATTEMPTS, 1)


async def test_with_no_evaluator_up_the_status_says_why():
    async with (
        serve_evaluator(MockEvaluator(), ServerOptions(token="t")) as address,
        EvaluatorPool([address]) as pool,
    ):
        with fails_with(StatusCode.UNAVAILABLE, f"{address} (the token is missing or wrong"):
            await pool.evaluate(request_for())


async def test_an_evaluator_of_another_kind_or_without_a_working_gpu_is_left_out():
    evaluators = (
        MockEvaluator(),
        WithGpu(["landlock", "seccomp"]),
        WithGpu(["seccomp"]),
        WithGpu(trouble="ECC"),
    )
    async with served(*evaluators) as addresses, EvaluatorPool(addresses) as pool:
        capabilities = await pool.capabilities()
    assert (capabilities.backend, capabilities.concurrency) == (BACKEND_GPU, 2)
    assert capabilities.sandbox_layers == ["seccomp"]


class Posing(HeldEvaluator):
    """Claims a back end, and holds nothing up."""

    def __init__(self, backend, concurrency=1):
        super().__init__(concurrency)
        self.backend = backend
        self.let_go()

    async def capabilities(self):
        return GetCapabilitiesResponse(backend=self.backend, concurrency=self._concurrency)


@pytest.fixture
def spot(monkeypatch):
    """An address at which evaluators come and go: `async with spot(backend)`."""
    monkeypatch.setattr(pool_module, "_PROBE_EVERY_S", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    @asynccontextmanager
    async def start(backend):
        evaluator = Posing(backend, concurrency=100)
        async with admitted(evaluator) as front, serve_evaluator(front, ServerOptions(port=port, drain_s=0)):
            yield evaluator

    start.address = f"127.0.0.1:{port}"
    return start


async def until_answer(call, words=""):
    """Repeats a call until it succeeds, or with `words` until it fails with them."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            try:
                return await call()
            except StatusError as error:
                if words and words in error.message:
                    return None
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("early", "late", "chosen"),
    [
        (BACKEND_INTERPRETER, BACKEND_GPU, BACKEND_GPU),
        (BACKEND_MOCK, BACKEND_INTERPRETER, BACKEND_INTERPRETER),
        (BACKEND_INTERPRETER, BACKEND_MOCK, BACKEND_INTERPRETER),
    ],
)
async def test_a_stand_in_gets_no_work_while_another_evaluator_has_not_answered(spot, early, late, chosen):
    first = Posing(early)
    async with served(first) as addresses, EvaluatorPool([*addresses, spot.address]) as pool:
        for call in (
            pool.evaluate(request_for()),
            pool.describe_task(DescribeTaskRequest()),
            pool.capabilities(),
        ):
            with fails_with(StatusCode.UNAVAILABLE, "has not answered yet"):
                await call
        async with spot(late) as second:
            await until_answer(lambda: pool.evaluate(request_for()))
            await asyncio.gather(*(pool.evaluate(request_for()) for _ in range(3)))
    assert {one.backend for one in (first, second) if one.started} == {chosen}


async def test_a_gpu_does_not_wait_for_others(spot):
    async with served(Posing(BACKEND_GPU)) as addresses, EvaluatorPool([spot.address, *addresses]) as pool:
        assert (await pool.evaluate(request_for())).correct


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (BACKEND_GPU, BACKEND_INTERPRETER, "this pool judges only with a GPU"),
        (BACKEND_INTERPRETER, BACKEND_GPU, "restart this service"),
    ],
)
async def test_an_evaluator_that_restarts_with_another_back_end_is_left_out(spot, before, after, words):
    async with AsyncExitStack() as stack:
        async with spot(before):
            pool = await stack.enter_async_context(EvaluatorPool([spot.address]))
        async with spot(after) as reborn:
            await until_answer(lambda: pool.evaluate(request_for()), words)
    assert not reborn.started


async def test_a_restart_that_no_probe_has_seen_yet_gives_no_verdict(spot, monkeypatch):
    monkeypatch.setattr(pool_module, "_PROBE_EVERY_S", 1000)
    async with AsyncExitStack() as stack:
        async with spot(BACKEND_GPU):
            pool = await stack.enter_async_context(EvaluatorPool([spot.address]))
        async with spot(BACKEND_MOCK) as reborn:
            await until_answer(lambda: pool.evaluate(request_for()), "this evaluator judges with the mock")
            with fails_with(StatusCode.UNAVAILABLE, "needs a GPU"):
                await pool.describe_task(DescribeTaskRequest(task=request_for().task))
    assert not reborn.started


async def test_a_pool_for_gpus_never_uses_a_stand_in_that_joins_first():
    async with served(Posing(BACKEND_INTERPRETER)) as addresses, EvaluatorPool(backend=BACKEND_GPU) as pool:
        await pool.set_addresses(addresses)
        assert not await until_answer(lambda: pool.evaluate(request_for()), "judges only with a GPU")
