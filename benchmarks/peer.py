"""Runs KernelGYM's own evaluation on a list of candidates, from a checkout of it.

    python -m benchmarks.peer --checkout KernelGYM --candidates list.jsonl --sample 16 --out peer.jsonl

It calls what KernelGYM's GPU worker calls, with its defaults: 5 checks, 100 timed runs, and a new process
for each candidate. Its server and Redis are left out, which can only favour it. Candidates that are already
in --out are skipped, so a run can be stopped and taken up again.

With --check-only it asks only whether KernelGYM's check passes, and to be quick about it draws the inputs
on the GPU and runs --jobs candidates at once.

KernelGYM runs a candidate's Python unconfined. Give it only candidates that you trust.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.common import (
    INPUTS_ON_GPU,
    Pair,
    in_own_process,
    parser_with_candidates,
    read_pairs,
    read_results,
)


def evaluate(checkout: Path, task: str, code: str, check_only: bool, answer: Connection) -> None:
    sys.path.insert(0, str(checkout))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    from kernelgym.backend import get_backend
    from kernelgym.toolkit import get_toolkit

    payload = {"task_id": "benchmark", "reference_code": task, "kernel_code": code}
    if check_only:
        payload |= {"task_type": "kernel_evaluation", "base_task_id": "benchmark", "run_performance": False}
        payload |= {"reference_code": task + INPUTS_ON_GPU, "run_triton_detection": False}
    result = get_toolkit("kernelbench").evaluate(payload, backend=get_backend("kernelbench"))
    notes = result.get("metadata") or {}
    why = result.get("error_message") or notes.get("runtime_error") or notes.get("correctness_issue") or ""
    answer.send(
        {"correct": bool(result.get("correctness")), "speedup": result.get("speedup"), "why": str(why)[-300:]}
    )


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--checkout", type=Path, required=True)
    parser.add_argument("--check-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--timeout-s", type=float, default=300, help="KernelGYM's default")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("forkserver" if arguments.check_only else "spawn")
    multiprocessing.set_forkserver_preload(["torch", "triton"])
    done = {row["candidate"] for row in read_results(arguments.out)}

    def run(pair: Pair) -> None:
        job = arguments.checkout.resolve(), pair.task.source, pair.code, arguments.check_only
        row = in_own_process(context, evaluate, job, arguments.timeout_s)
        row["candidate"] = pair.submission.candidate
        with arguments.out.open("a") as file:
            print(json.dumps(row), file=file)

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(arguments.jobs) as pool:
        os.environ.setdefault("TRITON_CACHE_DIR", cache)
        list(pool.map(run, [pair for pair in read_pairs(arguments) if pair.submission.candidate not in done]))
    rows = read_results(arguments.out)
    wall_s = round(sum(row["wall_s"] for row in rows), 1)
    print(json.dumps({"candidates": len(rows), "correct": sum(r["correct"] for r in rows), "wall_s": wall_s}))


if __name__ == "__main__":
    main()
