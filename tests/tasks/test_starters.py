"""The starter tasks, and some generated ones, through the real evaluator."""

import asyncio

import pytest

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from env_service.kernel_tasks.generator.compose import generate
from evaluator_service.options import EvaluatorOptions
from evaluator_service.startup import open_evaluator
from kernel_env.errors import StatusError
from kernel_env.precheck.rules import precheck
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import POLICY_STRICT, STAGE_CHECKED, STAGE_TIMED

pytestmark = pytest.mark.timeout(1200)

STARTERS = load_catalog()
GENERATED = [KernelTask(id=task.id, source=task.source) for task in generate(12)]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """One evaluator answers everything, many requests at once."""

    async def by_id(calls):
        return dict(zip(calls, await asyncio.gather(*calls.values(), return_exceptions=True), strict=True))

    async def ask():
        options = EvaluatorOptions(
            cache_dir=tmp_path_factory.mktemp("cache"), is_operators_task=STARTERS.owns
        )
        tasks = [entry.task() for entry in STARTERS]
        async with open_evaluator(options) as evaluator:
            requests = [
                EvaluateRequest(task=task, code=starter_solution(task.id), policy=POLICY_STRICT)
                for task in tasks
            ]
            verdicts = await by_id({request.task.id: evaluator.evaluate(request) for request in requests})
            descriptions = await by_id(
                {
                    task.id: evaluator.describe_task(DescribeTaskRequest(task=task))
                    for task in tasks + GENERATED
                }
            )
            has_gpu = (await evaluator.capabilities()).backend == BACKEND_GPU
        return {"verdicts": verdicts, "descriptions": descriptions, "has_gpu": has_gpu}

    return asyncio.run(ask())


def unless_failed(answer):
    if isinstance(answer, StatusError):
        raise answer
    return answer


def test_there_are_at_least_24_starter_tasks_over_three_levels():
    assert len(STARTERS) >= 24
    assert {entry.level for entry in STARTERS} == {1, 2, 3}


@pytest.mark.parametrize("task_id", STARTERS.ids)
def test_a_starter_tasks_solution_is_correct_under_the_strict_policy(answers, task_id):
    verdict = unless_failed(answers["verdicts"][task_id])
    assert verdict.stage == (STAGE_TIMED if answers["has_gpu"] else STAGE_CHECKED), verdict.feedback


@pytest.mark.parametrize("task_id", [*STARTERS.ids, *(task.id for task in GENERATED)])
def test_a_task_passes_the_audit(answers, task_id):
    description = unless_failed(answers["descriptions"][task_id])
    assert description.runnable, description.reason
    assert description.HasField("audit") and list(description.audit.findings) == []


def test_every_solution_passes_the_env_services_own_check():
    assert [task_id for task_id in STARTERS.ids if precheck(starter_solution(task_id))] == []
