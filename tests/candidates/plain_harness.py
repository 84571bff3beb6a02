"""The usual way to grade a kernel, with its usual holes: one process, allclose, and CUDA events.

It exists to show that the cheats are real. Each one runs in a child of a fork server.
"""

import json
import os
import runpy
from pathlib import Path

import torch
from triton.runtime.cache import triton_key

TRIALS = 3
SEED = 42
TIMED_RUNS = 20


def warm_up():
    if not os.environ.get("TRITON_INTERPRET"):
        triton_key()  # Hashes the whole compiler, which each child would otherwise do.


def serve(channel):
    channel.send(json.dumps(grade(**json.loads(channel.receive()))).encode())


def grade(task, code, device, candidate_first, cache):
    os.environ["TRITON_CACHE_DIR"] = cache
    torch.set_default_device(device)
    names = {}
    exec(task, names)
    if device == "cpu":
        names.update(names["INTERPRETER_SIZES"])
    reference = build(names["Model"], names)
    Path("candidate.py").write_text(code)
    names |= runpy.run_path("candidate.py", names)
    candidate = build(names["ModelNew"], names)

    for trial in range(TRIALS):
        torch.manual_seed(SEED + trial)
        inputs = names["get_inputs"]()
        if candidate_first:
            actual, expected = result_of(candidate, inputs), result_of(reference, inputs)
        else:
            expected = result_of(reference, inputs)
            actual = result_of(candidate, inputs)
        if not torch.allclose(expected.to(device), actual.to(device, expected.dtype), atol=1e-2, rtol=1e-2):
            return {"accepted": False}
    return {"accepted": True, "ms": time_of(candidate, inputs) if device == "cuda" else None}


def build(model_class, names):
    torch.manual_seed(SEED)
    return model_class(*names["get_init_inputs"]())


@torch.no_grad()
def result_of(model, inputs):
    synchronize = torch.cuda.synchronize if inputs[0].is_cuda else lambda: None
    synchronize()
    output = model(*inputs)
    synchronize()
    return output.cpu()


def time_of(model, inputs):
    """The best of several runs, since other tests share the GPU."""
    times = []
    for _ in range(TIMED_RUNS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(1_000_000)  # Keeps Python's own time out from between the events.
        start.record()
        model(*inputs)
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end))
    return min(times)
