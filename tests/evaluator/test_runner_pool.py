"""Several GPUs, in real processes that only pretend to have one."""

import asyncio
import collections
import contextlib
import os
import signal

import pytest

from evaluator_service.options import EvaluatorOptions
from evaluator_service.rejection import InfrastructureFault
from evaluator_service.sandbox.fork_server import ForkServer, SandboxFault
from evaluator_service.verdict.backends import choose_backend
from evaluator_service.workers import runner_pool
from evaluator_service.workers.runner_pool import RunnerPool, survey_machine
from kernel_env.errors import SetupError
from kernel_env.v1.verdict_pb2 import Timings
from kernel_env.v1.workers_pb2 import RunnerJob, TaskJob
from tests.evaluator.support import until

JOB = RunnerJob(baseline=TaskJob())


class Machine:
    def __init__(self, folder):
        self._folder = folder
        self.server = ForkServer("tests.evaluator.fake_runner", None, env={"BROKEN_GPUS": str(folder)})

    def run(self, scenario, gpus=None):
        async def opened():
            async with self.server:
                self.backend = choose_backend(await survey_machine(self.server), EvaluatorOptions(gpus=gpus))
                async with RunnerPool.open(self.server, self.backend.seats) as self.pool:
                    await scenario()

        asyncio.run(opened())

    def damage(self, index):
        (self._folder / str(index)).touch()

    def repair(self, index):
        (self._folder / str(index)).unlink()

    def out_of_service(self):
        return [gpu.out_of_service for gpu in self.backend.capabilities().gpus]

    async def job(self):
        async with self.pool.hold(Timings()) as runner:
            await runner.ask(JOB)
            return runner.index

    async def jobs(self, count):
        """How many ended on each GPU, and how many in a fault."""
        results = await asyncio.gather(*(self.job() for _ in range(count)), return_exceptions=True)
        return collections.Counter("fault" if isinstance(r, InfrastructureFault) else r for r in results)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(runner_pool, "REPAIR_INTERVAL_S", 0.1)
    return Machine(tmp_path)


def test_the_gpus_work_at_once_and_each_on_one_job(machine):
    busy, together = set(), asyncio.Barrier(3)

    async def job():
        async with machine.pool.hold(Timings()) as runner:
            assert runner not in busy
            busy.add(runner)
            await together.wait()
            await runner.ask(JOB)
            busy.remove(runner)

    machine.run(lambda: asyncio.gather(*(job() for _ in range(30))))


def test_a_gpu_that_keeps_failing_is_taken_out_reported_and_taken_back_when_well(machine):
    async def scenario():
        machine.damage(1)
        while not any(machine.out_of_service()):
            await machine.jobs(6)
        assert machine.out_of_service() == ["", "its runner can't start: it failed its self-test", ""]
        assert (await machine.jobs(20)).keys() == {0, 2}
        machine.repair(1)
        await until(lambda: not any(machine.out_of_service()))
        assert (await machine.jobs(20)).keys() == {0, 1, 2}

    machine.run(scenario)


def test_with_no_gpu_left_every_waiting_job_gets_a_fault_until_one_is_back(machine):
    async def scenario():
        machine.damage(0)
        assert await machine.jobs(30) == {"fault": 30}
        with pytest.raises(InfrastructureFault, match=r"no runner is in service.*self-test"):
            await machine.job()
        machine.repair(0)
        await until(lambda: not any(machine.out_of_service()))
        assert await machine.jobs(5) == {0: 5}

    machine.run(scenario, gpus=[0])


def test_a_gpu_that_fails_while_idle_is_tried_again(machine):
    async def scenario():
        machine.damage(0)
        while not any(machine.out_of_service()):
            with contextlib.suppress(InfrastructureFault):
                await machine.pool.runners[0].ask(RunnerJob(release=True))
        machine.repair(0)
        assert await machine.job() == 0

    machine.run(scenario, gpus=[0])


def test_a_killed_fork_server_takes_no_gpu_out(machine):
    async def scenario():
        runner = machine.pool.runners[0]
        for _ in range(3):
            pid = before = (await runner.ask(JOB)).baseline_ms
            # The spares that replace the last ones are still starting.
            os.kill(machine.server.pid, signal.SIGKILL)
            while pid == before:
                # Not the fault that a GPU out of service raises.
                with contextlib.suppress(SandboxFault):
                    pid = (await runner.ask(JOB)).baseline_ms
        assert machine.out_of_service() == [""]

    machine.run(scenario, gpus=[0])


def test_a_cancelled_job_keeps_its_runner_and_gives_it_back(machine):
    async def scenario():
        runner, turns = machine.pool.runners[0], asyncio.Event()
        pid = (await runner.ask(JOB)).baseline_ms

        async def job():
            async with machine.pool.hold(Timings()):
                turns.set()
                await runner.ask(JOB)

        jobs = [asyncio.create_task(job()) for _ in range(3)]
        await turns.wait()
        for each in jobs:
            each.cancel()
        assert await machine.job() == 0
        assert (await runner.ask(JOB)).baseline_ms == pid

    machine.run(scenario, gpus=[0])


@pytest.mark.parametrize(("gpus", "cause"), [([0], "it failed its self-test"), ([7], "there is no GPU 7")])
def test_the_service_does_not_start_without_a_working_gpu(machine, gpus, cause):
    machine.damage(0)
    with pytest.raises(SetupError, match=cause):
        machine.run(None, gpus)
