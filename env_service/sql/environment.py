"""The SQL environment: its episodes, and what each step earns."""

import hashlib
from collections.abc import Iterator, MutableSequence
from pathlib import Path
from typing import override

import structlog
from grpc import StatusCode

from env_service.environment import Environment, Outcome, Setup, TaskEntry, Turn
from env_service.rubrics import load_rubric
from env_service.sql import rewards
from env_service.sql.actions import read_action
from env_service.sql.answers import Gold, is_right
from env_service.sql.databases import Databases, Shown
from env_service.sql.gold import BrokenQuestion, find_gold
from env_service.sql.questions import Question, holds_questions, load_questions
from env_service.sql.rewards import SqlResult
from env_service.sql.runner import MAX_QUERY_CHARS, QueryRunner
from env_service.sql.syntax import sql_tokens
from kernel_env.errors import StatusError
from kernel_env.v1.env_pb2 import Observation, Reply
from kernel_env.v1.sql_pb2 import SqlAction, SqlObservation, SqlState

_PROMPT = (Path(__file__).parent / "prompt.txt").read_text(encoding="utf-8").strip()
_HISTORY_CHARS = 200
_NO_ACTION = "The reply has no complete action. Start a line with DESCRIBE:, SAMPLE:, QUERY: or ANSWER:"
_CUT_OFF = "The reply was cut off by the token limit, so no action was played. Think and write less."

log = structlog.get_logger()


class SqlEnvironment(Environment[SqlState, SqlAction]):
    """A model explores a SQLite database, to answer a question about it."""

    name = "sql"
    default_max_turns = 15
    default_rubric = "exploration"
    state_type = SqlState
    action_type = SqlAction

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._rubric = load_rubric(self.rubric_name, rewards.RUBRICS)
        self._questions = load_questions(setup.tasks)
        self._runner = QueryRunner()
        self._databases = Databases(self._runner)
        # What a right answer holds, or why the question is broken.
        self._gold: dict[str, Gold | str] = {}
        # Why each database that failed to open did so.
        self._unreadable: dict[Path, str] = {}

    @classmethod
    @override
    def claims(cls, path: Path) -> bool:
        return holds_questions(path)

    @override
    def tasks(self) -> Iterator[TaskEntry]:
        return (TaskEntry(question.id, question.difficulty) for question in self._questions.values())

    @override
    async def is_drawable(self, task_id: str) -> bool:
        return not isinstance(await self._find_gold(self._questions[task_id]), str)

    @override
    async def reset(self, turn: Turn, state: SqlState) -> Outcome:
        question, gold = await self._task(turn)
        state.question, state.gold_digest = question.question_text, gold.digest
        tables = ", ".join(await self._databases.tables(question.database))
        prompt = _PROMPT.format(question=question.question_text, tables=tables, budget=turn.max_turns)
        return Outcome(prompt, await self._observe(question, turn, state, Shown()))

    @override
    async def step(self, turn: Turn, state: SqlState, action: Reply | SqlAction) -> Outcome:
        question, gold = await self._task(turn)
        _check_unchanged(state, question, gold)
        typed = read_action(action) if isinstance(action, Reply) else action
        verb = typed.WhichOneof("kind")
        argument: str = getattr(typed, verb) if verb else ""
        state.action_history.append(f"{verb.upper()}: {argument[:_HISTORY_CHARS]}" if verb else "(no action)")
        if verb == "answer":
            result = SqlResult(correct=is_right(argument, gold))
            shown = Shown("Correct." if result.correct else "Wrong.")
            text = shown.result
        else:
            cut_off = isinstance(action, Reply) and action.truncated
            shown = Shown(error=_CUT_OFF) if cut_off else await self._explore(question, verb, argument)
            gain = max(rewards.progress(shown.rows, gold.rows) - state.best_progress, 0.0)
            state.best_progress += gain
            result = SqlResult(progress_gain=gain, operational=_operational(state, verb, argument, shown))
            text = f"{shown.result or f'Error: {shown.error}'}\nSteps left: {turn.max_turns - turn.number}"
        return Outcome(
            text=text,
            detail=await self._observe(question, turn, state, shown),
            scores=self._rubric.score(result),
            correct=result.correct,
            done=verb == "answer",
        )

    @override
    def show_state(self, state: SqlState) -> SqlState:
        # Trying answers against the digest would find a small one at once.
        state.ClearField("gold_digest")
        return state

    @override
    def shrink(self, observation: Observation) -> None:
        # Stored with every turn, the history would grow with the square of the turns.
        observation.sql.ClearField("action_history")

    @override
    def restore(self, observation: Observation, state: SqlState) -> None:
        observation.sql.action_history[:] = state.action_history[: observation.turn]

    @override
    async def close(self) -> None:
        await self._runner.close()

    async def _explore(self, question: Question, verb: str | None, argument: str) -> Shown:
        if verb is None:
            return Shown(error=_NO_ACTION)
        if verb == "query":
            return await self._databases.query(question.database, argument)
        return await self._databases.look(question.database, verb, argument)

    async def _task(self, turn: Turn) -> tuple[Question, Gold]:
        question = self._questions.get(turn.task_id)
        gold = await self._find_gold(question) if question else "the service no longer has it"
        if question is None or isinstance(gold, str):
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"task {turn.task_id} is broken: {gold}")
        return question, gold

    async def _find_gold(self, question: Question) -> Gold | str:
        if question.id not in self._gold:
            self._gold[question.id] = gold = self._unreadable.get(question.database) or await self._run_gold(
                question
            )
            if isinstance(gold, str):
                log.info("task_not_drawn", task_id=question.id, why=gold)
        return self._gold[question.id]

    async def _run_gold(self, question: Question) -> Gold | str:
        try:
            return await find_gold(question, self._runner)
        except BrokenQuestion as error:
            return str(error)
        except StatusError as error:
            # Any other fault may pass, and must not change which task a seed picks.
            if error.code is not StatusCode.FAILED_PRECONDITION:
                raise
            log.warning(
                "tasks_skipped", note=f"skipped the questions about {question.database}: {error.message}"
            )
            return self._unreadable.setdefault(question.database, error.message)

    async def _observe(self, question: Question, turn: Turn, state: SqlState, shown: Shown) -> SqlObservation:
        return SqlObservation(
            question=question.question_text,
            schema_info="\n".join(await self._databases.tables(question.database)),
            result=shown.result,
            error=shown.error,
            step_count=turn.number,
            budget_remaining=turn.max_turns - turn.number,
            action_history=state.action_history,
        )


