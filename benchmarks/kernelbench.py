"""Holds `--protocol kernelbench` against KernelBench's own code, from a checkout of it.

    python -m benchmarks.kernelbench --checkout KernelBench --tasks KernelBench \\
        --candidates list.jsonl --sample 60 --out both.jsonl

Our evaluator judges all candidates first. Then each gets KernelBench's `eval_kernel_against_ref` in a new
process, with the settings of its `eval_from_generations.py`. Candidates that are already in --out are
skipped, so a run can be stopped and taken up again. Last, both scoring codes sum up the same results.

Without a GPU only KernelBench's correctness check runs, in Triton's interpreter, so the tasks must be small.

KernelBench runs a candidate's Python unconfined. Give it only candidates that you trust.
"""

import argparse
import asyncio
import importlib
import json
import multiprocessing
import os
import random
import statistics
import sys
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

from benchmarks.common import (
    INPUTS_ON_GPU,
    evaluator_address,
    in_own_process,
    judge_all,
    parser_with_candidates,
    quantile,
    read_pairs,
    read_results,
)
from kernel_env.v1.verdict_pb2 import Verdict
from trainer.run.episodes import Episode, KernelBenchResult, LoggedTurn
from trainer.run.judge import Judge
from trainer.run.kernelbench import THRESHOLDS, side_by_side

SEED, CORRECT_TRIALS, TIMED_RUNS, TIMEOUT_S = 42, 5, 100, 180
type Row = dict[str, Any]


def their_module(checkout: Path, name: str) -> Any:
    """KernelBench imports clients of model APIs, which its evaluation never uses."""
    sys.path.insert(0, str(checkout / "src"))
    sys.modules.update({client: MagicMock() for client in ("litellm", "openai", "dotenv")})
    return importlib.import_module(f"kernelbench.{name}")


