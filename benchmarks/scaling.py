"""Env steps a second with one simulated evaluator and with several, each in a process of its own.

    python -m benchmarks.scaling

A simulated evaluator is the mock with a few slots and a fixed delay. So this measures the queue,
the pool and the wire, and says nothing about GPUs.
"""

import asyncio
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from env_service.kernel_tasks.catalog import starter_solution
from kernel_env.env_client import AsyncEnvClient
from kernel_env.local import ServiceOptions, local_services

TASK = "starter/relu"
MUST_REACH_SHARE = 7 / 8


async def steps_per_second(address: str, episodes: int, seconds: float) -> float:
    code, steps = starter_solution(TASK), 0

    async def play(number: int) -> None:
        nonlocal steps
        while True:
            observation = await session.reset(TASK)
            while not observation.done:
                observation = await session.step(observation, f"{code}# {number} {steps}\n")
                assert observation.kernel.verdict.gpu_id == "mock", observation.text
                steps += 1

    async with AsyncEnvClient(address) as client, client.session() as session, asyncio.TaskGroup() as group:
        players = [group.create_task(play(number)) for number in range(episodes)]
        while steps < episodes:
            await asyncio.sleep(0.01)
        first, started = steps, time.monotonic()
        await asyncio.sleep(seconds)
        rate = (steps - first) / (time.monotonic() - started)
        for player in players:
            player.cancel()
    return rate


def measure(evaluators: int, slots: int, delay_s: float, seconds: float) -> float:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "script.jsonl").write_text(json.dumps({"delay_s": delay_s}))
        simulated = ServiceOptions(evaluator="mock", mock_script=folder / "script.jsonl", workers=slots)
        started = [stack.enter_context(local_services(simulated, "--no-env")) for _ in range(evaluators)]
        front = ServiceOptions("kernel", evaluator=[one.evaluator for one in started], store=folder / "store")
        address = stack.enter_context(local_services(front)).env
        return asyncio.run(steps_per_second(address, 4 * slots * evaluators, seconds))


def main(evaluators: int = 8, slots: int = 8, delay_s: float = 0.25, seconds: float = 10.0) -> None:
    rates = []
    for count in (1, evaluators):
        rates.append(measure(count, slots, delay_s, seconds))
        print(f"{count} simulated: {rates[-1]:.1f} steps a second, of at most {count * slots / delay_s:.1f}")
    print(f"ratio {rates[1] / rates[0]:.2f}")
    raise typer.Exit(rates[1] / rates[0] < MUST_REACH_SHARE * evaluators)


if __name__ == "__main__":
    typer.run(main)
