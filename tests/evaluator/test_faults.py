"""What is done to the evaluator's processes from outside is never held against a candidate."""

import asyncio
import contextlib
import itertools
import os
import signal
import tempfile

import psutil
import pytest
from grpc import StatusCode

from evaluator_service.sandbox.child import Child
from evaluator_service.sandbox.processes import activity_of
from kernel_env.errors import StatusError
from kernel_env.v1.verdict_pb2 import STAGE_CHECKED
from kernel_env.v1.workers_pb2 import RunnerJob
from tests.evaluator.support import DOUBLE, candidate, opened, task, until

SLEEPER = candidate(init="__import__('time').sleep(1000)")
_numbers = itertools.count(1)


def never_seen():
    """A right candidate and its task, for which nothing is cached."""
    number = next(_numbers)
    return candidate(top=DOUBLE.replace("* 2", f"* 2 + {number}")), task(f"return x * 2 + {number}")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """An evaluator of its own, which must leave nothing behind after all that these tests do to it."""
    me, scratch = psutil.Process(), tmp_path_factory.mktemp("scratch")
    others = set(me.children())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(scratch))
        with opened(tmp_path_factory.mktemp("cache")) as service:
            yield service
            # Not all descendants: the shared evaluator's servers may fork a spare meanwhile.
            servers = set(me.children()) - others
            ours = servers.union(*(server.children(recursive=True) for server in servers))
            assert len(ours) > 3
            assert any(scratch.iterdir())
    assert [process for process in ours if activity_of(process.pid).alive] == []
    assert list(scratch.iterdir()) == []


@pytest.fixture
def jobs(monkeypatch):
    """The children that are sent a job, in order. `jobs.harm(child)` comes just before it is sent."""

    class Jobs(list):
        def harm(self, child):
            pass

    jobs, send = Jobs(), Child.send

    async def watched(child, data):
        # The successor of a runner that an earlier test killed may start at any time.
        if data != RunnerJob(start=-1).SerializeToString():
            jobs.append(child)
            jobs.latest = data
            jobs.harm(child)
        await send(child, data)

    monkeypatch.setattr(Child, "send", watched)
    return jobs


def role_of(child):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(child.pid).cmdline()[-1].split(".")[-2]


STEPS = ["recorder", "recorder", "compiler", "runner", "recorder", "runner"]


def test_an_evaluation_records_twice_compiles_measures_interprets_and_judges(service, jobs):
    roles = []
    jobs.harm = lambda child: roles.append(role_of(child))
    assert service.evaluate(*never_seen()).stage == STAGE_CHECKED
    assert roles == STEPS


@pytest.mark.parametrize(
    ("step", "how"),
    [*((step, signal.SIGKILL) for step in range(len(STEPS))), (1, signal.SIGTERM), (5, signal.SIGSEGV)],
)
def test_a_worker_killed_at_any_step_changes_no_verdict(service, jobs, step, how):
    jobs.harm = lambda child: len(jobs) == step + 1 and os.kill(child.pid, how)
    assert service.evaluate(*never_seen()).stage == STAGE_CHECKED
    assert len(jobs) > len(STEPS)


@pytest.mark.parametrize("step", [1, 5])
def test_a_fork_server_killed_in_mid_job_changes_no_verdict(service, jobs, step):
    def harm(child):
        if len(jobs) == step + 1:
            child_process = psutil.Process(child.pid)
            child_process.suspend()
            child_process.parent().kill()

    jobs.harm = harm
    assert service.evaluate(*never_seen()).stage == STAGE_CHECKED
    assert len(jobs) > len(STEPS)


@pytest.mark.parametrize("role", ["recorder", "compiler"])
def test_a_lasting_fault_is_a_status_and_is_not_cached(service, jobs, role):
    request = never_seen()
    jobs.harm = lambda child: role_of(child) == role and os.kill(child.pid, signal.SIGKILL)
    with pytest.raises(StatusError) as caught:
        service.evaluate(*request)
    assert caught.value.code == StatusCode.UNAVAILABLE
    jobs.harm = lambda child: None
    assert service.evaluate(*request).stage == STAGE_CHECKED


def crashing_on(jobs, *kinds):
    def harm(child):
        if role_of(child) == "runner" and RunnerJob.FromString(jobs.latest).WhichOneof("job") in kinds:
            os.kill(child.pid, signal.SIGSEGV)

    return harm


def test_two_crashes_are_the_candidates_only_if_the_task_alone_runs(service, jobs):
    request = never_seen()
    jobs.harm = crashing_on(jobs, "judge")
    assert service.evaluate(*request).feedback.startswith("stage=runtime\nIt crashed the runner")
    jobs.harm = crashing_on(jobs, "judge", "baseline")
    with pytest.raises(StatusError, match="is broken: running it crashed two runners") as caught:
        service.evaluate(*request)
    assert caught.value.code == StatusCode.FAILED_PRECONDITION


def test_a_task_is_not_blamed_for_runners_that_are_killed_from_outside(service, jobs):
    jobs.harm = lambda child: role_of(child) == "runner" and os.kill(child.pid, signal.SIGKILL)
    with pytest.raises(StatusError) as caught:
        service.evaluate(*never_seen())
    assert caught.value.code == StatusCode.UNAVAILABLE


def test_cancelling_ends_the_recorders_and_frees_their_places(service, jobs):
    async def scenario():
        sleepers = [asyncio.create_task(service.evaluating(SLEEPER)) for _ in range(3)]
        await until(lambda: len(jobs) == 2)
        for sleeper in sleepers:
            sleeper.cancel()
        await until(lambda: not any(psutil.pid_exists(c.pid) or c.folder.exists() for c in jobs))

    service.task_plan()
    jobs.clear()
    service.run(scenario())
    assert service.evaluate(*never_seen()).stage == STAGE_CHECKED


@pytest.mark.parametrize("step", range(2, len(STEPS)))
def test_cancelling_at_any_later_step_leaves_the_next_verdict_right(service, jobs, step):
    async def scenario():
        evaluation = asyncio.create_task(service.evaluating(*request))
        jobs.harm = lambda child: len(jobs) == step + 1 and evaluation.cancel()
        await asyncio.wait([evaluation])
        assert evaluation.cancelled()

    request = never_seen()
    service.run(scenario())
    assert service.evaluate(*request).stage == STAGE_CHECKED
