"""SQL steps a second, through a real env service with its store on.

    python -m benchmarks.sql_steps [--episodes 256] [--seconds 10] [--slow N]

Each episode describes and samples a table, runs its gold SQL four times in new spellings, and answers. Resets
are in the time but not in the count. `--slow` keeps N more episodes busy with endless queries.
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from env_service.sql.questions import load_questions
from kernel_env.env_client import AsyncEnvClient, AsyncSession
from kernel_env.local import ServiceOptions, local_services

ENDLESS = "QUERY: WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
QUESTIONS = list(load_questions([]).values())


def cpu_seconds(pid: int) -> float:
    """Of a process and its children."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


async def play(stream: AsyncSession, first: int, until: float, latencies_s: list[float]) -> None:
    for number in itertools.count(first):
        question = QUESTIONS[number % len(QUESTIONS)]
        seen = await stream.reset(question.id)
        table = seen.sql.schema_info.split()[0]
        queries = [f"QUERY: SELECT {n}, * FROM ({question.gold_sql})" for n in range(4)]
        for reply in (f"DESCRIBE: {table}", f"SAMPLE: {table}", *queries, f"ANSWER: {question.gold_answer}"):
            if (start := time.monotonic()) > until:
                return
            seen = await stream.step(seen, reply)
            latencies_s.append(time.monotonic() - start)
            assert not seen.sql.error, seen.sql.error
        assert seen.correct, question.id


async def hog(stream: AsyncSession) -> None:
    while True:
        await stream.step(await stream.reset(), ENDLESS)


async def measure(address: str, pid: int, episodes: int, seconds: float, slow: int) -> dict[str, float]:
    latencies_s: list[float] = []
    async with AsyncEnvClient(address) as client, client.session() as stream:
        hogs = [asyncio.create_task(hog(stream)) for _ in range(slow)]
        start, service_cpu, client_cpu = time.monotonic(), cpu_seconds(pid), time.process_time()
        await asyncio.gather(*(play(stream, n, start + seconds, latencies_s) for n in range(episodes)))
        wall_s, steps = time.monotonic() - start, len(latencies_s)
        figures = {
            "steps": steps,
            "steps_per_s": steps / wall_s,
            "median_step_ms": 1e3 * statistics.median(latencies_s),
            "p99_step_ms": 1e3 * statistics.quantiles(latencies_s, n=100)[-1],
            "service_cpu_ms_per_step": 1e3 * (cpu_seconds(pid) - service_cpu) / steps,
            "client_cpu_ms_per_step": 1e3 * (time.process_time() - client_cpu) / steps,
        }
        for task in hogs:
            task.cancel()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=256, help="open at once")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--slow", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options = ServiceOptions(environment="sql", store=Path(folder) / "episodes.sqlite")
        with local_services(options) as services:
            figures = asyncio.run(measure(services.env, services.process.pid, **vars(args)))
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
