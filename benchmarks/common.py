"""What the evaluator's benchmarks share: candidate lists, a cold evaluator, and result files."""

import argparse
import asyncio
import json
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_env.batches import Submission, read_batch
from kernel_env.errors import StatusError
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.local import ServiceOptions, local_services
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import POLICY_ANY, Verdict
from kernel_env_cli.evaluate.output import as_json_line
from kernel_env_cli.evaluate.submissions import Sources
from kernel_env_cli.evaluate.verdict_requests import Answer

# Added to a task, so that another evaluator draws its inputs on the GPU.
INPUTS_ON_GPU = """
_inputs_on_cpu = get_inputs
def get_inputs():
    import torch
    with torch.device("cuda"):
        return _inputs_on_cpu()
"""


@dataclass(frozen=True)
class Pair:
    submission: Submission
    task: KernelTask
    code: str
    seed: int | None = None
    kernelbench: bool = False

    def request(self) -> EvaluateRequest:
        """Under `any`, so that nothing is refused early."""
        return EvaluateRequest(
            task=self.task, code=self.code, policy=POLICY_ANY, seed=self.seed, kernelbench=self.kernelbench
        )


def parser_with_candidates(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tasks", type=Path, action="append", default=[], help="as for kernel-env serve")
    parser.add_argument("--candidates", type=Path, required=True, help="as for kernel-env evaluate --batch")
    parser.add_argument("--evaluator", metavar="ADDRESS", help="a running one, in place of a new one")
    parser.add_argument("--sample", type=int, help="only this many, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="JSON Lines, a candidate a line")
    return parser


def read_pairs(arguments: argparse.Namespace) -> list[Pair]:
    sources = Sources(arguments.tasks, arguments.candidates.parent)
    submissions = read_batch(arguments.candidates)
    if arguments.sample:
        submissions = random.Random(arguments.seed).sample(submissions, arguments.sample)
    return [Pair(each, sources.task(each.task), sources.code(each)) for each in submissions]


def read_results(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@contextmanager
def evaluator_address(arguments: argparse.Namespace) -> Iterator[str]:
    """Unless one is given, starts an evaluator with default settings and empty caches."""
    if arguments.evaluator:
        yield arguments.evaluator
        return
    with (
        tempfile.TemporaryDirectory() as cache,
        local_services(ServiceOptions(tasks=arguments.tasks, cache_dir=Path(cache)), "--no-env") as services,
    ):
        yield services.evaluator


def quantile(values: Sequence[float], share: float) -> float | None:
    return round(sorted(values)[min(len(values) - 1, int(share * len(values)))], 4) if values else None


async def judge_all(address: str, pairs: Sequence[Pair], out: Path | None = None) -> list[Verdict | str]:
    """Sends them all at once. A string says why there is no verdict."""

    async def judge(client: AsyncEvaluatorClient, pair: Pair) -> Verdict | str:
        result: Verdict | str
        try:
            result = await client.evaluate(pair.request())
        except StatusError as error:
            result = str(error)
        if out:
            with out.open("a") as file:
                print(as_json_line(pair.submission, Answer(result)), file=file)
        return result

    async with AsyncEvaluatorClient(address) as client:
        return await asyncio.gather(*(judge(client, pair) for pair in pairs))


def in_own_process(
    context: Any, evaluate: Callable[..., None], job: tuple[object, ...], timeout_s: float
) -> dict[str, Any]:
    """Runs another evaluator on one candidate. `evaluate` takes the job, and then a pipe for its row."""
    ours, theirs = context.Pipe()
    process = context.Process(target=evaluate, args=(*job, theirs))
    start = time.monotonic()
    process.start()
    process.join(timeout_s)
    process.kill()
    process.join()
    row = ours.recv() if ours.poll() else {"correct": False, "why": f"no result; status {process.exitcode}"}
    return row | {"wall_s": round(time.monotonic() - start, 2)}


def anonymous_mib(pids: Iterable[int]) -> float:
    """Only anonymous pages: the share of libraries' pages moves with what else the machine runs."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"Pss_Anon: +(\d+) kB", rollup)))
    return total / 1024
