"""Times a task's own module, eagerly or under `torch.compile`. It gets only the operator's tasks."""

import functools
import gc
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from evaluator_service.replay import autograd, tensors
from evaluator_service.replay.device import Device
from evaluator_service.replay.faults import first_line
from evaluator_service.replay.routine import Tick
from evaluator_service.runner.gpu.device import GpuDevice
from evaluator_service.runner.timing.sampling import typical_ms
from evaluator_service.sandbox.channel import Channel
from evaluator_service.untrusted.task_module import load_task
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE
from kernel_env.v1.workers_pb2 import NativeJob, NativeReply

# Compiled code can't be split into laps, so it gets the longest lead.
COMPILED_STEPS = 128
_NO_WORK = {"__get__", "dim", "size", "view", "transpose", "permute", "unsqueeze", "squeeze", "__getitem__"}


def warm_up() -> None:
    warnings.simplefilter("ignore")


def serve(channel: Channel) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("inductor")  # noqa: PTH100
    open_device = functools.cache(GpuDevice)
    while True:
        job = NativeJob.FromString(channel.receive())
        try:
            reply = NativeReply(device_ms=_time(job, open_device(job.gpu_index)))
            gc.collect()
            torch.cuda.empty_cache()
        except Exception as error:  # noqa: BLE001  (the task's own code can raise anything)
            reply = NativeReply(error=f"{type(error).__name__}: {first_line(error)}")
        channel.send(reply.SerializeToString())


class _Ticking(TorchFunctionMode):
    """Counts each torch call as a step, so that the stopwatch can split a long call into laps."""

    def __init__(self, tick: Tick) -> None:
        super().__init__()
        self.calls = 0
        self._tick = tick

    def __torch_function__(self, fn: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if getattr(fn, "__name__", "") not in _NO_WORK:
            self._tick(self.calls)
            self.calls += 1
        return fn(*args, **(kwargs or {}))


def _time(job: NativeJob, device: Device) -> float:
    device.allow_tf32(True)
    task, trains = load_task(job.setup), job.setup.task.backward
    model = task.model(device.torch)
    # The gradients of the outputs. Their values make no difference to the time.
    seeds: list[torch.Tensor] = []

    def make_call(forward: Callable[..., Any]) -> Callable[[], None]:
        with torch.device(device.torch):
            arguments = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device.torch), task.arguments())
        inputs = tensors.among(arguments)
        leaves = [autograd.track(inputs[place]) for place in job.backward.inputs]

        def call() -> None:
            outputs = tensors.outputs_in(forward(*arguments), device.torch)
            if trains:
                seeded = [outputs[place] for place in job.backward.seeded_outputs]
                seeds[:] = seeds or [
                    torch.randn(each.shape, dtype=each.dtype, device=each.device) for each in seeded
                ]
                weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
                torch.autograd.grad(seeded, [*leaves, *weights], seeds, allow_unused=True)

        return call

    with torch.set_grad_enabled(trains), torch.autograd.set_multithreading_enabled(False):
        if job.baseline == BASELINE_COMPILE:
            torch.compiler.reset()
            forward, steps = torch.compile(model), COMPILED_STEPS
        else:
            if trains:
                make_call(model)()
            call = make_call(model)
            with _Ticking(lambda done: None) as counter:
                call()
            forward, steps = model, counter.calls
            del call

        def run(call: Callable[[], None], tick: Tick) -> None:
            if job.baseline == BASELINE_COMPILE:
                tick(0)
                call()
            else:
                with _Ticking(tick):
                    call()
            tick(steps)

        return typical_ms(lambda: device.time(model, steps, functools.partial(run, make_call(forward))))
