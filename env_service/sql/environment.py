"""The SQL environment: its episodes, and what each step earns."""

import hashlib
import re
from collections.abc import Iterator, MutableSequence
from pathlib import Path

import structlog
from grpc import StatusCode

from env_service.environment import Environment, Outcome, Setup, TaskEntry, Turn
from env_service.rubrics import load_rubric
from env_service.sql import rewards
from env_service.sql.actions import read_action
from env_service.sql.answers import is_right
from env_service.sql.databases import Databases, Shown
from env_service.sql.gold import BrokenQuestion, gold_rows
from env_service.sql.questions import Question, holds_questions, load_questions
from env_service.sql.rewards import SqlResult
from env_service.sql.runner import MAX_QUERY_CHARS, QueryRunner, Rows
from kernel_env.errors import StatusError
from kernel_env.v1.env_pb2 import Reply
from kernel_env.v1.sql_pb2 import SqlAction, SqlObservation, SqlState

_PROMPT = (Path(__file__).parent / "prompt.txt").read_text(encoding="utf-8").strip()
_HISTORY_CHARS = 200
_NO_ACTION = "The reply has no complete action. Start a line with DESCRIBE:, SAMPLE:, QUERY: or ANSWER:"
_SQL_TOKEN = re.compile(r"('[^']*')|--[^\n]*|/\*.*?(?:\*/|\Z)|(\w+|[^\s;])", re.DOTALL)

log = structlog.get_logger()


class SqlEnvironment(Environment[SqlState, SqlAction]):
    name = "sql"
    default_max_turns = 15
    state_type = SqlState
    action_type = SqlAction

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._rubric = load_rubric(setup.rubric or "exploration", rewards.RUBRICS)
        self._questions = load_questions(setup.tasks)
        self._runner = QueryRunner()
        self._databases = Databases(self._runner)
        # The gold rows, or why the question is broken.
        self._gold: dict[str, Rows | str] = {}

    @classmethod
    def claims(cls, path: Path) -> bool:
        return holds_questions(path)

    def tasks(self) -> Iterator[TaskEntry]:
        return (TaskEntry(question.id, question.difficulty) for question in self._questions.values())

    async def is_drawable(self, task_id: str) -> bool:
        return not isinstance(await self._find_gold(self._questions[task_id]), str)

    async def reset(self, turn: Turn, state: SqlState) -> Outcome:
        question, _ = await self._task(turn)
        tables = ", ".join(await self._databases.tables(question.database))
        prompt = _PROMPT.format(question=question.question_text, tables=tables, budget=turn.max_turns)
        return Outcome(prompt, await self._observe(question, turn, state, Shown()))

    async def step(self, turn: Turn, state: SqlState, action: Reply | SqlAction) -> Outcome:
        question, gold = await self._task(turn)
        typed = read_action(action) if isinstance(action, Reply) else action
        verb = typed.WhichOneof("kind")
        argument: str = getattr(typed, verb) if verb else ""
        state.action_history.append(f"{verb.upper()}: {argument[:_HISTORY_CHARS]}" if verb else "(no action)")
        if verb == "answer":
            result = SqlResult(correct=is_right(argument, gold))
            shown = Shown("Correct." if result.correct else "Wrong.")
            text = shown.result
        else:
            shown = await self._explore(question, verb, argument)
            gain = max(rewards.progress(shown.rows, gold) - state.best_progress, 0.0)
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

    def show_state(self, state: SqlState) -> SqlState:
        return state

    async def close(self) -> None:
        await self._runner.close()

    async def _explore(self, question: Question, verb: str | None, argument: str) -> Shown:
        if verb is None:
            return Shown(error=_NO_ACTION)
        if verb == "query":
            return await self._databases.query(question.database, argument)
        return await self._databases.look(question.database, verb, argument)

    async def _task(self, turn: Turn) -> tuple[Question, Rows]:
        question = self._questions.get(turn.task_id)
        gold = await self._find_gold(question) if question else "the service no longer has it"
        if question is None or isinstance(gold, str):
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"task {turn.task_id} is broken: {gold}")
        return question, gold

    async def _find_gold(self, question: Question) -> Rows | str:
        if question.id not in self._gold:
            found = await self._runner.run(question.database, question.gold_sql)
            try:
                self._gold[question.id] = gold_rows(question, found)
            except BrokenQuestion as error:
                self._gold[question.id] = str(error)
                log.info("task_not_drawn", task_id=question.id, why=str(error))
        return self._gold[question.id]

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


def _operational(state: SqlState, verb: str | None, argument: str, shown: Shown) -> float:
    # Spacing, letter case, comments and semicolons make no new action.
    tokens = [quoted or bare.lower() for quoted, bare in _SQL_TOKEN.findall(argument[:MAX_QUERY_CHARS])]
    if verb and not _remember(state.seen_actions, " ".join([verb, *filter(None, tokens)])):
        return rewards.STEP + rewards.REPEAT
    if shown.error:
        return rewards.STEP
    # Nor does a new column name make new information.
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
