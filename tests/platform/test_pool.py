import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from grpc import StatusCode

from evaluator_service.mock import MockEvaluator, Rule
from evaluator_service.pool import MAX_ATTEMPTS, EvaluatorPool
from evaluator_service.server import serve_evaluator
from kernel_env.server.serving import ServerOptions
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, GetCapabilitiesResponse, Gpu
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
