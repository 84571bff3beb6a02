"""The starter tasks, and some generated ones, through the real evaluator."""

import asyncio

import pytest
import torch

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from env_service.kernel_tasks.generator.compose import generate
from env_service.kernel_tasks.generator.solver.module import solve
from evaluator_service.options import EvaluatorOptions
from evaluator_service.startup import open_evaluator
from kernel_env.errors import StatusError
from kernel_env.precheck.rules import precheck
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import POLICY_STRICT, STAGE_CHECKED, STAGE_TIMED

pytestmark = pytest.mark.timeout(1200)

STARTERS = load_catalog()
WITH_GRADIENTS = [
    f"starter/{name}"
    for name in ("gated_rms_norm", "smoothed_cross_entropy", "linear_gelu", "windowed_attention")
]
DRAWN = list(generate(12))
GENERATED = [KernelTask(id=task.id, source=task.source) for task in DRAWN]
# Its convolution stays in torch, as the default policy allows.
SOLVED = next(index for index, task in enumerate(DRAWN) if task.id.startswith("level2") and "Conv" in task.id)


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
            requests.append(EvaluateRequest(task=GENERATED[SOLVED], code=solve(DRAWN[SOLVED])))
            verdicts = await by_id({request.task.id: evaluator.evaluate(request) for request in requests})
            backward = {
                request.task.id: evaluator.evaluate(with_backward(request))
                for request in requests
                if request.task.id in WITH_GRADIENTS
            }
            gradients = await by_id(backward)
            descriptions = await by_id(
                {
                    task.id: evaluator.describe_task(DescribeTaskRequest(task=task))
                    for task in tasks + GENERATED
                }
            )
            has_gpu = (await evaluator.capabilities()).backend == BACKEND_GPU
        return {
            "verdicts": verdicts,
            "gradients": gradients,
            "descriptions": descriptions,
            "has_gpu": has_gpu,
        }

    return asyncio.run(ask())


def with_backward(request):
    changed = EvaluateRequest(task=KernelTask(backward=True))
    changed.MergeFrom(request)
    return changed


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
    assert len(verdict.workloads) == (3 if answers["has_gpu"] else 2)


@pytest.mark.parametrize("task_id", WITH_GRADIENTS)
def test_a_solution_with_a_backward_pass_gives_the_right_gradients(answers, task_id):
    verdict = unless_failed(answers["gradients"][task_id])
    assert verdict.correct, verdict.feedback


def test_a_generated_tasks_solution_is_correct(answers):
    verdict = unless_failed(answers["verdicts"][GENERATED[SOLVED].id])
    assert verdict.correct, verdict.feedback


@pytest.mark.parametrize("task_id", STARTERS.ids)
def test_a_starter_task_has_an_odd_and_a_hidden_workload_of_about_its_own_size(task_id):
    task, sizes = {}, []
    exec(STARTERS.task(task_id).source, task)
    (own, odd), (hidden,) = task["WORKLOADS"], task["HIDDEN_WORKLOADS"]
    assert own == {} and all(size % 2 for size in odd.values())
    # A misspelt name would change nothing.
    assert {*odd} == {*hidden["INTERPRETER_SIZES"]} == {*task["INTERPRETER_SIZES"]} <= {*task} & {*hidden}
    for workload in own, odd, hidden:
        task.update(workload)
        with torch.device("meta"):
            sizes.append(sum(tensor.numel() for tensor in task["get_inputs"]()))
    assert len(set(sizes)) == 3 and max(sizes) < 1.7 * sizes[0] < 3 * min(sizes)


@pytest.mark.parametrize("task_id", [*STARTERS.ids, *(task.id for task in GENERATED)])
def test_a_task_passes_the_audit(answers, task_id):
    description = unless_failed(answers["descriptions"][task_id])
    assert description.runnable, description.reason
    assert description.HasField("audit") and list(description.audit.findings) == []


def test_every_solution_passes_the_env_services_own_check():
    assert [task_id for task_id in STARTERS.ids if precheck(starter_solution(task_id))] == []
