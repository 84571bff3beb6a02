"""Spares that are starting stand still while their runner times, in real processes."""

import asyncio
import subprocess

import pytest

from evaluator_service.runner.timing.pausing import paused
from evaluator_service.sandbox.fork_server import ForkServer
from evaluator_service.sandbox.processes import activity_of
from evaluator_service.workers.runner_process import Runner, RunnerDied, Seat
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.workers_pb2 import JudgeJob, RunnerJob, TaskJob

SPARES = 2


async def stopped_in_a_job(runner):
    return [
        int(pid)
        for pid in (await runner.ask(RunnerJob(baseline=TaskJob()))).judgement.measurement.reference_ms
    ]


def with_starting_spares(hold, scenario):
    async def run():
        async with ForkServer("tests.evaluator.slow_spares", None, env={"HOLD_SPARES": str(hold)}) as server:
            runner = Runner(server, Seat(Gpu(id="made up"), 0, SPARES))
            await runner.ready()
            hold.touch()
            try:
                async with asyncio.timeout(60):
                    while len(spares := await stopped_in_a_job(runner)) < SPARES:
                        pass
                    await scenario(runner, spares)
            finally:
                await runner.close()

    asyncio.run(run())


def test_spares_go_on_after_a_run_and_are_left_alone_once_ready(tmp_path):
    async def scenario(runner, spares):
        assert not any(activity_of(pid).stopped for pid in spares)
        (tmp_path / "hold").unlink()
        await runner.until_spares_are_ready()
        assert await stopped_in_a_job(runner) == []

    with_starting_spares(tmp_path / "hold", scenario)


def test_a_runner_that_dies_in_a_run_leaves_no_spare_stopped(tmp_path):
    async def scenario(runner, spares):
        with pytest.raises(RunnerDied):
            await runner.ask(RunnerJob(judge=JudgeJob()))
        await runner.until_idle()
        assert not any(activity_of(pid).stopped for pid in spares)
        (tmp_path / "hold").unlink()
        assert (await runner.ready()).pid in spares

    with_starting_spares(tmp_path / "hold", scenario)


def test_spares_stand_still_between_runs_only_while_another_is_ready(tmp_path):
    async def stopped_between_runs(runner):
        return len((await runner.ask(RunnerJob(audit=TaskJob()))).judgement.measurement.reference_ms)

    async def scenario(runner, spares):
        assert await stopped_between_runs(runner) == 0
        (tmp_path / "hold").unlink()
        await runner.until_spares_are_ready()
        (tmp_path / "hold").touch()
        with pytest.raises(RunnerDied):
            await runner.ask(RunnerJob(judge=JudgeJob()))
        while not await stopped_in_a_job(runner):
            pass
        assert await stopped_between_runs(runner) == 1

    with_starting_spares(tmp_path / "hold", scenario)


def test_a_process_that_is_no_sibling_is_never_stopped():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other, paused([other.pid]):
        assert not activity_of(other.pid).stopped
