"""Times `kernel-env baseline` against an endpoint that answers at once, then `kernel-env report` on its run.

    python -m benchmarks.baseline_and_report --episodes 10000

Episodes have four turns, each a starter solution with a comment of its own, judged by the mock evaluator.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

SOLUTIONS = [
    path.read_text()
    for path in (files("env_service.kernel_tasks") / "solutions").iterdir()
    if path.name.endswith(".py")
]
REPLY_NUMBERS = itertools.count()


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"), re.I)
            await reader.readexactly(int(length[1]) if length else 0)
            number = next(REPLY_NUMBERS)
            text = f"```python\n{SOLUTIONS[number % len(SOLUTIONS)]}# reply {number}\n```"
            body = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).encode()
            head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


def time_command(*arguments: str) -> None:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "kernel_env_cli", *arguments], stdout=subprocess.DEVNULL
    ) as run:
        _, status, usage = os.wait4(run.pid, 0)
    wall_s = time.perf_counter() - start
    if status:
        raise RuntimeError(f"kernel-env {arguments[0]} failed")
    print(
        f"{arguments[0]}: {wall_s:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU "
        f"with its services, at most {usage.ru_maxrss / 1024:.0f} MiB in one process"
    )


async def main(episodes: int, concurrency: int, run: Path) -> None:
    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=concurrency) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        flags = [
            f"--base-url={url}",
            f"--out={run}",
            f"--episodes={episodes}",
            f"--concurrency={concurrency}",
        ]
        await asyncio.to_thread(time_command, "baseline", "--model=instant", "--evaluator=mock", *flags)
    time_command("report", str(run))
    for name in ("episodes.jsonl", "report.html"):
        print(f"{name}: {(run / name).stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(options.episodes, options.concurrency, Path(folder)))
