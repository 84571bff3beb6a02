"""An evaluator that runs nothing: it answers from a script, else `timed` at 1x."""

import ast
import asyncio
import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated

from grpc import StatusCode
from pydantic import (
    AfterValidator,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
)
from pydantic.dataclasses import dataclass

from kernel_env.errors import SetupError, StatusError
from kernel_env.task_text import HIDDEN_WORKLOADS, parse
from kernel_env.v1.evaluator_pb2 import (
    BACKEND_MOCK,
    DescribeTaskRequest,
    EvaluateRequest,
    GetCapabilitiesResponse,
)
from kernel_env.v1.task_pb2 import TaskAudit, TaskDescription, WorkloadDescription
from kernel_env.v1.verdict_pb2 import (
    STAGE_COMPILED,
    STAGE_CORRECTNESS,
    STAGE_TIMED,
    KernelBenchResult,
    Stage,
    Verdict,
)
from kernel_env.verdicts import SUSPICIOUS_SPEEDUP, make_verdict, stage_name

GPU_ID = "mock"
DEFAULT_CONCURRENCY = 1024
_REFERENCE_MS = 1.0
_FLOOR_MS = _REFERENCE_MS / SUSPICIOUS_SPEEDUP
_STAGES = {stage_name(stage): stage for stage in Stage.values() if stage}
_STATUSES = tuple(code.name for code in StatusCode if code is not StatusCode.OK)


def _one_of(names: Collection[str]) -> AfterValidator:
    """Takes a name in any letter case, and gives it as `names` spells it."""
    spellings = {name.lower(): name for name in names}

    def spelled(name: str) -> str:
        if name.lower() not in spellings:
            raise ValueError(f"{name!r} is not one of {', '.join(names)}")
        return spellings[name.lower()]

    return AfterValidator(spelled)


@dataclass(frozen=True, config=ConfigDict(strict=True, extra="forbid", allow_inf_nan=False))
class Rule:
    """The answer to code that contains a string. The first rule that matches applies."""

    contains: str = ""
    stage: Annotated[str, _one_of(_STAGES)] = "timed"
    speedup: PositiveFloat = 1.0
    feedback: str = ""
    delay_s: NonNegativeFloat = 0.0
    # The name of a gRPC status code to fail with, in place of a verdict.
    status: Annotated[str, _one_of(_STATUSES)] | None = None
    # How often the rule applies before it is passed over. None is always.
    times: NonNegativeInt | None = None


def read_script(path: Path) -> list[Rule]:
    """Reads JSON Lines, each with some of `Rule`'s fields."""
    rules, reader = [], TypeAdapter(Rule)
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                rules.append(reader.validate_json(line))
            except ValidationError as error:
                raise SetupError(f"{path}, line {number}: {_first_problem(error)}") from error
    return rules


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "unexpected_keyword_argument":
        message = f"unknown key; use {', '.join(field.name for field in fields(Rule))}"
    return ": ".join([*map(str, problem["loc"]), message])


class MockEvaluator:
    """An `Evaluator` that answers by the rules of its script, and finds every task runnable and fit."""

    def __init__(self, script: Sequence[Rule] = (), concurrency: int = DEFAULT_CONCURRENCY) -> None:
        self._script = (*script, Rule())
        self._uses: Counter[int] = Counter()
        self._concurrency = concurrency

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        rule = self._take_rule(request.code)
        if rule.delay_s:
            await asyncio.sleep(rule.delay_s)
        if rule.status:
            raise StatusError(StatusCode[rule.status], rule.feedback or "the mock evaluator's script says so")
        stage = _STAGES[rule.stage]
        if request.compile_only:
            stage = min(stage, STAGE_COMPILED)
        verdict = make_verdict(stage, rule.feedback or "Answered by the mock evaluator; nothing was run.")
        verdict.gpu_id = GPU_ID
        if stage == STAGE_TIMED:
            verdict.speedup = rule.speedup
            verdict.reference_ms = _REFERENCE_MS
            verdict.candidate_ms = _REFERENCE_MS / rule.speedup
            verdict.triton_share = 1.0
            verdict.floor_ms, verdict.floor_share = _FLOOR_MS, min(1.0, _FLOOR_MS / verdict.candidate_ms)
            verdict.suspicious = rule.speedup > SUSPICIOUS_SPEEDUP
        if verdict.correct or stage == STAGE_CORRECTNESS:
            _add_workloads(verdict, _workloads(request.task.source))
        if request.kernelbench:
            verdict.kernelbench.CopyFrom(_agreeing_with(verdict))
        verdict.timings.run_s = verdict.timings.total_s = rule.delay_s
        return verdict

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        audit = None if request.skip_audit else TaskAudit()
        return TaskDescription(runnable=True, audit=audit, workloads=_workloads(request.task.source))

    async def capabilities(self) -> GetCapabilitiesResponse:
        return GetCapabilitiesResponse(backend=BACKEND_MOCK, concurrency=self._concurrency)

    def _take_rule(self, code: str) -> Rule:
        index, rule = next(
            (index, rule)
            for index, rule in enumerate(self._script)
            if rule.contains in code and (rule.times is None or self._uses[index] < rule.times)
        )
        self._uses[index] += 1
        return rule


@functools.lru_cache(maxsize=256)
def _workloads(source: str) -> tuple[WorkloadDescription, ...]:
    """Those that the source spells out as lists of dicts. The mock runs nothing, so it knows no shapes."""
    module = parse(source) if "WORKLOADS" in source else None
    lists: dict[str, list[ast.expr]] = {}
    for statement in module.body if module else ():
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.List(elts=items)):
                lists[name] = items
    shown = [WorkloadDescription(name=_name(item)) for item in lists.get("WORKLOADS", ())]
    hidden = [WorkloadDescription(hidden=True) for _ in lists.get(HIDDEN_WORKLOADS, ())]
    return (*(shown or [WorkloadDescription()]), *hidden)


def _name(workload: ast.expr) -> str:
    if not isinstance(workload, ast.Dict):
        return ast.unparse(workload)
    return ", ".join(
        f"{key.value!s}={ast.unparse(value)}"
        for key, value in zip(workload.keys, workload.values, strict=True)
        if isinstance(key, ast.Constant) and key.value != "INTERPRETER_SIZES"
    )


def _agreeing_with(verdict: Verdict) -> KernelBenchResult:
    if verdict.stage != STAGE_TIMED:
        return KernelBenchResult(correct=verdict.correct)
    return KernelBenchResult(
        correct=True, speedup=verdict.speedup, candidate_ms=verdict.candidate_ms, reference_ms=_REFERENCE_MS
    )


def _add_workloads(verdict: Verdict, workloads: Sequence[WorkloadDescription]) -> None:
    """Gives each workload the whole verdict's result. A wrong kernel fails on the first."""
    if len(workloads) < 2:
        return
    for workload in workloads if verdict.correct else workloads[:1]:
        result = verdict.workloads.add(name=workload.name, hidden=workload.hidden, stage=verdict.stage)
        if verdict.stage == STAGE_TIMED:
            result.speedup, result.candidate_ms = verdict.speedup, verdict.candidate_ms
            result.reference_ms = verdict.reference_ms
