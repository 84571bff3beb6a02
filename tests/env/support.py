"""What the env service's tests share: code to send, an evaluator to watch, and an environment of a user's."""

import asyncio

from google.protobuf.wrappers_pb2 import Int64Value

from env_service.environment import Environment, Outcome, TaskEntry
from env_service.rubrics import part
from evaluator_service.mock import MockEvaluator
from kernel_env.replies import strip_thinking
from kernel_env.v1.env_pb2 import Reply

TASK = """import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.rand(16, 1024)]


def get_init_inputs():
    return []
"""

KERNEL = """import torch
import triton
import triton.language as tl


@triton.jit
def relu_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    tl.store(out_ptr + offsets, tl.maximum(x, 0.0), mask=offsets < n)


def relu(x):
    out = torch.empty_like(x)
    relu_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), BLOCK=256)
    return out


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return relu(x)"""

RELU = "level1/19_ReLU"
COUNTER = f"{__name__}:Counter"


def reply(note=""):
    """A reply with a kernel. The note is for a mock rule to match."""
    return f"Here it is.\n```python\n{KERNEL}\n# {note}\n```\n"


def write_tasks(folder, ids):
    for task_id in ids:
        path = folder / f"{task_id}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{TASK}\n# {task_id}\n")
    return (folder,)


class WatchedEvaluator(MockEvaluator):
    """Notes what it is asked. Code that says HOLD waits until `holding` is cleared."""

    def __init__(self, script=(), descriptions=None, capabilities=None):
        super().__init__(script)
        self.descriptions = descriptions or {}
        self.stated_capabilities = capabilities
        self.requests = []
        self.described = []
        self.holding = True
        self.cancelled = 0

    async def evaluate(self, request):
        self.requests.append(request)
        try:
            while self.holding and "HOLD" in request.code:
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return await super().evaluate(request)

    async def describe_task(self, request):
        self.described.append(request.task.id)
        await asyncio.sleep(0.002)
        description = self.descriptions.get(request.task.id)
        if isinstance(description, Exception):
            raise description
        return description or await super().describe_task(request)

    async def capabilities(self):
        return self.stated_capabilities or await super().capabilities()


class Counter(Environment):
    """Adds up the numbers that it is sent, and pays each one out. It ends at 100."""

    name = "counter"
    default_max_turns = 10
    state_type = action_type = Int64Value

    @classmethod
    def claims(cls, path):
        return path.suffix == ".count"

    def tasks(self):
        names = [path.stem for path in self.setup.tasks] or range(2500)
        return [
            TaskEntry(f"count/{name}", "odd" if index % 2 else "Even") for index, name in enumerate(names)
        ]

    async def reset(self, turn, state):
        return Outcome("Count.")

    async def step(self, turn, state, action):
        state.value += 1000
        number = int(strip_thinking(action.text)) if isinstance(action, Reply) else action.value
        state.value += await asyncio.to_thread(int, number - 1000)
        return Outcome(f"total {state.value}", state, {"number": number}, done=state.value >= 100)

    def show_state(self, state):
        return state


HALF_FOR_CORRECT = 0.5 * part("right", lambda verdict: verdict.correct) + part("bonus", lambda verdict: 0.25)
NOT_A_NUMBER = part("broken", lambda verdict: float("nan"))
