"""What the compiler reads from a kernel's IR, and how seldom it runs."""

import asyncio
import dataclasses
import types

import pytest
import triton

from evaluator_service.cache import DiskCache
from evaluator_service.rejection import Rejected
from evaluator_service.sandbox.fork_server import Ending
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.workers import compilers as compilation
from evaluator_service.workers.compilers import Compilers
from kernel_env.v1.verdict_pb2 import STAGE_COMPILE, STAGE_COMPILED, STAGE_TIMEOUT, Timings
from tests.evaluator.support import DOUBLE, candidate, line_of, until

HELPER = """
@triton.jit
def put(pointer, value, n):
    if n > 9:
        return
    tl.store(pointer, value)
"""
# The parameters that each may store to.
STORES = {
    "tl.store(b + tl.arange(0, 8), tl.load(a + tl.arange(0, 8)) + tl.load(c))": "b",
    "tl.atomic_add(c, tl.load(a))": "c",
    "tl.store(c + tl.load(b).to(tl.int32), 1.0)": "c",
    "tl.store(b.to(tl.pointer_type(tl.int32)), 1)": "b",
    "for _ in range(n):\n    tl.store(b, tl.load(a))\n    a += 1\n    b += 1": "b",
    "for _ in range(n):\n    tl.store(b, tl.load(a))\n    b, c = c, b": "bc",
    "while n > 0:\n    tl.store(c, tl.load(a))\n    c += 1\n    n -= 1": "c",
    "while n > 0:\n    tl.store(c, tl.load(a))\n    a += 1\n    c += 1\n    n -= 1": "c",
    "while n > 0:\n    tl.store(c, tl.load(a))\n    b, c = c, b\n    n -= 1": "bc",
    "while n > 0:\n    b, c = c, b + 1\n    n -= 1\ntl.store(b, 1.0)": "bc",
    "p = b\nif n > 9:\n    p = c + tl.load(a).to(tl.int32)\ntl.store(p, tl.load(a))": "bc",
    "tl.store(tl.where(n > 9, a, c), 1.0)": "ac",
    "if tl.load(a) > 0:\n    return\ntl.store(b, 1.0)": "b",
    "put(c, tl.load(a), n)": "c",
    "source = tl.make_tensor_descriptor(a, [8, 32], [32, 1], [8, 32])\n"
    "tl.make_tensor_descriptor(c, [8, 32], [32, 1], [8, 32]).store([0, 0], source.load([0, 0]))": "c",
    "tl.store(tl.load(a).to(tl.int64).to(tl.pointer_type(tl.float32)), 1.0)": "abc",
    "tl.inline_asm_elementwise('st.global.b32 [$1], $0;', '=r,l', [b], tl.int32, False, 1)": "abc",
    "tl.load(a)": "",
}
BLOCK_POINTERS = (
    "blocks = tl.make_block_ptr(b, [n], [1], [0], [8], [0])\n"
    "for _ in range(n):\n"
    "    tl.store(blocks, tl.load(a + tl.arange(0, 8)))\n"
    "    blocks = tl.advance(blocks, [8])"
)
if HAS_BLOCK_POINTERS := tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9):
    STORES[BLOCK_POINTERS] = "b"