def evaluate(checkout: Path, task: str, code: str, answer: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import torch

    if torch.cuda.is_available():
        result = their_module(checkout, "eval").eval_kernel_against_ref(
            task,
            code,
            num_correct_trials=CORRECT_TRIALS,
            num_perf_trials=TIMED_RUNS,
            measure_performance=True,
            device=torch.device("cuda", 0),
            backend="triton",
        )
    else:
        os.environ["TRITON_INTERPRET"] = "1"
        result = _check_on_cpu(their_module(checkout, "eval"), task, code)
    notes = result.metadata
    why = notes.get("compilation_error") or notes.get("runtime_error") or notes.get("correctness_issue") or ""
    row = {"correct": result.correctness, "why": str(why)[-300:]}
    if result.runtime > 0:
        row |= {"candidate_ms": result.runtime, "reference_ms": result.ref_runtime}
        row["speedup"] = result.ref_runtime / result.runtime
    answer.send(row)


def _check_on_cpu(theirs: Any, task: str, code: str) -> Any:
    """`eval_kernel_against_ref` insists on a GPU, so this takes its steps up to the check."""
    model_class, get_init_inputs, get_inputs = theirs.load_original_model_and_inputs(task, {})
    new_class, file = theirs.load_custom_model_with_tempfile(code)
    theirs.set_seed(SEED)
    arguments, models = get_init_inputs(), []
    for each in (model_class, new_class):
        theirs.set_seed(SEED)
        models.append(each(*arguments))
    with patch("torch.cuda.synchronize"):
        result = theirs.run_and_check_correctness(*models, get_inputs, {}, CORRECT_TRIALS, device="cpu")
    Path(file.name).unlink()
    return result


def _ours(result: Verdict | str) -> Row:
    if isinstance(result, str):
        return {"protocol": {"correct": False, "why": result}, "judge": {"correct": None}}
    theirs = result.kernelbench
    protocol: Row = {"correct": theirs.correct, "why": theirs.reason[:300]}
    if theirs.HasField("speedup"):
        protocol |= {name: getattr(theirs, name) for name in ("candidate_ms", "reference_ms", "speedup")}
    judge = {"correct": None if result.refusal else result.correct, "speedup": result.speedup or None}
    return {"protocol": protocol, "judge": judge}


def _judge_new(arguments: argparse.Namespace) -> None:
    done = {row["line"] for row in read_results(arguments.out)}
    pairs = [
        replace(pair, kernelbench=True) for pair in read_pairs(arguments) if pair.submission.line not in done
    ]
    if not pairs:
        return
    with evaluator_address(arguments) as address:
        verdicts = asyncio.run(judge_all(address, pairs))
    context = multiprocessing.get_context("forkserver")
    multiprocessing.set_forkserver_preload(["torch"])
    for pair, verdict in zip(pairs, verdicts, strict=True):
        task = pair.task.source + INPUTS_ON_GPU * arguments.inputs_on_gpu
        theirs = in_own_process(context, evaluate, (arguments.checkout, task, pair.code), TIMEOUT_S)
        row = {"line": pair.submission.line, "task": pair.task.id, "kernelbench": theirs} | _ours(verdict)
        with arguments.out.open("a") as file:
            print(json.dumps(row), file=file)


def _scores(checkout: Path, results: list[Row]) -> Row:
    """KernelBench's scoring functions on these results. Stops if ours give other figures."""
    score, judge = their_module(checkout, "score"), Judge(kernelbench=True)
    turns = [LoggedTurn(kernelbench=KernelBenchResult(row["correct"], row.get("speedup"))) for row in results]
    both = side_by_side([Episode(task_id=str(n), judge=judge, turns=(t,)) for n, t in enumerate(turns)], 0)
    assert both
    times = ([row.get(name, -1.0) for row in results] for name in ("reference_ms", "candidate_ms"))
    columns = [row["correct"] for row in results], *times, len(results)
    theirs = {f"{p:g}": float(score.fastp(*columns, p)) for p in THRESHOLDS}
    theirs["geomean"] = float(score.geometric_mean_speed_ratio_correct_only(*columns))
    ours = both.theirs.fast_p | {"geomean": both.theirs.geomean_speedup or 0.0}
    if any(abs(ours[name] - theirs[name]) > 1e-9 for name in theirs):
        sys.exit(f"the scoring differs: KernelBench's gives {theirs}, and ours {ours}")
    return theirs


def _made_up(seed: int) -> list[Row]:
    """Few distinct times, so that many speedups lie exactly on a threshold."""
    draw, times = random.Random(seed), [0.4, 0.5, 0.8, 1.0, 1.5, 2.0, 3.0]
    share = draw.choice([0, 0.3, 0.7, 1])
    pairs = [(draw.choice(times), draw.choice(times)) for _ in range(draw.randint(1, 100))]
    return [
        {"correct": True, "reference_ms": theirs, "candidate_ms": ours, "speedup": theirs / ours}
        if draw.random() < share
        else {"correct": False}
        for theirs, ours in pairs
    ]


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--checkout", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--inputs-on-gpu", action="store_true", help="KernelBench draws there: far quicker")
    arguments = parser.parse_args()
    _judge_new(arguments)
    rows = read_results(arguments.out)
    sides = ("kernelbench", "protocol", "judge")
    summary: Row = {
        "candidates": len(rows),
        "correct": {side: sum(bool(row[side]["correct"]) for row in rows) for side in sides},
        "lines_that_differ": [
            r["line"] for r in rows if r["kernelbench"]["correct"] != r["protocol"]["correct"]
        ],
        "made_up_runs_scored_alike": len(
            [_scores(arguments.checkout, _made_up(seed)) for seed in range(200)]
        ),
    }
    timed = [row for row in rows if "speedup" in row["kernelbench"] and "speedup" in row["protocol"]]
    if ratios := [row["protocol"]["speedup"] / row["kernelbench"]["speedup"] for row in timed]:
        summary["speedup_over_theirs"] = {share: quantile(ratios, share) for share in (0, 0.1, 0.5, 0.9, 1)}
        summary["speedup_over_theirs"]["geomean"] = round(statistics.geometric_mean(ratios), 4)
        summary["scores"] = {side: _scores(arguments.checkout, [r[side] for r in rows]) for side in sides[:2]}
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
