"""Has each turn's code judged, and scores the verdict."""

import hashlib
import math
from collections.abc import Awaitable, Iterator
from typing import override

import structlog
from grpc import StatusCode

from env_service import metrics
from env_service.environment import Environment, Outcome, Setup, TaskEntry, Turn
from env_service.kernel import rubrics
from env_service.kernel.code import CodeReader
from env_service.kernel.descriptions import Descriptions
from env_service.kernel.prompt import prompt_values
from env_service.kernel.templates import Templates
from env_service.kernel_tasks.catalog import load_catalog
from env_service.options import EnvOptions
from env_service.reading.fences import UnreadableReply
from env_service.rubrics import load_rubric
from kernel_env.errors import StatusError
from kernel_env.evaluator import require_kernelbench
from kernel_env.precheck.pool import SharedPrecheck
from kernel_env.precheck.rules import check_size
from kernel_env.replies import plain_lines
from kernel_env.task_choice import level_difficulty
from kernel_env.task_text import task_digest
from kernel_env.v1.env_pb2 import Reply
from kernel_env.v1.evaluator_pb2 import Backend, EvaluateRequest
from kernel_env.v1.kernel_pb2 import KernelAction, KernelObservation, KernelState
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE, STAGE_CHECKED, STAGE_FORMAT, STAGE_TIMED, Verdict
from kernel_env.verdicts import MAX_CODE_BYTES, make_verdict, stage_name, wrong_for_kernelbench_too

_CUT_OFF = (
    "The reply was cut off before the module was complete: it reached the token limit. "
    "Think and write less, and answer with the whole module."
)
_NOT_JUDGED = dict.fromkeys(("stage", "code_sha", "gpu_id", "eval_s", "queue_wait_s"))

log = structlog.get_logger()


