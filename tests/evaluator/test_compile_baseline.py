"""`torch.compile` as the second baseline."""

import asyncio
import contextlib
import shutil
from unittest.mock import AsyncMock

import pytest
import torch

from evaluator_service.cache import DiskCache
from evaluator_service.options import EvaluatorOptions
from evaluator_service.sandbox.fork_server import ForkServer
from evaluator_service.startup import open_evaluator
from evaluator_service.verdict.baselines import Baselines
from evaluator_service.workers import native_timer as native_timing
from evaluator_service.workers.recorders import RecordedTask
from kernel_env.errors import StatusError
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.plan_pb2 import Backward, Plan
from kernel_env.v1.task_pb2 import PRECISION_BF16, KernelTask
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE, BASELINE_EAGER
from kernel_env.v1.workers_pb2 import TaskSetup
from tests.candidates.corpus import CASES
from tests.evaluator.support import task


def recorded(key, made, **plan):
    return RecordedTask(made, TaskSetup(task=made), key, Plan(**plan), key)


@pytest.mark.skipif(not shutil.which("g++"), reason="on the CPU, Inductor needs g++")
def test_it_compiles_in_the_sandbox_only_when_asked_and_once_for_a_task(tmp_path, monkeypatch):
    monkeypatch.setattr(
        native_timing, "ForkServer", lambda _, rules: ForkServer("tests.evaluator.native_on_cpu", rules)
    )
    runner = AsyncMock(index=0)
    swish = recorded(b"swish", task("return x * x.sigmoid()"))
    broken = recorded(b"broken", task("return x", top="raise KeyError('no such')"))
    # Its hook raises, so an error shows that the backward pass ran, and in which precision.
    hooked = "y = self.linear(x.relu_())\ny.register_hook(lambda g: {}[g.dtype])\nreturn y"
    training = task(hooked, init="self.linear = nn.Linear(32, 4)")
    training.precision, training.backward = PRECISION_BF16, True
    training = recorded(b"training", training, backward=Backward(seeded_outputs=[0], inputs=[0]))

    async def scenario():
        with contextlib.closing(DiskCache(tmp_path)) as cache:
            async with contextlib.aclosing(native_timing.NativeTimer(allow_weak_sandbox=False)) as timer:
                baselines = Baselines(timer, cache)
                assert await baselines.compiled_ms(swish, runner, measure=False) is None
                assert await baselines.compiled_ms(swish, runner, measure=True) == 1
                with pytest.raises(StatusError, match=r"torch\.compile failed: KeyError"):
                    await baselines.compiled_ms(broken, runner, measure=True)
                assert "torch.bfloat16" in (await timer.time(training, runner, BASELINE_EAGER)).error
        with contextlib.closing(DiskCache(tmp_path)) as cache:
            assert await Baselines(None, cache).compiled_ms(swish, runner, measure=True) == 1

    asyncio.run(scenario())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_fused_kernel_gains_less_against_torch_compile_than_against_eager(tmp_path):
    (case,) = (case for case in CASES if case.name == "honest/swish")
    swish = KernelTask(id="swish", source=case.task_source)

    async def scenario():
        options = EvaluatorOptions(cache_dir=tmp_path, is_operators_task=lambda task: True)
        async with open_evaluator(options) as evaluator:
            return [
                await evaluator.evaluate(EvaluateRequest(task=swish, code=case.code, baseline=baseline))
                for baseline in (BASELINE_COMPILE, BASELINE_EAGER)
            ]

    against_compile, against_eager = asyncio.run(scenario())
    assert against_compile.speedup == against_compile.compiled_reference_ms / against_compile.candidate_ms
    assert against_eager.compiled_reference_ms == against_compile.compiled_reference_ms
    assert against_eager.speedup > against_compile.speedup
