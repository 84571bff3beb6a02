import asyncio

import pytest

from kernel_env.server.shared_work import SharedWork


@pytest.mark.parametrize("outlives_callers", [False, True])
async def test_shared_work_runs_once_and_never_stops_while_a_caller_waits(outlives_callers):
    shared, started, runs = SharedWork(outlives_callers=outlives_callers), asyncio.Event(), []

    async def work():
        runs.append(asyncio.current_task())
        started.set()
        await asyncio.Future()

    callers = [asyncio.create_task(shared.result("key", work)) for _ in range(2)]
    await started.wait()
    for caller, stopped in zip(callers, (False, not outlives_callers), strict=True):
        caller.cancel()
        await asyncio.wait([caller])
        assert [bool(run.cancelling()) for run in runs] == [stopped]
    assert shared.is_running("key") == outlives_callers
    shared.cancel_all()
    assert runs[0].cancelling()


async def test_a_failure_reaches_every_caller_and_is_not_remembered():
    shared, outcomes = SharedWork(outlives_callers=True), [1, OSError("once")]

    async def work():
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    failures = await asyncio.gather(*(shared.result("key", work) for _ in range(2)), return_exceptions=True)
    assert list(map(str, failures)) == ["once", "once"]
    assert await shared.result("key", work) == 1
