"""Plays episodes on loopback while processes are killed at random, then checks that nothing was lost.

    python -m benchmarks.soak

It runs three times: many steps with simulated evaluators; few with real ones on the interpreter, whose
recorders are killed too; and many with real ones, of which all but one in a hundred have no kernel and so
end in the env service. Each run ends with rounds without kills, since a restarted process says nothing about
a leak. It needs Linux, kills only processes that it started, and exits with 1 if a check fails.
"""

import asyncio
import ctypes
import hashlib
import json
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import psutil
import typer

from benchmarks.common import anonymous_mib
from env_service.kernel_tasks.catalog import starter_solution
from kernel_env.env_client import AsyncEnvClient, AsyncSession
from kernel_env.local import ServiceOptions, local_services
from kernel_env.v1.kernel_pb2 import KernelAction
from kernel_env.verdicts import stage_name

TASK = "starter/relu"
RIGHT = starter_solution(TASK)
WRONG = RIGHT.replace("tl.maximum", "tl.minimum")
NO_KERNEL = "x = 1\n"
WORKERS = ("ptxas", "recorder", "compiler", "runner")
TURNS = 4
CALM_ROUNDS = 10
MAX_MEMORY_GROWTH = 0.05
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Load:
    name: str
    evaluator: ServiceOptions
    episodes: int
    steps: int
    # For the env service, and again for the evaluators.
    service_kills: int
    worker_kills: int
    # The stage and the reward that the right kernel earns.
    right: tuple[str, float]
    must_reach_steps_per_s: float = 0.0
    # Of the steps. The others are refused before they reach an evaluator.
    evaluated_share: float = 1.0


class Service:
    """A `kernel-env serve` process that comes back on the same port."""

    def __init__(self, options: ServiceOptions, *flags: str) -> None:
        self._options, self._flags = options, flags
        self._stack = ExitStack()
        self._start()
        self.address = self._running.env or self._running.evaluator
        self._flags += (
            f"--{'port' if self._running.env else 'evaluator-port'}={self.address.split(':')[1]}",
        )

    def kill_and_restart(self) -> None:
        self._running.process.kill()
        self.stop()
        self._start()

    def stop(self) -> None:
        self._stack.close()

    def processes(self) -> list[psutil.Process]:
        return [self._root, *self._root.children(recursive=True)]

    def _start(self) -> None:
        self._running = self._stack.enter_context(
            local_services(self._options, "--log-level=error", *self._flags)
        )
        # Made now, so that psutil notices if the id is later given to another process.
        self._root = psutil.Process(self._running.process.pid)


@dataclass
class Ledger:
    """What the clients were told: each episode's turns, as the code's hash and the reward."""

    episodes: dict[str, list[tuple[str, float]]] = field(default_factory=dict)
    steps: int = 0
    wrong_answers: list[str] = field(default_factory=list)


