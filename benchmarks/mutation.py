"""Counts the wrong programs that the judge lets through.

    python -m benchmarks.mutation --tasks KernelBench --tasks generated --out mutants.jsonl

Each mutant is a task's own plan with one mistake in it, and meets the judge that candidates meet. One that
passes is then run exactly, beside the task, to see how far off it is.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.mutants import Mutant, mutants_of
from env_service.kernel_tasks.catalog import load_catalog
from evaluator_service.judge import audit, compare, signal
from evaluator_service.judge.candidate import Candidate
from evaluator_service.judge.judge import Judge
from evaluator_service.judge.reference import Reference
from evaluator_service.judge.variants import WideMemory
from evaluator_service.options import EvaluatorOptions
from evaluator_service.plan import effects, weights
from evaluator_service.plan.trials import trials_for, with_milder
from evaluator_service.rejection import Rejected
from evaluator_service.replay.device import Device
from evaluator_service.replay.draws import Draws
from evaluator_service.replay.faults import TaskFailed
from evaluator_service.replay.routine import Routine
from evaluator_service.runner.gpu.device import GpuDevice
from evaluator_service.startup import open_evaluator
from kernel_env.v1.plan_pb2 import Plan
from kernel_env.v1.verdict_pb2 import STAGE_CORRECTNESS
from kernel_env.v1.workers_pb2 import JudgeJob

# Shares of the signal. Under the first a mutant is the task itself, and over the second it must not pass.
EQUIVALENT = 1e-4
WRONG = 0.02
# Judging a task takes about this many times its own memory, when the exact run is needed.
ROOM = 6
_NO_KERNELS: Any = SimpleNamespace()


@cache
def _device() -> Device:
    warnings.simplefilter("ignore")
    return GpuDevice(0) if torch.cuda.is_available() else Device()


def judge_mutants(name: str, serialized: bytes, per_task: int, seed: int) -> list[dict[str, Any]]:
    """A row for each of up to `per_task` mutants, spread over their kinds."""
    task, choices = Plan.FromString(serialized), random.Random(f"{seed}/{name}")
    mutants = list(mutants_of(task))
    choices.shuffle(mutants)
    seen: Counter[str] = Counter()
    ranks = [seen.update([mutant.kind]) or seen[mutant.kind] for mutant in mutants]
    chosen = [mutants[index] for index in sorted(range(len(mutants)), key=ranks.__getitem__)[:per_task]]
    with torch.inference_mode():
        rows = [
            {"task": name, "kind": mutant.kind, "place": mutant.place}
            | _fate(task, mutant, choices.getrandbits(53))
            for mutant in chosen
        ]
        if any(row["fate"] == "survived" for row in rows) and _is_flagged(task):
            rows = [
                row | {"fate": "survived on a flagged task"} if row["fate"] == "survived" else row
                for row in rows
            ]
    torch.cuda.empty_cache()
    return rows


def _fate(task: Plan, mutant: Mutant, seed: int) -> dict[str, Any]:
    binding, trials = weights.bindings(task, mutant.plan)[0], trials_for(task)
    written = effects.paired(effects.effects_of(task, with_statistics=True), task, mutant.plan, binding)
    while True:
        job = JudgeJob(
            task=task,
            candidate=mutant.plan,
            substitutions=binding.substitutions,
            seed=seed,
            trials=trials,
            effects=written,
        )
        reference = Reference(task, _device(), [effect.reference for effect in written])
        candidate, judge = Candidate(job, reference, _device(), _NO_KERNELS), Judge(job, reference)
        try:
            for draw in judge.draws():
                judge.check(draw, candidate.run(draw, checked=True))
            off_by = _off_by(job, reference, candidate)
        except Rejected as rejection:
            is_caught = rejection.stage == STAGE_CORRECTNESS
            return {"fate": "caught", "trial": len(judge.trials)} if is_caught else {"fate": "does not run"}
        except TaskFailed as failure:
            if (milder := with_milder(task, trials, failure.trial)) is None:
                return {"fate": "task refused", "why": str(failure)}
            trials = milder
        except torch.OutOfMemoryError:
            return {"fate": "out of memory"}
        else:
            fate = "equivalent" if off_by < EQUIVALENT else "slightly off" if off_by < WRONG else "survived"
            return {"fate": fate, "off_by": off_by}


def _off_by(job: JudgeJob, reference: Reference, candidate: Candidate) -> float:
    """The largest exact error over the signal, on new draws of the task's own kind and of varied weights."""
    worst, module = 0.0, candidate.module
    for index in (0, 3):
        draw = Draws(job.seed + 1).of_trial(index, job.trials[index])
        exact, twin = (reference.variant(each, WideMemory) for each in (draw, draw.twin()))
        if not (exact and twin):
            # Too large for float64, so float32 without TF32 has to do.
            exact, twin = (reference.results(each, tf32=False) for each in (draw, draw.twin()))
        signals, dtypes = list(map(signal.between, exact, twin)), [each.dtype for each in exact]
        del twin
        candidate.build(draw)
        module.arm(reference.inputs(draw))
        is_widened = dtypes != [getattr(torch, view.dtype) for view in module.result_views]
        memory = WideMemory(job.candidate, module.memory) if is_widened else module.memory
        _device().allow_tf32(False)
        _device().seed(draw.seed + 1)
        Routine(job.candidate.steady.steps, memory, {view.buffer for view in module.result_views}).run()
        for got, want, share in zip(module.results(memory), exact, signals, strict=True):
            worst = max(worst, compare.difference(got, want).error / max(share, signal.NO_SIGNAL))
    return worst


def _is_flagged(task: Plan) -> bool:
    trials = trials_for(task)
    while trials is not None:
        try:
            return bool(audit.findings(audit.reference_with_effects(task, _device()), trials))
        except TaskFailed as failure:
            trials = with_milder(task, trials, failure.trial)
    return True


async def record(paths: Sequence[Path]) -> tuple[dict[str, Plan], int]:
    """The plans of the tasks that this machine can run, and the memory that it has for one."""
    catalog = load_catalog(paths)
    with tempfile.TemporaryDirectory() as cache_dir:
        async with open_evaluator(EvaluatorOptions(cache_dir=Path(cache_dir))) as evaluator:
            tasks = await asyncio.gather(*(evaluator.recorders.task(entry.task()) for entry in catalog))
            limit = evaluator.backend.limits.task_bytes
    return {task.task.id: task.plan for task in tasks if task.plan.needed_bytes <= limit}, limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, action="append", default=[], help="as for kernel-env serve")
    parser.add_argument("--per-task", type=int, default=6)
    parser.add_argument(
        "--workers", type=int, default=4, help="processes that share the GPU; nothing is timed"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="JSON Lines, a mutant a line")
    arguments = parser.parse_args()
    plans, memory_bytes = asyncio.run(record(arguments.tasks))
    is_small = {
        name: ROOM * plan.needed_bytes * arguments.workers < memory_bytes for name, plan in plans.items()
    }
    fates: Counter[str] = Counter()
    with arguments.out.open("w") as out:
        for workers, small in ((arguments.workers, True), (1, False)):
            names = [name for name in plans if is_small[name] == small]
            serialized = (plans[name].SerializeToString() for name in names)
            with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
                for rows in pool.map(
                    judge_mutants, names, serialized, repeat(arguments.per_task), repeat(arguments.seed)
                ):
                    fates.update(row["fate"] for row in rows)
                    print(*map(json.dumps, rows), sep="\n", end="\n" * bool(rows), file=out, flush=True)
    print(json.dumps({"tasks": len(plans), "mutants": fates.total(), **fates}))


if __name__ == "__main__":
    main()