def _check_unchanged(state: SqlState, question: Question, gold: Gold) -> None:
    """After a restart, an answer must not be judged against a question that the model never saw."""
    # An episode from a store of format 1 has no digest until its next step.
    if state.question != question.question_text or state.gold_digest not in (0, gold.digest):
        message = (
            f"task {question.id} was changed since this episode began: its question or its answer differs"
        )
        raise StatusError(StatusCode.FAILED_PRECONDITION, message)
    state.gold_digest = gold.digest


def _operational(state: SqlState, verb: str | None, argument: str, shown: Shown) -> float:
    # An action that differs only in spacing, letter case, comments or semicolons is a repeat.
    tokens = [
        each[0] if each[0][0] == "'" else each[0].lower() for each in sql_tokens(argument[:MAX_QUERY_CHARS])
    ]
    if verb and not _remember(
        state.seen_actions, " ".join([verb, *(each for each in tokens if each != ";")])
    ):
        return rewards.STEP + rewards.REPEAT
    if shown.error:
        return rewards.STEP
    # Only the values count as information, or renaming a column would earn the bonus again.
    is_new = bool(shown.values) and _remember(state.seen_results, shown.values)
    earned = rewards.SUCCESS + rewards.NEW_INFORMATION * is_new
    bonus = min(earned, max(rewards.MAX_EXPLORATION_BONUS - state.exploration_bonus, 0.0))
    state.exploration_bonus += bonus
    return rewards.STEP + bonus


def _remember(digests: MutableSequence[int], text: str) -> bool:
    """Whether the text was new."""
    digest = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
    if is_new := digest not in digests:
        digests.append(digest)
    return is_new
