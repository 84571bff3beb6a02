"""The evaluator's memory over ten RL steps' worth of verdicts, each for a kernel that it has not seen.

python -m benchmarks.memory [--rounds 10] [--verdicts 768]
"""

import argparse
import asyncio
import json
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.common import Pair, anonymous_mib, judge_all
from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from kernel_env.batches import Submission
from kernel_env.local import ServiceOptions, local_services
from kernel_env.verdicts import stage_name

TASK = "starter/relu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--verdicts", type=int, default=768)
    arguments = parser.parse_args()
    task, solution = load_catalog([]).task(TASK), starter_solution(TASK)
    with (
        tempfile.TemporaryDirectory() as cache,
        local_services(ServiceOptions(cache_dir=Path(cache)), "--no-env") as services,
    ):
        service = psutil.Process(services.process.pid)
        for round_number in range(arguments.rounds):
            # A kernel's name is part of its IR, so each one is compiled.
            names = (f"relu_{round_number}_{index}" for index in range(arguments.verdicts))
            pairs = [Pair(Submission(), task, solution.replace("relu_kernel", name)) for name in names]
            results = asyncio.run(judge_all(services.evaluator, pairs))
            figures = {
                "verdicts": (round_number + 1) * arguments.verdicts,
                "stages": Counter(r if isinstance(r, str) else stage_name(r.stage) for r in results),
                "service_mib": round(anonymous_mib([service.pid])),
                "workers_mib": round(anonymous_mib(child.pid for child in service.children(recursive=True))),
            }
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
