"""Times a sandboxed child of a process that has imported torch and Triton, on an empty job.

    python -m benchmarks.fork_server --runs 200

This file is also the module that the fork server loads.
"""

import argparse
import asyncio
import statistics
import time
from importlib import import_module
from pathlib import Path

from evaluator_service.sandbox.channel import Channel
from evaluator_service.sandbox.confinement import Confinement
from evaluator_service.sandbox.fork_server import ForkServer
from evaluator_service.sandbox.processes import activity_of

# Long enough for the last child to end and a new spare to be ready.
PAUSE_S = 0.05


def warm_up() -> None:
    import_module("torch")
    import_module("triton.compiler")


def serve(channel: Channel) -> None:
    channel.send(channel.receive())


async def measure(spares: int, runs: int) -> str:
    async with ForkServer(Path(__file__).stem, Confinement(2**30), spares=spares) as server:
        await asyncio.sleep(PAUSE_S)
        cpu_before_s = activity_of(server.pid).cpu_s + time.process_time()
        waits_s = []
        for _ in range(runs):
            start = time.perf_counter()
            await server.run(b"job", cpu_s=10, wall_s=10, max_reply_bytes=3)
            waits_s.append(time.perf_counter() - start)
            await asyncio.sleep(PAUSE_S)
        cpu_s = activity_of(server.pid).cpu_s + time.process_time() - cpu_before_s
    wait_ms, cpu_ms = 1000 * statistics.median(waits_s), 1000 * cpu_s / runs
    return f"{spares} spares: a run takes {wait_ms:.2f} ms at the median, and {cpu_ms:.1f} ms of CPU in all"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    count = parser.parse_args().runs
    for spare_count in (0, 2):
        print(asyncio.run(measure(spare_count, count)))