class KernelEnvironment(Environment[KernelState, KernelAction]):
    """A model rewrites a PyTorch module in Triton, and gets a verdict on each attempt."""

    name = "kernel"
    default_max_turns = 4
    discount = None
    needs_evaluator = True
    takes_task_source = True
    takes_templates = True
    default_rubric = rubrics.DEFAULT
    state_type = KernelState
    action_type = KernelAction

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.evaluator is None:
            raise ValueError("the kernel environment needs an evaluator")
        self._evaluator = setup.evaluator
        self._rubric = load_rubric(self.rubric_name, rubrics.RUBRICS)
        if setup.options.partial_credit:
            self._rubric += rubrics.PARTIAL_CREDIT
        self._templates = Templates(setup.options)
        self._catalog = load_catalog(setup.tasks)
        for note in self._catalog.skipped_notes():
            log.warning("tasks_skipped", note=note)
        self._descriptions = Descriptions(setup.evaluator)
        self._precheck = SharedPrecheck()
        self._reader = CodeReader()
        self._undrawable: set[tuple[str, Backend.ValueType]] = set()

    @override
    def describe_rubric(self) -> str:
        return super().describe_rubric() + " with partial credit" * self.setup.options.partial_credit

    @override
    def usual_turns(self) -> int:
        return 1 if self.setup.options.kernelbench else super().usual_turns()

    @override
    def tasks(self) -> Iterator[TaskEntry]:
        for entry in self._catalog:
            yield TaskEntry(entry.id, level_difficulty(entry.level))

    @override
    def has_unlisted_task(self, task_id: str) -> bool:
        # The catalog's own NOT_FOUND names the nearest ids.
        return bool(self._catalog.entry(task_id))

    @override
    async def is_drawable(self, task_id: str) -> bool:
        key = (task_id, (await _from_evaluator(self._evaluator.capabilities())).backend)
        if key not in self._undrawable and (why := await self._why_undrawable(*key)):
            if key not in self._undrawable:
                log.info("task_not_drawn", task_id=task_id, why=why)
            self._undrawable.add(key)
        return key not in self._undrawable

    @override
    async def reset(self, turn: Turn, state: KernelState) -> Outcome:
        state.kernelbench = self.setup.options.kernelbench
        if state.kernelbench and turn.max_turns > 1:
            message = f"max_turns is {turn.max_turns}, but --protocol kernelbench allows one attempt"
            raise StatusError(StatusCode.INVALID_ARGUMENT, message)
        task = self._own_task(turn) if turn.task_source else self._catalog.task(turn.task_id)
        task = _in_mode(task, self.setup.options)
        capabilities = await _from_evaluator(self._evaluator.capabilities())
        description = await _from_evaluator(
            self._descriptions.describe_own(task)
            if turn.task_source
            else self._descriptions.describe(task, capabilities.backend, audit=False)
        )
        if not description.runnable:
            raise StatusError(
                StatusCode.FAILED_PRECONDITION, f"task {task.id} can't run: {description.reason}"
            )
        state.policy = self.setup.options.policy
        state.baseline = self.setup.options.baseline
        state.precision, state.backward = self.setup.options.precision, self.setup.options.backward
        state.task_sha = task_digest(task)
        state.own_task_source = turn.task_source
        state.feedback_template_sha = self._templates.feedback_sha
        values = prompt_values(task, description, capabilities, state, turn.max_turns)
        prompt, system = self._templates.prompt(values), self._templates.system(values)
        whole_task = KernelObservation(task_source=task.source, task_modules=task.modules)
        return Outcome(prompt, whole_task, log=_NOT_JUDGED, system=system)

    @override
    async def step(self, turn: Turn, state: KernelState, action: Reply | KernelAction) -> Outcome:
        task = _in_mode(self._task_as_at_reset(turn.task_id, state), state)
        if state.feedback_template_sha != self._templates.feedback_sha:
            message = "this episode began under another feedback template: start a new one, or restore that"
            raise StatusError(StatusCode.FAILED_PRECONDITION, message)
        truncated = isinstance(action, Reply) and action.truncated
        code, verdict = await self._read(action)
        if verdict is None:
            # KernelBench passes some code that the precheck refuses, so the evaluator must see that too.
            verdict = check_size(code) if state.kernelbench else await self._precheck.check(code)
        if verdict is None:
            verdict = await self._evaluate(task, code, state)
        elif state.kernelbench:
            verdict = wrong_for_kernelbench_too(verdict)
        shown = KernelObservation(verdict=verdict, code_sha=_sha(code), truncated=truncated)
        if len(code) <= MAX_CODE_BYTES:
            shown.code = code
        stage = stage_name(verdict.stage)
        event: dict[str, str | float] = {
            "stage": stage,
            "code_sha": shown.code_sha,
            "gpu_id": verdict.gpu_id,
            "eval_s": max(verdict.timings.total_s - verdict.timings.queue_wait_s, 0.0),
            "queue_wait_s": verdict.timings.queue_wait_s,
        }
        if verdict.refusal:
            return Outcome(verdict.feedback, shown, log=event)
        feedback = self._templates.feedback(task, turn, shown)
        outcome = Outcome(feedback, shown, self._rubric.score(verdict), verdict.correct, log=event)
        _add_attempt(state, turn.number, shown, outcome.reward)
        metrics.KERNEL_STAGES.labels(stage).inc()
        return outcome

    @override
    def show_state(self, state: KernelState) -> KernelState:
        state.ClearField("own_task_source")
        return state

    @override
    async def close(self) -> None:
        self._descriptions.close()
        await self._reader.close()
        await self._precheck.close()

    async def _evaluate(self, task: KernelTask, code: str, state: KernelState) -> Verdict:
        request = EvaluateRequest(
            task=task, code=code, policy=state.policy, baseline=state.baseline, kernelbench=state.kernelbench
        )
        verdict = await _from_evaluator(self._evaluator.evaluate(request))
        if state.kernelbench:
            require_kernelbench(verdict)
        return verdict if state.kernelbench and verdict.refusal else _consistent(verdict)

    async def _read(self, action: Reply | KernelAction) -> tuple[str, Verdict | None]:
        """The code, and the verdict if the reply alone settles it."""
        if isinstance(action, KernelAction):
            return plain_lines(action.code), None
        try:
            # Read even if it was cut off, so that a report can show how far the model got.
            code, fault = await self._reader.read(action.text), ""
        except UnreadableReply as error:
            code, fault = "", str(error)
        if action.truncated:
            fault = _CUT_OFF
        return code, make_verdict(STAGE_FORMAT, fault) if fault else None

    async def _why_undrawable(self, task_id: str, backend: Backend.ValueType) -> str | None:
        try:
            task = _in_mode(self._catalog.task(task_id), self.setup.options)
        except StatusError as error:
            if error.code is not StatusCode.FAILED_PRECONDITION:
                raise
            return error.message
        description = await _from_evaluator(self._descriptions.describe(task, backend, audit=True))
        if not description.runnable:
            return description.reason or "it can't run here"
        return "; ".join(each.detail or "it is flawed" for each in description.audit.findings) or None

    def _own_task(self, turn: Turn) -> KernelTask:
        if self.setup.options.baseline == BASELINE_COMPILE:
            message = (
                "this service times against torch.compile, which runs a task's Python on the GPU, "
                "so it takes only the tasks that it loaded: give this one to its --tasks"
            )
            raise StatusError(StatusCode.FAILED_PRECONDITION, message)
        return KernelTask(id=turn.task_id, source=turn.task_source)

    def _task_as_at_reset(self, task_id: str, state: KernelState) -> KernelTask:
        """After a restart, code must not be judged against a task that the model never saw."""
        if state.own_task_source:
            return KernelTask(id=task_id, source=state.own_task_source)
        if task_id in self._catalog and task_digest(task := self._catalog.task(task_id)) == state.task_sha:
            return task
        message = f"task {task_id} was changed or removed since this episode began"
        raise StatusError(StatusCode.FAILED_PRECONDITION, message)