ARITHMETIC = {
    "tl.load(a)": (False, ["float32"]),
    "tl.load(a) + 1": (True, ["float32"]),
    "tl.max(tl.load(a + tl.arange(0, 8)))": (True, ["float32"]),
    "tl.load(a).to(tl.bfloat16).to(tl.float32)": (False, ["float32", "bfloat16"]),
    "tl.load(a).to(tl.float16) * tl.num_programs(0)": (True, ["float32", "float16"]),
}
SUM = "total = 0.0\n{}\n    total += tl.load(a + i)\n{}tl.store(b, total)"
# Whether each goes to the same places whatever it loads.
FIXED_ACCESSES = {
    "tl.store(b, tl.where(tl.load(a) > 0, tl.exp(tl.load(c)), 0.0), n > 0)": True,
    "tl.store(b, tl.load(a, n > 0, other=tl.load(c)))": True,
    "tl.atomic_add(b, tl.sum(tl.cumsum(tl.load(a + tl.arange(0, 8)))))": True,
    "tile = tl.arange(0, 16)[:, None] * n + tl.arange(0, 16)\n"
    "tl.store(c + tile, tl.dot(tl.load(a + tile), tl.load(b + tile).T))": True,
    SUM.format("for i in range(n):", ""): True,
    SUM.format("i = 0\nwhile i < n:", "    i += 1\n"): True,
    "if tl.program_id(0) >= n:\n    return\ntl.store(b, tl.load(a))": True,
    "tl.store(b, tl.load(a + tl.load(c).to(tl.int32)))": False,
    "tl.store(b + tl.argmax(tl.load(a + tl.arange(0, 8)), 0), 1.0)": False,
    "tl.store(b + tl.atomic_add(c, 1.0).to(tl.int32), 1.0)": False,
    "tl.store(b, 1.0, tl.load(a) > 0)": False,
    "tl.store(b, tl.load(c, tl.load(a) > 0))": False,
    "if tl.load(a) > 0:\n    tl.store(b, 2.0)": False,
    "if tl.load(a) > 1:\n    return\ntl.store(b, 2.0)": False,
    SUM.format("for i in range(tl.load(c).to(tl.int32)):", ""): False,
    SUM.format("i = 0\nwhile total < n:", "    i += 1\n"): False,
    SUM.format("i = 0\nwhile i < n:", "    i += total.to(tl.int32)\n"): False,
    SUM.format("i = 0\nfor _ in range(n):", "    i = total.to(tl.int32)\n"): False,
    "i = 0\nwhile n > 0:\n    i = tl.load(a).to(tl.int32)\n    n -= 1\ntl.store(b + i, 1.0)": False,
    "row = tl.load(a + tl.arange(0, 8))\ntl.store(b, tl.sum(tl.gather(row, row.to(tl.int32), 0)))": False,
    "tl.store(b + tl.extra.cuda.globaltimer(), 1.0)": False,
}


@pytest.fixture(scope="module")
def compiled(service):
    bodies = [*STORES, *FIXED_ACCESSES, *(f"tl.store(b, {value})" for value in ARITHMETIC)]
    top, forward = HELPER, ""
    for index, body in enumerate(bodies):
        top += f"\n@triton.jit\ndef kernel{index}(a, b, c, n):\n    " + body.replace("\n", "\n    ") + "\n"
        forward += f"kernel{index}[(1,)](x, x, x, 5)\n"
    kernels = service.compile(service.plan(candidate(forward + "return x", top=top)))
    return dict(zip(bodies, kernels, strict=True))


@pytest.mark.parametrize(("body", "parameters"), STORES.items())
def test_a_store_is_traced_to_its_parameters(compiled, body, parameters):
    assert "".join("abc"[index] for index in compiled[body].stored_parameters) == parameters


@pytest.mark.parametrize(("body", "fixed"), FIXED_ACCESSES.items())
def test_accesses_are_fixed_unless_a_loaded_value_steers_them(compiled, body, fixed):
    assert compiled[body].has_fixed_accesses == fixed


@pytest.mark.parametrize("value", ARITHMETIC)
def test_arithmetic_and_float_types_are_found(compiled, value):
    kernel = compiled[f"tl.store(b, {value})"]
    assert (kernel.computes, kernel.float_types) == ARITHMETIC[value]
    assert (kernel.loaded_parameters, kernel.stored_parameters) == ([0], [1])
    assert kernel.reads_grid_size == ("num_programs" in value)
    assert kernel.parameter_types == ["*f32", "*f32", "*f32", "i32"]
    assert kernel.cubin.startswith(b"\x7fELF")


@pytest.mark.skipif(HAS_BLOCK_POINTERS, reason="this Triton has them")
def test_block_pointers_get_advice_where_they_are_gone(service):
    top = "@triton.jit\ndef kernel(a, b, n):\n    " + BLOCK_POINTERS.replace("\n", "\n    ")
    rejection = service.rejection(code := candidate("kernel[(1,)](x, x, 5)\nreturn x", top=top))
    assert (rejection.stage, rejection.line) == (STAGE_COMPILE, line_of(code, "make_block_ptr"))
    assert f"Triton {triton.__version__} has no tl.make_block_ptr" in rejection.message


def test_a_config_that_cannot_run_is_dropped_and_the_last_one_is_an_error(service):
    def with_warps(*counts):
        configs = f"[triton.Config({{'BLOCK': 256}}, num_warps=count) for count in {counts}]"
        forward = "y = torch.empty_like(x)\ndouble[(1,)](x, y, 256)\nreturn y"
        return candidate(forward, top=f"@triton.autotune({configs}, [])\n{DOUBLE}")

    service.compile(plan := service.plan(with_warps(64, 4)))
    for call in (plan.first, plan.steady):
        (option,) = call.steps[-1].choice.options
        assert "num_warps=4" in option.config
    with pytest.raises(Rejected, match="No autotune config can run") as caught:
        service.compile(service.plan(code := with_warps(64)))
    assert (caught.value.stage, caught.value.line) == (STAGE_COMPILE, line_of(code, "double["))


