"""Whatever the validator lets by is safe to rule on and to replay."""

import collections
import contextlib
import os
import random

import pytest

from evaluator_service.plan import cost, outputs, policy, traits, weights
from evaluator_service.plan.trials import trials_for
from evaluator_service.plan.validate import check_launches, validate_candidate, validate_task
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import Call, Operator, Value
from kernel_env.v1.verdict_pb2 import POLICY_ANY, POLICY_LIBRARY, POLICY_STRICT
from kernel_env.v1.workers_pb2 import JudgeJob
from tests.evaluator.mutation import with_changed_bytes, with_changed_fields
from tests.evaluator.support import DOUBLE, candidate, task

MUTANTS = int(os.environ.get("PLAN_MUTANTS", 600))
MEMORY_BYTES = 1 << 20
LAYERS = "self.linear = nn.Linear(4, 4)\nself.register_buffer('scale', torch.ones(4))\n"
TASK = task(
    "return F.softmax(self.linear(x) * self.scale, dim=1) * factor, x.max(1)[1]",
    init=LAYERS,
    inputs="torch.rand(3, 4) + torch.tensor([1.0]), 2.0",
    parameters="x, factor",
)
CANDIDATE = candidate(
    """
    if self.kept is None:
        self.kept = self.linear.weight.t().contiguous()
    wide = F.pad(torch.cat([x, x[:, self.order]]), (0, 1))
    y = torch.empty(3, 4, device=x.device)
    double[(1,)](wide[1:].matmul(torch.ones(5, 4)) @ self.kept, y, 12)
    double.fn[(1,)](y, y, 12, BLOCK=16)
    return y.mul_(self.scale), torch.sort(x)[1][:, 0]
    """,
    top="@triton.autotune([triton.Config({'BLOCK': n}) for n in (16, 32)], [], restore_value=['target'])\n"
    + DOUBLE,
    init=LAYERS + "self.order = torch.tensor([3, 2, 1, 0])\nself.kept = None",
    parameters="x, factor",
)
MUTATIONS = pytest.mark.parametrize("mutate", [with_changed_fields, with_changed_bytes])


@pytest.fixture(scope="module")
def recorded(service):
    plan = service.plan(CANDIDATE, TASK)
    kernels = service.compile(plan)
    # Text that only the compiler reads would take most of the damage.
    for source in plan.kernels:
        source.ClearField("ir")
    return service.task_plan(TASK), plan, kernels


def candidate_jobs(plan, task, kernels):
    validate_candidate(plan, task)
    kernels = [kernels[index % len(kernels)] for index in range(len(plan.kernels))]
    check_launches(plan, kernels)
    for rules in (POLICY_STRICT, POLICY_LIBRARY):
        with contextlib.suppress(Rejected):
            policy.check_torch_work(plan, task, rules, None)
        with contextlib.suppress(Rejected):
            policy.check_kernels(plan, task, rules, kernels)
    policy.check_kernels(plan, task, POLICY_ANY, kernels)
    outputs.check_memory(plan, MEMORY_BYTES)
    outputs.check_outputs(plan, task)
    return [
        JudgeJob(task=task, candidate=plan, kernels=kernels, substitutions=binding.substitutions)
        for binding in weights.bindings(task, plan)
    ]


def task_jobs(task, plan, kernels):
    validate_task(task)
    assert cost.least_work(task).bytes >= 0
    with contextlib.suppress(Rejected):
        candidate_jobs(plan, task, kernels)
    calls = (Call(steps=task.init), task.draw, task.first, task.steady)
    fits = all(traits.peak_bytes(task, call) <= MEMORY_BYTES for call in calls)
    return [JudgeJob(task=task, trials=trials_for(task))] if fits else []


def replayed(forked, original, mutate, jobs_for):
    endings, jobs = collections.Counter(), []
    for seed in range(MUTANTS):
        try:
            jobs += jobs_for(mutate(original, random.Random(seed)))
        except Rejected:
            endings["refused"] += 1
    endings.update(forked("replay", [job.SerializeToString() for job in jobs]))
    print(endings)
    return endings


def test_the_plans_replay_before_they_are_damaged(forked, recorded):
    task, plan, kernels = recorded
    jobs = [candidate_jobs(plan, task, kernels)[0], *task_jobs(task, plan, kernels)]
    assert forked("replay", [job.SerializeToString() for job in jobs]) == ["ran", "ran"]


@pytest.mark.parametrize(
    ("forged", "ending"),
    [
        ({"kwargs": {"device": Value(text="cuda:7")}}, "ran"),
        ({"kwargs": {"dtype": Value(integer=2**63 - 1)}}, "Rejected"),
        ({"name": "mul", "overload": "left_t"}, "Rejected"),
    ],
    ids=["another device", "a number for a dtype", "an overload on lists"],
)
def test_a_forged_operator_is_kept_to_tensors_on_the_runners_device(forked, recorded, forged, ending):
    task, plan, kernels = recorded
    job = candidate_jobs(plan, task, kernels)[0]
    next(step for step in job.candidate.init if step.operator.name == "ones").operator.MergeFrom(
        Operator(**forged)
    )
    assert forked("replay", [job.SerializeToString()]) == [ending]


@MUTATIONS
def test_a_damaged_candidate_is_refused_or_replays_inside_its_buffers(forked, recorded, mutate):
    task, plan, kernels = recorded
    endings = replayed(forked, plan, mutate, lambda mutant: candidate_jobs(mutant, task, kernels))
    assert endings.keys() == {"refused", "ran", "Rejected"}


@MUTATIONS
def test_a_damaged_task_is_refused_or_fails_as_a_task(forked, recorded, mutate):
    task, plan, kernels = recorded
    endings = replayed(forked, task, mutate, lambda mutant: task_jobs(mutant, plan, kernels))
    assert endings.keys() == {"refused", "ran", "TaskFailed"}