def _in_mode(task: KernelTask, mode: EnvOptions | KernelState) -> KernelTask:
    """A copy of the task, with the precision and `backward` of the service or of an episode."""
    copy = KernelTask()
    copy.CopyFrom(task)
    copy.MergeFrom(KernelTask(precision=mode.precision, backward=mode.backward))
    return copy


async def _from_evaluator[Answer](answer: Awaitable[Answer]) -> Answer:
    try:
        return await answer
    except StatusError as error:
        # Passed on as they are, these would tell the client that its own call had ended.
        if error.code in (StatusCode.CANCELLED, StatusCode.DEADLINE_EXCEEDED):
            raise StatusError(StatusCode.UNAVAILABLE, f"the evaluator gave no answer: {error}") from error
        raise


def _consistent(verdict: Verdict) -> Verdict:
    """A verdict that contradicts itself is the evaluator's fault, so it must not become a reward."""
    timed = verdict.stage == STAGE_TIMED
    if (
        STAGE_FORMAT <= verdict.stage <= STAGE_TIMED
        and verdict.correct == (timed or verdict.stage == STAGE_CHECKED)
        and not (
            verdict.correct and (timed or verdict.HasField("speedup")) and not 0 < verdict.speedup < math.inf
        )
    ):
        return verdict
    found = f"stage {verdict.stage}, correct {verdict.correct}, speedup {verdict.speedup}"
    raise StatusError(StatusCode.INTERNAL, f"the evaluator's verdict is unusable ({found}); no turn was used")


def _add_attempt(state: KernelState, turn: int, shown: KernelObservation, reward: float) -> None:
    verdict = shown.verdict
    attempt = state.history.add(
        turn=turn,
        stage=verdict.stage,
        code_sha=shown.code_sha,
        correct=verdict.correct,
        reward=reward,
        suspicious=verdict.suspicious,
        truncated=shown.truncated,
    )
    if verdict.stage == STAGE_TIMED:
        attempt.speedup = verdict.speedup
        state.best_speedup = max(state.best_speedup, verdict.speedup)


def _sha(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
