"""Small modules to evaluate, and a blocking handle on a real evaluator."""

import asyncio
import contextlib
import textwrap

import pytest

from evaluator_service.options import EvaluatorOptions
from evaluator_service.rejection import Rejected
from evaluator_service.startup import open_evaluator
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import Timings
from kernel_env.v1.workers_pb2 import Answers

IMPORTS = """\
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
"""
DOUBLE = """\
@triton.jit
def double(source, target, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + offsets, mask=offsets < n)
    tl.store(target + offsets, values * 2, mask=offsets < n)
"""
# The id of the tasks that count as the operator's own.
OPERATORS = "operators"
LAUNCH = "y = torch.empty_like(x)\ndouble[(1,)](x, y, x.numel(), BLOCK=256)\n"


def _module(name, top, init, forward, parameters, init_parameters):
    def body(text):
        return textwrap.indent(textwrap.dedent(text).strip(), 8 * " ")

    return (
        f"{IMPORTS}\n{textwrap.dedent(top)}\n\nclass {name}(nn.Module):\n"
        f"    def __init__(self, {init_parameters}):\n        super().__init__()\n{body(init)}\n\n"
        f"    def forward(self, {parameters}):\n{body(forward)}\n"
    )


def task(forward="return x * 2", *, init="", inputs="torch.rand(8, 32)", parameters="x", top=""):
    source = _module("Model", top, init, forward, parameters, "")
    source += f"\ndef get_inputs():\n    return [{inputs}]\n\ndef get_init_inputs():\n    return []\n"
    return KernelTask(id="small", source=source)


def candidate(forward=LAUNCH + "return y", *, top=DOUBLE, init="", parameters="x"):
    return _module("ModelNew", top, init, forward, parameters, "")


DOUBLING = task()


def line_of(source, text):
    (number,) = (number for number, line in enumerate(source.split("\n"), 1) if text in line)
    return number


async def until(condition):
    async with asyncio.timeout(200):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result


class Service:
    """Its event loop runs only during a call."""

    def __init__(self, loop, evaluator):
        self.run = loop.run
        self.evaluator = evaluator
        self.recorders, self.compilers = evaluator.recorders, evaluator.compilers

    def evaluating(self, code, task=DOUBLING, **settings):
        return self.evaluator.evaluate(EvaluateRequest(task=task, code=code, **settings))

    def evaluate(self, code, task=DOUBLING, **settings):
        return self.run(self.evaluating(code, task, **settings))

    def describe(self, task, **settings):
        return self.run(self.evaluator.describe_task(DescribeTaskRequest(task=task, **settings)))

    def task_plan(self, task=DOUBLING):
        return self.run(self.recorders.task(task)).plan

    def plan(self, code, task=DOUBLING):
        return self.run(self.recorders.candidate(code, self.task_plan(task), Answers(), Timings()))[0]

    def rejection(self, code, task=DOUBLING):
        with pytest.raises(Rejected) as caught:
            self.plan(code, task)
        return caught.value

    def compile(self, plan):
        return self.run(self.compilers.compile(plan, Timings()))


@contextlib.contextmanager
def opened(cache_dir):
    options = EvaluatorOptions(
        gpus=(), workers=2, cache_dir=cache_dir, is_operators_task=lambda task: task.id == OPERATORS
    )
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
        stack = contextlib.AsyncExitStack()
        try:
            yield Service(loop, loop.run(stack.enter_async_context(open_evaluator(options))))
        finally:
            loop.run(stack.aclose())
