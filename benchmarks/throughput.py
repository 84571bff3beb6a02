"""Verdicts a second through gRPC, from cold caches, and where their time goes.

    python -m benchmarks.throughput --tasks KernelBench --candidates list.jsonl --out verdicts.jsonl

The service's start-up is timed apart. With --again, the correct candidates are then sent once more under
full load, with a comment added: that shows the compile cache, and how well a speedup repeats.
"""

import asyncio
import dataclasses
import json
import statistics
import time
from collections import Counter
from collections.abc import Sequence

from benchmarks.common import Pair, evaluator_address, judge_all, parser_with_candidates, quantile, read_pairs
from kernel_env.v1.verdict_pb2 import STAGE_TIMED, Verdict
from kernel_env.verdicts import stage_name


def timed(results: Sequence[Verdict | str]) -> list[Verdict]:
    return [result for result in results if isinstance(result, Verdict) and result.stage == STAGE_TIMED]


def summary(results: Sequence[Verdict | str], wall_s: float) -> dict[str, object]:
    verdicts = [result for result in results if isinstance(result, Verdict)]
    gpu_s = [verdict.timings.run_s for verdict in timed(results)]
    return {
        "candidates": len(results),
        "without_verdict": len(results) - len(verdicts),
        "stages": Counter(stage_name(verdict.stage) for verdict in verdicts),
        "wall_s": round(wall_s, 2),
        "verdicts_per_s": round(len(verdicts) / wall_s, 2),
        "gpu_held_s": round(sum(verdict.timings.run_s for verdict in verdicts), 2),
        "gpu_s_per_timed_verdict": {"median": quantile(gpu_s, 0.5), "p90": quantile(gpu_s, 0.9)},
        "compilations": sum(verdict.timings.compilations for verdict in verdicts),
    }


def repeat(address: str, pairs: Sequence[Pair], first: Sequence[Verdict]) -> dict[str, object]:
    commented = [dataclasses.replace(pair, code=f"# Sent again.\n{pair.code}") for pair in pairs]
    start = time.monotonic()
    second = asyncio.run(judge_all(address, commented))
    figures = summary(second, time.monotonic() - start)
    gaps = {
        f"line {pair.submission.line}, {pair.task.id}": abs(after.speedup / before.speedup - 1)
        for pair, before, after in zip(pairs, first, second, strict=True)
        if timed([after])
    }
    differences = list(gaps.values())
    return figures | {
        "speedup_difference": {"median": statistics.median(differences), "p95": quantile(differences, 0.95)},
        "largest_differences": sorted(gaps.items(), key=lambda item: -item[1])[:6],
    }


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--again", type=int, default=0, metavar="N", help="send N correct candidates again")
    arguments = parser.parse_args()
    pairs = read_pairs(arguments)
    arguments.out.unlink(missing_ok=True)
    launched = time.monotonic()
    with evaluator_address(arguments) as address:
        start = time.monotonic()
        results = asyncio.run(judge_all(address, pairs, arguments.out))
        figures = summary(results, time.monotonic() - start)
        print(json.dumps({"start_up_s": round(start - launched, 1), **figures}), flush=True)
        correct = [(pair, *timed([r])) for pair, r in zip(pairs, results, strict=True) if timed([r])]
        if correct := correct[: arguments.again]:
            print(json.dumps({"again": repeat(address, *zip(*correct, strict=True))}))


if __name__ == "__main__":
    main()