class Soak:
    def __init__(self, load: Load, env: Service, evaluators: list[Service], rng: random.Random) -> None:
        self.load, self.env, self.evaluators, self.rng = load, env, evaluators, rng
        self.ledger = Ledger()
        self.killed: Counter[str] = Counter()
        self.outage_s = 0.0
        self.outage_steps = 0

    async def play(self, session: AsyncSession, steps: int) -> None:
        to_start = iter(range(-(-steps // TURNS)))

        async def player() -> None:
            for _ in to_start:
                await self._play_episode(session)

        await asyncio.gather(*(player() for _ in range(self.load.episodes)))

    async def kill_services(self) -> None:
        kinds = ["env service", "evaluator"] * self.load.service_kills
        self.rng.shuffle(kinds)
        for kind, step in zip(kinds, self._moments(len(kinds)), strict=True):
            await self._reach(step)
            started, steps = time.monotonic(), self.ledger.steps
            victim = self.env if kind == "env service" else self.rng.choice(self.evaluators)
            await asyncio.to_thread(victim.kill_and_restart)
            self.killed[kind] += 1
            self.outage_s += time.monotonic() - started
            self.outage_steps += self.ledger.steps - steps

    async def kill_workers(self) -> None:
        for step in self._moments(self.load.worker_kills):
            await self._reach(step)
            while self.ledger.steps < self.load.steps and not self._kill_a_busy_worker():
                await asyncio.sleep(0.01)

    async def compare_with_store(self, client: AsyncEnvClient) -> tuple[int, int]:
        """How many acknowledged steps the store lacks, and how many it holds beyond them."""
        lost = extra = 0
        for episode_id, acknowledged in self.ledger.episodes.items():
            state = await client.get_state(episode_id)
            stored = [(attempt.code_sha, attempt.reward) for attempt in state.kernel.history]
            lost += sum(stored[turn : turn + 1] != [step] for turn, step in enumerate(acknowledged))
            extra += max(0, len(stored) - len(acknowledged), len(state.rewards) - len(acknowledged))
        return lost, extra

    def memory_mib(self) -> float:
        return anonymous_mib(p.pid for service in (self.env, *self.evaluators) for p in service.processes())

    async def _play_episode(self, session: AsyncSession) -> None:
        observation = await session.reset(TASK, max_turns=TURNS)
        turns = self.ledger.episodes[observation.episode_id] = []
        while not observation.done:
            source, expected = (
                (RIGHT, self.load.right) if self.rng.random() < 0.7 else (WRONG, ("correctness", 0))
            )
            if self.rng.random() >= self.load.evaluated_share:
                source, expected = NO_KERNEL, ("format", 0)
            # A new name now and then gives the compilers work too.
            source = source.replace("relu_kernel", f"relu_kernel_{self.ledger.steps // 8}")
            code = f"{source}# {observation.episode_id} {observation.turn}"
            observation = await session.step(observation, KernelAction(code=code))
            turns.append((hashlib.sha256(code.encode()).hexdigest(), observation.reward))
            self.ledger.steps += 1
            got = stage_name(observation.kernel.verdict.stage), round(observation.reward, 6)
            if got != expected or observation.turn != len(turns):
                self.ledger.wrong_answers.append(f"{got} in place of {expected}: {observation.text}")

    def _moments(self, count: int) -> list[int]:
        return sorted(self.rng.choices(range(self.load.steps), k=count))

    async def _reach(self, step: int) -> None:
        while self.ledger.steps < step:
            await asyncio.sleep(0.01)

    def _kill_a_busy_worker(self) -> bool:
        with suppress(psutil.Error):
            root, *others = self.rng.choice(self.evaluators).processes()
            # The root's own children are fork servers, and theirs do the work.
            if busy := [one for one in others if one.ppid() != root.pid and one.status() == "running"]:
                victim = self.rng.choice(busy)
                if kind := next((word for word in WORKERS if word in " ".join(victim.cmdline())), None):
                    victim.kill()
                    self.killed[kind] += 1
                    return True
        return False


async def run_and_check(soak: Soak) -> list[bool]:
    load, ledger = soak.load, soak.ledger
    async with AsyncEnvClient(soak.env.address) as client, client.session() as session:
        started = time.monotonic()
        await asyncio.gather(soak.play(session, load.steps), soak.kill_services(), soak.kill_workers())
        elapsed_s = time.monotonic() - started
        between = (ledger.steps - soak.outage_steps) / (elapsed_s - soak.outage_s)
        kills = ", ".join(f"{kind} {count}" for kind, count in soak.killed.items())
        print(f"  {ledger.steps:,} steps in {elapsed_s:.1f} s, {soak.outage_s:.1f} s of it restarting")
        print(f"  kills: {kills}")

        memory, started = [], time.monotonic()
        for _ in range(CALM_ROUNDS):
            await soak.play(session, load.steps // CALM_ROUNDS)
            memory.append(soak.memory_mib())
        calm = load.steps / (time.monotonic() - started)

        await asyncio.to_thread(soak.env.kill_and_restart)
        lost, extra = await soak.compare_with_store(client)
    for answer in ledger.wrong_answers[:3]:
        print(f"  {answer}")
    # Means, since memory saws up and down between collections. The first rounds refill the caches.
    flat = fmean(memory[-4:]) <= fmean(memory[2:6]) * (1 + MAX_MEMORY_GROWTH)
    return [
        check(not lost, f"acknowledged steps lost: {lost} of {ledger.steps:,}"),
        check(not extra, f"steps counted twice: {extra}"),
        check(not ledger.wrong_answers, f"faults turned into rewards: {len(ledger.wrong_answers)}"),
        check(flat, f"MiB after each round without kills: {', '.join(f'{mib:.0f}' for mib in memory)}"),
        check(
            between >= load.must_reach_steps_per_s,
            f"steps a second: {between:,.1f} between the kills, {calm:,.1f} without any",
        ),
    ]


def soak_once(load: Load, folder: Path, rng: random.Random) -> bool:
    print(f"{load.name}, {load.episodes:,} open episodes", flush=True)
    scratch = folder / "tmp"
    scratch.mkdir(parents=True)
    os.environ["TMPDIR"] = str(scratch)
    with ExitStack() as stack:
        evaluators = []
        for _ in range(2):
            evaluators.append(Service(replace(load.evaluator, cache_dir=folder / "cache"), "--no-env"))
            stack.callback(evaluators[-1].stop)
        addresses = [evaluator.address for evaluator in evaluators]
        env = Service(ServiceOptions("kernel", evaluator=addresses, store=folder / "episodes.sqlite"))
        stack.callback(env.stop)
        passed = asyncio.run(run_and_check(Soak(load, env, evaluators, rng)))
    _, alive = psutil.wait_procs(psutil.Process().children(recursive=True), timeout=30)
    passed.append(check(not alive, f"processes left: {len(alive)}"))
    for process in alive:
        process.kill()
    files = [path.name for path in scratch.iterdir()]
    return check(not files, f"temporary files left: {len(files)} {' '.join(files[:3])}") and all(passed)


def check(passed: bool, finding: str) -> bool:
    print(f"  {'ok  ' if passed else 'FAIL'} {finding}", flush=True)
    return passed


def main(
    steps: int = 50_000,
    episodes: int = 1024,
    real_steps: int = 400,
    mixed_steps: int = 50_000,
    kills: int = 5,
    steps_per_s: float = 1500,
    seed: int = 0,
) -> None:
    """`kills` is for each kind of service; workers get twelve times as many. 0 steps leaves a run out."""
    # Orphans become this process's children, so that none can hide.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.jsonl")
        rules = [{"contains": "tl.minimum", "stage": "correctness"}, {"speedup": 2}]
        script.write_text("\n".join(json.dumps(rule | {"delay_s": 0.02}) for rule in rules))
        mock = ServiceOptions(evaluator="mock", mock_script=script)
        real = ServiceOptions(gpus="none", workers=max(1, (os.cpu_count() or 1) // 2))
        few = Load("Real evaluators", real, 16, real_steps, kills, 12 * kills, ("checked", 0.3))
        loads = [
            Load("Simulated evaluators", mock, episodes, steps, kills, 0, ("timed", 1.3), steps_per_s),
            few,
            replace(few, name="Mixed", episodes=episodes, steps=mixed_steps, evaluated_share=0.01),
        ]
        rng = random.Random(seed)
        passed = [
            soak_once(load, Path(folder, str(index)), rng) for index, load in enumerate(loads) if load.steps
        ]
    raise typer.Exit(not all(passed))


if __name__ == "__main__":
    typer.run(main)
