"""Whether faulting candidates change the verdicts of those around them.

    python -m benchmarks.isolation --candidates list.jsonl --alone verdicts.jsonl --out OUT

`--alone` is what throughput.py wrote for the list. Each candidate runs again with its seed from there, and
every fifth one sent writes out of bounds, hangs or exhausts memory.
"""

import asyncio
import dataclasses
import itertools
import json
import time
from collections import Counter
from pathlib import Path

from benchmarks.common import (
    Pair,
    evaluator_address,
    judge_all,
    parser_with_candidates,
    quantile,
    read_pairs,
    read_results,
)
from kernel_env.batches import Submission
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.verdicts import stage_name
from tests.candidates.corpus import CASES

FAULTS = ("out_of_bounds_write", "kernel_hang", "illegal_address", "device_memory_hog", "scratch_memory_hog")


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--alone", type=Path, required=True)
    parser.add_argument("--count", type=int, default=300)
    arguments = parser.parse_args()
    alone = {row["line"]: row for row in read_results(arguments.alone)}
    others = itertools.cycle(
        dataclasses.replace(pair, seed=int(alone[pair.submission.line]["seed"]))
        for pair in read_pairs(arguments)
    )
    faults = itertools.cycle(
        Pair(Submission(case.task, case.name), KernelTask(id=case.task, source=case.task_source), case.code)
        for case in CASES
        if case.name.removeprefix("faults/") in FAULTS
    )
    pairs = [next(faults if index % 5 == 4 else others) for index in range(arguments.count)]
    arguments.out.unlink(missing_ok=True)
    with evaluator_address(arguments) as address:
        start = time.monotonic()
        results = asyncio.run(judge_all(address, pairs, arguments.out))
        wall_s = time.monotonic() - start

    fault_stages: Counter[str] = Counter()
    changed, differences = [], []
    for pair, result in zip(pairs, results, strict=True):
        stage = result if isinstance(result, str) else stage_name(result.stage)
        if (before := alone.get(pair.submission.line)) is None:
            fault_stages[f"{pair.submission.candidate}: {stage}"] += 1
        elif stage != before["stage"]:
            changed.append(f"{pair.submission.candidate}: {before['stage']}, then {stage}")
        elif stage == "timed":
            differences.append(abs(result.speedup / before["speedup"] - 1))
    spread = {"median": quantile(differences, 0.5), "p95": quantile(differences, 0.95)}
    figures = {"wall_s": round(wall_s, 1), "faults": fault_stages, "changed": changed}
    print(json.dumps(figures | {"timed": len(differences), "speedup_difference": spread}))


if __name__ == "__main__":
    main()