@pytest.fixture
def one_second_each(service, monkeypatch):
    """Real compilations, charged at a known price against a budget that the third one overdraws."""
    run = service.compilers._server.run

    async def charged(*args, **kwargs):
        return dataclasses.replace(await run(*args, **kwargs), cpu_s=1.0)

    monkeypatch.setattr(service.compilers._server, "run", charged)
    monkeypatch.setattr(compilation, "CANDIDATE_LIMIT_S", 2.5)


@pytest.mark.usefixtures("one_second_each")
def test_past_the_budget_each_tuner_keeps_its_first_configs_with_a_cold_cache_or_a_warm_one(service):
    tuner = "@triton.autotune([triton.Config({'BLOCK': 256}, num_warps=n) for n in (1, 2, 4, 8)], [])\n"
    top = "".join(tuner + DOUBLE.replace("double", f"kernel{n}").replace("* 2", f"* 3.{n}") for n in (1, 2))
    code = candidate("kernel1[(1,)](x, x, 256)\nkernel2[(1,)](x, x, 256)\nreturn x", top=top)
    for _ in ("cold", "warm"):
        service.compile(plan := service.plan(code))
        assert [len(step.choice.options) for step in plan.steady.steps] == [2, 1]


@pytest.mark.usefixtures("one_second_each")
def test_kernels_that_must_all_run_and_are_past_the_budget_are_the_candidates_timeout(service):
    launches = "for warps in (1, 2, 4, 8):\n    double[(1,)](x, x, 256, BLOCK=256, num_warps=warps)\nreturn x"
    verdict = service.evaluate(candidate(launches, top=DOUBLE.replace("* 2", "* 3.3")), compile_only=True)
    assert verdict.stage == STAGE_TIMEOUT
    assert "s in all" in verdict.feedback


def test_a_kernel_seen_before_is_not_compiled_again_whatever_its_comments_and_place(service):
    def counts(top):
        verdict = service.evaluate(candidate(top=top), compile_only=True)
        assert verdict.stage == STAGE_COMPILED
        return verdict.timings.compilations, verdict.timings.cache_hits

    kernel = DOUBLE.replace("* 2", "* 2.125")
    assert counts(kernel) == (1, 0)
    assert counts(kernel) == (0, 1)
    assert counts("\n\n# Moved.\n" + kernel.replace("    values", "\n    # Load.\n    values")) == (0, 1)
    assert counts(kernel.replace("offsets", "places")) == (0, 1)
    assert counts(kernel.replace("2.125", "2.25")) == (1, 0)


def test_requests_for_one_kernel_share_a_compilation_which_outlasts_a_restart(service, tmp_path):
    plan, timings = service.plan(candidate()), Timings()

    async def thrice(server):
        compilers = Compilers(server, 2, DEFAULT_TARGET, cache := DiskCache(tmp_path))
        results = await asyncio.gather(*(compilers.compile(plan, timings) for _ in range(3)))
        cache.close()
        return results

    before = service.run(thrice(service.compilers._server))
    assert (timings.compilations, timings.cache_hits) == (1, 2)
    assert service.run(thrice(None)) == before


def test_a_candidate_with_many_kernels_does_not_hold_up_the_next(service):
    launches = (
        "for stages in range(10, 40):\n    double[(1,)](x, x, 256, BLOCK=32, num_stages=stages)\nreturn x"
    )
    many, one = (
        service.plan(candidate(launches)),
        service.plan(candidate(top=DOUBLE.replace("* 2", "* 2.375"))),
    )
    timings = Timings()

    async def scenario():
        crowd = asyncio.create_task(service.compilers.compile(many, timings))
        await until(lambda: timings.compilations)
        await service.compilers.compile(one, Timings())
        crowd.cancel()
        await asyncio.wait([crowd])
        assert crowd.cancelled()
        assert timings.compilations < 30

    service.run(scenario())


def test_a_large_kernel_is_compiled_ahead_of_small_ones_that_wait():
    order = []

    async def run(job, **limits):
        order.append(len(job) > compilation.LARGE_JOB_BYTES)
        await asyncio.sleep(0)
        return types.SimpleNamespace(ending=Ending.TIMED_OUT)

    async def scenario():
        compilers = Compilers(types.SimpleNamespace(run=run), 1, DEFAULT_TARGET, None)
        jobs = [*9 * [b""], bytes(compilation.LARGE_JOB_BYTES + 1)]
        await asyncio.gather(*(compilers._run(job, 1) for job in jobs))

    asyncio.run(scenario())
    assert (order.index(True), len(order)) == (2, 10)
