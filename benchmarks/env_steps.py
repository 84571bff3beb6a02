"""Env steps a second through `kernel-env serve`, with the mock evaluator and the store on.

    python -m benchmarks.env_steps [--via session|stream|unary] [--candidates 'results/**/*.py']

Each of the open episodes is played to its end and then replaced, so one call in five is a reset, which is not
counted. No two replies have the same code. CPU times come from /proc, so this runs on Linux.
"""

import argparse
import asyncio
import glob
import itertools
import json
import os
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from kernel_env.connection import open_async_channel
from kernel_env.env_calls import Player
from kernel_env.env_client import AsyncEnvClient
from kernel_env.local import ServiceOptions, local_services
from kernel_env.v1.env_pb2_grpc import EnvServiceStub

WARM_UP_STEPS = 2048


class PlainStream(Player):
    """The Rollout stream with one call a message, as a client in another language would use it."""

    def __init__(self, channel):
        self._ids = itertools.count()
        self._waiting = {}
        self._writing = asyncio.Lock()
        self._stream = EnvServiceStub(channel).Rollout()
        self.reader = asyncio.create_task(self._read())

    async def _play(self, call):
        call.request_id = next(self._ids)
        answer = self._waiting[call.request_id] = asyncio.get_running_loop().create_future()
        async with self._writing:
            await self._stream.write(call)
        response = await answer
        if response.HasField("error"):
            raise RuntimeError(response.error.message)
        return response.observation

    async def _read(self):
        async for response in self._stream:
            self._waiting.pop(response.request_id).set_result(response)


@asynccontextmanager
async def connect(address, via):
    if via == "stream":
        async with open_async_channel(address) as channel:
            stream = PlainStream(channel)
            yield stream
            stream.reader.cancel()
    else:
        async with AsyncEnvClient(address) as client, client.session() as session:
            yield session if via == "session" else client


async def play(player, codes, episodes, steps):
    """Plays at least this many steps, and says how many."""
    numbers = itertools.count()
    played = 0

    async def keep_playing():
        nonlocal played
        while played < steps:
            observation = await player.reset(seed=next(numbers))
            while not observation.done:
                number = next(numbers)
                reply = f"Here it is.\n```python\n{codes[number % len(codes)]}\nATTEMPT = {number}\n```"
                observation = await player.step(observation, reply)
                played += 1

    await asyncio.gather(*(keep_playing() for _ in range(episodes)))
    return played


def cpu_s(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cpu_by_part(pid):
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return {"service": cpu_s(pid), "precheck": sum(map(cpu_s, children)), "client": time.process_time()}


async def measure(services, codes, args):
    pid = services.process.pid
    async with connect(services.env, args.via) as player:
        await play(player, codes, args.episodes, WARM_UP_STEPS)
        before, started = cpu_by_part(pid), time.perf_counter()
        steps = await play(player, codes, args.episodes, args.steps)
        seconds, after = time.perf_counter() - started, cpu_by_part(pid)
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return {
        "via": args.via,
        "open_episodes": args.episodes,
        "mean_code_bytes": sum(map(len, codes)) // len(codes),
        "steps": steps,
        "steps_per_s": round(steps / seconds),
        "cpu_us_per_step": {part: round((after[part] - before[part]) / steps * 1e6) for part in after},
        "service_memory_mib": resident_pages * os.sysconf("SC_PAGE_SIZE") >> 20,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--via", choices=["session", "stream", "unary"], default="session")
    parser.add_argument("--episodes", type=int, default=1024, help="open at once")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument(
        "--candidates", help="a glob of Python files to send; by default the starter solutions"
    )
    args = parser.parse_args()
    if args.candidates:
        paths = sorted(glob.glob(args.candidates, recursive=True))  # noqa: PTH207 - it may be absolute
        codes = [Path(path).read_text(encoding="utf-8-sig") for path in paths]
        if not codes:
            parser.error(f"no file matches {args.candidates}")
    else:
        codes = [starter_solution(task_id) for task_id in load_catalog().ids]
    with tempfile.TemporaryDirectory() as folder:
        options = ServiceOptions(
            environment="kernel", evaluator="mock", store=Path(folder, "episodes.sqlite")
        )
        with local_services(options) as services:
            print(json.dumps(asyncio.run(measure(services, codes, args))))


if __name__ == "__main__":
    main()
