"""Runs KernelGYM's own evaluation on a list of candidates, from a checkout of it.

    python -m benchmarks.peer --checkout KernelGYM --candidates list.jsonl --sample 16 --out peer.jsonl

It calls what KernelGYM's GPU worker calls, at its fastest: one warm process, inputs drawn on the GPU,
5 checks, 10 timed runs and no profiler. That process is replaced only after a fault, and its first start is
not counted. With --defaults it takes KernelGYM's own: 100 timed runs, and a new process for each candidate.
Its server and Redis are left out, which can only favour it. Candidates that are already in --out are
skipped, so a run can be stopped and taken up again.

With --check-only it asks only whether KernelGYM's check passes, and to be quick about it draws the inputs
on the GPU and runs --jobs candidates at once.

KernelGYM runs a candidate's Python unconfined. Give it only candidates that you trust.
"""

import contextlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.common import (
    INPUTS_ON_GPU,
    Pair,
    in_own_process,
    parser_with_candidates,
    read_pairs,
    read_results,
)

type Payload = dict[str, Any]


def payload_for(pair: Pair, defaults: bool, check_only: bool) -> Payload:
    payload: Payload = {"task_id": "benchmark", "reference_code": pair.task.source, "kernel_code": pair.code}
    if check_only or not defaults:
        payload["reference_code"] += INPUTS_ON_GPU
    if check_only:
        payload |= {"task_type": "kernel_evaluation", "base_task_id": "benchmark", "run_performance": False}
        return payload | {"run_triton_detection": False}
    return payload if defaults else payload | {"num_perf_trials": 10, "enable_profiling": False}


def load(checkout: Path) -> Callable[[Payload], dict[str, Any]]:
    """KernelGYM's evaluation, as a function that gives a row."""
    sys.path.insert(0, str(checkout))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    from kernelgym.backend import get_backend
    from kernelgym.toolkit import get_toolkit

    toolkit, backend = get_toolkit("kernelbench"), get_backend("kernelbench")

    def row_for(payload: Payload) -> dict[str, Any]:
        result = toolkit.evaluate(payload, backend=backend)
        notes = result.get("metadata") or {}
        why = (
            result.get("error_message") or notes.get("runtime_error") or notes.get("correctness_issue") or ""
        )
        return {
            "correct": bool(result.get("correctness")),
            "speedup": result.get("speedup"),
            "why": str(why)[-300:],
        }

    return row_for


def evaluate_one(checkout: Path, payload: Payload, answer: Connection) -> None:
    answer.send(load(checkout)(payload))


def evaluate_many(checkout: Path, pipe: Connection) -> None:
    """Says when it is ready for the next. A fault spoils the CUDA context, and then it ends instead."""
    import torch

    row_for = load(checkout)
    while True:
        torch.ones(1, device="cuda").item()
        pipe.send("ready")
        pipe.send(row_for(pipe.recv()))


class WarmWorker:
    def __init__(self, checkout: Path, timeout_s: float) -> None:
        self._checkout, self._timeout_s = checkout, timeout_s
        self._start()

    def row_for(self, payload: Payload) -> dict[str, Any]:
        start = time.monotonic()
        self._pipe.send(payload)
        row = self._next_message()
        if row is None or self._next_message() is None:
            self.close()
            self._start()
        return (row or {"correct": False, "why": "no result"}) | {
            "wall_s": round(time.monotonic() - start, 2)
        }

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=evaluate_many, args=(self._checkout, theirs), daemon=True)
        self._process.start()
        theirs.close()
        if self._next_message() is None:
            raise SystemExit("KernelGYM's worker did not start")

    def _next_message(self) -> Any:
        """None if the process has ended, or hangs."""
        with contextlib.suppress(EOFError):
            return self._pipe.recv() if self._pipe.poll(self._timeout_s) else None


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--checkout", type=Path, required=True)
    parser.add_argument("--defaults", action="store_true")
    parser.add_argument("--check-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout-s", type=float, default=300, help="KernelGYM's default")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("forkserver" if arguments.check_only else "spawn")
    multiprocessing.set_forkserver_preload(["torch", "triton"])
    done = {row["candidate"] for row in read_results(arguments.out)}

    checkout, is_warm = arguments.checkout.resolve(), not (arguments.defaults or arguments.check_only)

    def run(pair: Pair) -> None:
        payload = payload_for(pair, arguments.defaults, arguments.check_only)
        if worker:
            row = worker.row_for(payload)
        else:
            row = in_own_process(context, evaluate_one, (checkout, payload), arguments.timeout_s)
        with arguments.out.open("a") as file:
            print(json.dumps(row | {"candidate": pair.submission.candidate}), file=file)

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(1 if is_warm else arguments.jobs) as pool:
        os.environ.setdefault("TRITON_CACHE_DIR", cache)
        worker = WarmWorker(checkout, arguments.timeout_s) if is_warm else None
        list(pool.map(run, [pair for pair in read_pairs(arguments) if pair.submission.candidate not in done]))
    rows = read_results(arguments.out)
    wall_s = round(sum(row["wall_s"] for row in rows), 1)
    print(json.dumps({"candidates": len(rows), "correct": sum(r["correct"] for r in rows), "wall_s": wall_s}))


if __name__ == "__main__":
    main()
