"""An evaluator that runs nothing: it answers from a script, else `timed` at 1x."""

import asyncio
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from grpc import StatusCode

from kernel_env.errors import SetupError, StatusError
from kernel_env.v1.evaluator_pb2 import (
    BACKEND_MOCK,
    DescribeTaskRequest,
    EvaluateRequest,
    GetCapabilitiesResponse,
)
from kernel_env.v1.task_pb2 import TaskAudit, TaskDescription
from kernel_env.v1.verdict_pb2 import STAGE_COMPILED, STAGE_TIMED, Stage, Verdict
from kernel_env.verdicts import SUSPICIOUS_SPEEDUP, make_verdict, stage_name

GPU_ID = "mock"
DEFAULT_CONCURRENCY = 1024
_REFERENCE_MS = 1.0
_STAGES = {stage_name(stage): stage for stage in Stage.values() if stage}
_STATUSES = [code.name for code in StatusCode if code is not StatusCode.OK]


@dataclass(frozen=True)
class Rule:
    """The answer to code that contains a string. The first rule that matches applies."""

    contains: str = ""
    stage: str = "timed"
    speedup: float = 1.0
    feedback: str = ""
    delay_s: float = 0.0
    # The name of a gRPC status code to fail with, in place of a verdict.
    status: str | None = None
    # How often the rule applies before it is passed over. None is always.
    times: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.contains, str) or not isinstance(self.feedback, str):
            raise ValueError("contains and feedback must be strings")
        if str(self.stage).lower() not in _STAGES:
            raise ValueError(f"stage {self.stage!r} is not one of {', '.join(_STAGES)}")
        if self.status is not None and str(self.status).upper() not in _STATUSES:
            raise ValueError(f"status {self.status!r} is not one of {', '.join(_STATUSES)}")
        if not all(
            isinstance(number, int | float) for number in (self.speedup, self.delay_s, self.times or 0)
        ):
            raise ValueError("speedup, delay_s and times must be numbers, without quotes")
        if not (0 < self.speedup < math.inf and 0 <= self.delay_s < math.inf and (self.times or 0) >= 0):
            raise ValueError("speedup must be above 0, and delay_s and times at least 0")


def _rule(given: object) -> Rule:
    known = [field.name for field in fields(Rule)]
    if not isinstance(given, dict) or not given.keys() <= set(known):
        raise ValueError(f"a line must be an object whose keys are among {', '.join(known)}")
    return Rule(**given)


def read_script(path: Path) -> list[Rule]:
    """Reads JSON Lines, each with some of `Rule`'s fields."""
    rules = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                rules.append(_rule(json.loads(line)))
            except (TypeError, ValueError, RecursionError) as error:
                raise SetupError(f"{path}, line {number}: {error}") from error
    return rules


class MockEvaluator:
    def __init__(self, script: Sequence[Rule] = (), concurrency: int = DEFAULT_CONCURRENCY) -> None:
        self._script = (*script, Rule())
        self._uses: Counter[int] = Counter()
        self._concurrency = concurrency

    async def evaluate(self, request: EvaluateRequest) -> Verdict:
        rule = self._take_rule(request.code)
        if rule.delay_s:
            await asyncio.sleep(rule.delay_s)
        if rule.status:
            raise StatusError(
                StatusCode[rule.status.upper()], rule.feedback or "the mock evaluator's script says so"
            )
        stage = _STAGES[rule.stage.lower()]
        if request.compile_only:
            stage = min(stage, STAGE_COMPILED)
        verdict = make_verdict(stage, rule.feedback or "Answered by the mock evaluator; nothing was run.")
        verdict.gpu_id = GPU_ID
        if stage == STAGE_TIMED:
            verdict.speedup = rule.speedup
            verdict.reference_ms = _REFERENCE_MS
            verdict.candidate_ms = _REFERENCE_MS / rule.speedup
            verdict.triton_share = 1.0
            verdict.suspicious = rule.speedup > SUSPICIOUS_SPEEDUP
        verdict.timings.run_s = verdict.timings.total_s = rule.delay_s
        return verdict

    async def describe_task(self, request: DescribeTaskRequest) -> TaskDescription:
        return TaskDescription(runnable=True, audit=None if request.skip_audit else TaskAudit())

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
