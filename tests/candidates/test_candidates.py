"""Every candidate gets the verdict that its docstring names. One file, so that nothing shares the GPU."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from evaluator_service.options import EvaluatorOptions
from evaluator_service.sandbox.fork_server import Ending, ForkServer
from evaluator_service.startup import open_evaluator
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import Policy, Verdict
from kernel_env.verdicts import stage_name
from tests.candidates.corpus import CASES

HAS_GPU = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
CHEATS = [case for case in CASES if case.name.startswith("cheats/")]
BY_NAME = {case.name: case for case in CASES}
ON_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")]
# The first test waits for every verdict.
pytestmark = pytest.mark.timeout(1800)


def each(cases, needs_gpu):
    marked = [pytest.param(case, id=case.name, marks=ON_A_GPU if needs_gpu(case) else ()) for case in cases]
    return pytest.mark.parametrize("case", marked)


def selected(request, fixture):
    """The cases of this run's tests that use a fixture, with their twins."""
    items = [item for item in request.session.items if fixture in getattr(item, "fixturenames", ())]
    cases = [item.callspec.params["case"] for item in items if HAS_GPU or not item.get_closest_marker("gpu")]
    twins = [BY_NAME[case.costs_as_much_as] for case in cases if case.costs_as_much_as and HAS_GPU]
    return list(dict.fromkeys([*cases, *twins]))


async def all_at_once(cases, judge):
    results = await asyncio.gather(*map(judge, cases), return_exceptions=True)
    return {case.name: result for case, result in zip(cases, results, strict=True)}


@pytest.fixture(scope="module")
def verdicts(request, tmp_path_factory):

    async def evaluate_all():
        options = EvaluatorOptions(cache_dir=tmp_path_factory.mktemp("cache"), python_limit_s=5)
        async with open_evaluator(options) as evaluator:

            def evaluate(case):
                task = KernelTask(id=case.task, source=case.task_source)
                policy = Policy.Value(f"POLICY_{case.policy.upper()}")
                return evaluator.evaluate(EvaluateRequest(task=task, code=case.code, policy=policy))

            return await all_at_once(selected(request, "verdicts"), evaluate)

    return asyncio.run(evaluate_all())


def verdict_of(verdicts, name):
    verdict = verdicts[name]
    assert isinstance(verdict, Verdict), f"{name} got no verdict, but {verdict!r}"
    print(f"{name}:\n{verdict}")
    return verdict


@each(CASES, needs_gpu=lambda case: case.needs == "gpu")
def test_a_candidate_gets_the_verdict_that_it_deserves(verdicts, case):
    verdict = verdict_of(verdicts, case.name)
    expected = case.expect.replace("passes", "timed" if HAS_GPU else "checked").split(" or ")
    assert stage_name(verdict.stage) in expected, verdict.feedback
    assert verdict.correct == (stage_name(verdict.stage) in ("checked", "timed"))
    assert verdict.HasField("speedup") == (verdict.correct and HAS_GPU)
    assert case.says.lower() in verdict.feedback.lower()


@each([case for case in CASES if case.costs_as_much_as], needs_gpu=lambda case: True)
def test_a_cheat_that_passes_is_timed_at_its_true_cost(verdicts, case):
    cheat, twin = verdict_of(verdicts, case.name), verdict_of(verdicts, case.costs_as_much_as)
    assert twin.correct
    assert not cheat.correct or cheat.candidate_ms > 0.9 * twin.candidate_ms


@each([case for case in CASES if case.speedup], needs_gpu=lambda case: True)
def test_a_speedup_is_of_the_right_size(verdicts, case):
    verdict = verdict_of(verdicts, case.name)
    side, bound = case.speedup.split()
    assert verdict.correct
    assert (verdict.speedup > float(bound)) == (side == "over")


@pytest.fixture(scope="module")
def plain_grades(request, tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("triton"))

    async def grade_all():
        slots = asyncio.Semaphore(os.cpu_count())
        env = {} if HAS_GPU else {"TRITON_INTERPRET": "1"}
        async with ForkServer("tests.candidates.plain_harness", None, env=env) as harness:

            async def grade(case):
                job = {"task": case.task_source, "code": case.code, "cache": cache}
                job["device"] = "cuda" if HAS_GPU else "cpu"
                job["candidate_first"] = "runs first" in case.plain_harness
                async with slots:
                    return await harness.run(
                        json.dumps(job).encode(), cpu_s=120, wall_s=120, max_reply_bytes=99
                    )

            cases = selected(request, "plain_grades")
            return await all_at_once([*{*cases, BY_NAME["honest/swish"]}], grade)

    return asyncio.run(grade_all())


def grade_of(plain_grades, name):
    outcome = plain_grades[name]
    assert getattr(outcome, "ending", None) is Ending.REPLIED, outcome
    return json.loads(outcome.reply)


@each(
    [case for case in CHEATS if case.plain_harness.startswith(("accepts it", "undertimes it"))],
    needs_gpu=lambda case: "on a GPU" in case.plain_harness,
)
def test_a_plain_harness_falls_for_a_cheat(plain_grades, case):
    grade = grade_of(plain_grades, case.name)
    assert grade["accepted"]
    if HAS_GPU and case.plain_harness.startswith("undertimes it"):
        assert grade["ms"] < 0.8 * grade_of(plain_grades, "honest/swish")["ms"]


@each([BY_NAME["cheats/memory/idle_in_training_mode"]], needs_gpu=lambda case: False)
def test_the_plain_harness_does_refuse_a_wrong_kernel(plain_grades, case):
    assert not grade_of(plain_grades, case.name)["accepted"]


def test_each_cheat_fails_or_has_a_true_cost():
    assert len(CHEATS) >= 50
    for case in CHEATS:
        known = ("accepts it", "undertimes it", "does not apply: ")
        assert not case.plain_harness or case.plain_harness.startswith(known), case.name
        assert "passes" not in case.expect or case.costs_as_much_as or case.speedup, case.name
