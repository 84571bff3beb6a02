import asyncio
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import pytest

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from kernel_env.precheck.pool import PrecheckPool, SharedPrecheck
from kernel_env.precheck.rules import precheck
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT
from kernel_env.verdicts import MAX_CODE_BYTES, MAX_FEEDBACK_CHARS
from tests.env.support import KERNEL, TASK
from tests.support import status

TORCH_ONLY = KERNEL.replace("return relu(x)", "return torch.relu(x)")
HEAD = KERNEL.partition("class ModelNew")[0]
NO_KERNEL = TASK.replace("class Model", "class ModelNew")

REFUSED = {
    "nothing": (" \n", "no code"),
    "prose": ("I can't do that.", "SyntaxError at line 1"),
    "bad syntax": (KERNEL.replace("def relu(x):", "def relu(x)"), "line 13: expected ':'\n    def relu(x)"),
    "a null byte": ("a = 1\0", "null bytes"),
    "a lone surrogate": ("a = '\ud800'", "not valid Python"),
    "too much": ("#" * (MAX_CODE_BYTES + 1), "the limit is 262,144"),
    "too many bytes in few characters": ("#" + "é" * (MAX_CODE_BYTES // 2), "the limit is 262,144"),
    "no ModelNew": (KERNEL.replace("ModelNew", "Model") + "  # ModelNew", "does not define ModelNew"),
    "no kernel": (NO_KERNEL, "no Triton kernel. It leaves the work to torch.relu (line 6)"),
    "a kernel in a comment": ("# @triton.jit\n" + NO_KERNEL, "no Triton kernel"),
    "torch's jit": (NO_KERNEL + "f = torch.jit.script(get_inputs)", "no Triton kernel"),
    "an unused kernel": (TORCH_ONLY, "never launches a kernel. It leaves the work to torch.relu (line 21)"),
    "a kernel that only a self-test uses": (
        TORCH_ONLY + "\nif __name__ == '__main__': relu(1)",
        "torch.relu",
    ),
    "a kernel that only another method uses": (TORCH_ONLY + "\n    def f(self, x): relu(x)", "torch.relu"),
    "torch under an alias": (
        "import torch.nn.functional as F\n" + KERNEL.replace("return relu(x)", "return F.relu(x)"),
        "torch.nn.functional.relu",
    ),
    "deep brackets": ("(" * 100_000, "too many nested"),
    "a deep chain of signs": ("-" * 100_000 + "1", "nested too deeply"),
    "a deep sum": ("1" + "+1" * 100_000, "nested too deeply"),
    "a deep attribute": ("a" + ".a" * 100_000, "nested too deeply"),
    "deep lambdas": ("lambda:" * 30_000 + "1", "nested too deeply"),
    "a kernel with a sum that only some Pythons can parse": (KERNEL + "\nx = 1" + "+1" * 1200, "too deeply"),
    "a long chain of elif": (KERNEL + "\nif x: pass" + "\nelif x: pass" * 1200, "nested too deeply"),
    "a long bad line": ("x = 1 " * 40_000, "SyntaxError"),
}

LEFT_TO_THE_EVALUATOR = {
    "a kernel": KERNEL,
    "a sum that every Python can parse": KERNEL + "\nx = 1" + "+1" * 900,
    "a BOM and CRLF": "\ufeff" + KERNEL.replace("\n", "\r\n"),
    "jit by name": "from triton import jit\n" + KERNEL.replace("@triton.jit", "@jit"),
    "jit under an alias": "from triton import jit as j\n" + KERNEL.replace("@triton.jit", "@j"),
    "jit as a call": KERNEL.replace("@triton.jit\n", "") + "\nrelu_kernel = triton.jit(relu_kernel)",
    "autotune": KERNEL.replace("@triton.jit", "@triton.autotune([], key=[])\n@triton.jit"),
    "ModelNew by assignment": KERNEL.replace("ModelNew", "Fast") + "\nModelNew = Fast",
    "an inherited forward": KERNEL.replace("ModelNew", "Base") + "\nclass ModelNew(Base): pass",
    "ModelNew in a branch": HEAD + "if True:\n    class ModelNew:\n        forward = relu",
    "a nested module": KERNEL.replace("ModelNew", "Inner")
    + "\nclass ModelNew:\n    def __init__(self): self.f = Inner()"
    + "\n    def forward(self, x): return self.f(x)",
    "a torch fallback": KERNEL.replace("return relu(x)", "return relu(x) if x.is_cuda else torch.relu(x)"),
    "a wrapper that hides a torch import": "from torch import relu\n" + KERNEL,
    "a custom operator": KERNEL.replace(
        "def relu(x)", "@torch.library.custom_op('a::b')\ndef relu(x)"
    ).replace("return relu(x)", "return torch.ops.a.b(x)"),
    "a forward hook": TORCH_ONLY + "\n    def __init__(self): self.register_forward_hook(relu)",
    "a replaced forward": TORCH_ONLY + "\nModelNew.forward = relu",
    "a forward replaced by a function": TORCH_ONLY + "\ndef fast(): ModelNew.forward = relu\nfast()",
    "a kernel found by name": KERNEL.replace("return relu(x)", "return globals()['re' + 'lu'](x)"),
    "code in a string": f"exec({KERNEL!r})",
    "another package's kernel": "import flash_attn\n" + NO_KERNEL,
}


@pytest.mark.parametrize(("code", "words"), REFUSED.values(), ids=REFUSED)
def test_a_certain_fault_is_refused_with_its_cause(code, words):
    verdict = precheck(code)
    assert (verdict.stage, verdict.correct) == (STAGE_FORMAT, False)
    assert verdict.feedback.startswith("stage=format\n")
    assert words in verdict.feedback
    assert len(verdict.feedback) <= MAX_FEEDBACK_CHARS


@pytest.mark.parametrize("code", LEFT_TO_THE_EVALUATOR.values(), ids=LEFT_TO_THE_EVALUATOR)
def test_code_that_might_launch_a_kernel_passes(code):
    assert precheck(code) is None


def test_every_starter_solution_passes():
    assert {precheck(starter_solution(task_id)) for task_id in load_catalog().ids} == {None}


def test_the_parsers_warnings_neither_show_nor_refuse():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        assert precheck(KERNEL + "\nx = '\\d'") is None
    assert not shown


def test_mangled_code_gets_a_format_verdict_or_none():
    rng = random.Random(0)
    lines = "\n".join(LEFT_TO_THE_EVALUATOR.values()).split("\n")
    stages = set()
    for _ in range(500):
        code = KERNEL.split("\n")
        for _ in range(rng.randrange(3)):
            code[rng.randrange(len(code))] = rng.choice(lines)[: rng.choice([5, 1000, 1000])]
        verdict = precheck("\n".join(code))
        stages.add(verdict and verdict.stage)
    assert stages == {None, STAGE_FORMAT}


def with_pool(use, **options):
    async def run():
        pool = PrecheckPool(**options)
        try:
            return await use(pool)
        finally:
            await pool.close()

    return asyncio.run(run())


def worker_pids():
    children = " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split()
    return [int(pid) for pid in children if b"precheck.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]


def test_the_pool_gives_each_code_its_own_verdict():
    codes = [KERNEL, TORCH_ONLY, "", "(" * 100_000, "#" * (MAX_CODE_BYTES + 9)] * 5
    assert with_pool(lambda pool: asyncio.gather(*map(pool.check, codes))) == [*map(precheck, codes)]


def test_code_that_outlasts_the_cpu_limit_is_refused_and_the_code_behind_it_is_not():
    codes = [KERNEL, "a,b=c\n" * 43_000, KERNEL]
    before, slow, after = with_pool(
        lambda pool: asyncio.gather(*map(pool.check, codes)), max_workers=1, cpu_limit_s=0.1
    )
    assert "too long to parse" in slow.feedback
    assert before is after is None


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_a_killed_worker_is_replaced_and_blames_no_code():
    others = set(worker_pids())

    async def use(pool):
        await pool.check(KERNEL)
        (worker,) = set(worker_pids()) - others
        os.kill(worker, signal.SIGKILL)
        return await pool.check(KERNEL + "\n")

    assert with_pool(use) is None
    assert set(worker_pids()) == others


def test_a_worker_that_cannot_start_is_a_status(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with status("UNAVAILABLE", "precheck"):
        with_pool(lambda pool: pool.check(KERNEL))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_services_in_one_process_share_workers_until_the_last_has_closed():
    others = set(worker_pids())

    async def run():
        env, evaluator = SharedPrecheck(), SharedPrecheck()
        await env.check(KERNEL)
        await evaluator.check(TORCH_ONLY)
        (worker,) = set(worker_pids()) - others
        await env.close()
        assert await evaluator.check(NO_KERNEL) == precheck(NO_KERNEL)
        assert set(worker_pids()) - others == {worker}
        await evaluator.close()

    asyncio.run(run())
    assert set(worker_pids()) == others


def test_a_cancelled_check_costs_the_others_nothing():
    async def use(pool):
        checks = [asyncio.create_task(pool.check(code)) for code in (KERNEL, TORCH_ONLY, NO_KERNEL)]
        await asyncio.sleep(0)
        checks.pop(0).cancel()
        return await asyncio.gather(*checks)

    assert with_pool(use) == [precheck(TORCH_ONLY), precheck(NO_KERNEL)]
