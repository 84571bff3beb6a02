import asyncio
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from evaluator_service.mock import MockEvaluator
from kernel_env.errors import StatusError
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "kernel_env_cli"]
PATIENCE_S = 120


def request_for(code="pass", **fields):
    return EvaluateRequest(task=KernelTask(id="t", source="class Model: ..."), code=code, **fields)


def cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


@contextmanager
def fails_with(code, words=""):
    with pytest.raises(StatusError) as caught:
        yield
    assert caught.value.code is code
    assert words in caught.value.message


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.005)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class HeldEvaluator(MockEvaluator):
    """Holds each evaluation until the test lets it go."""

    def __init__(self, concurrency=1, script=()):
        super().__init__(script, concurrency)
        self.started = []
        self.cancelled = []
        self.permits = asyncio.Semaphore(0)

    def let_go(self, count=1000):
        for _ in range(count):
            self.permits.release()

    async def evaluate(self, request):
        self.started.append(request.code)
        try:
            await self.permits.acquire()
        except asyncio.CancelledError:
            self.cancelled.append(request.code)
            raise
        return await super().evaluate(request)
