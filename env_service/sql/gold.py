"""Works out a question's gold rows by running its gold SQL."""

import json
import math

from env_service.sql.answers import MAX_ANSWER_CHARS, Gold, is_right
from env_service.sql.ordering import tie_sizes, with_ties_broken
from env_service.sql.questions import Question
from env_service.sql.runner import QueryResult, QueryRunner, Rows
from env_service.sql.worker import Cell

# A query shows 20 rows, so a model could not see many more than this within its steps.
MAX_GOLD_ROWS = 200


class BrokenQuestion(ValueError):
    """A reward on this question would mean nothing."""


async def find_gold(question: Question, runner: QueryRunner) -> Gold:
    """Raises `BrokenQuestion` if the question is to blame, and `StatusError` for any other fault."""
    found = await runner.run(question.database, question.gold_sql)
    rows = gold_rows(question, found)
    if not question.ordered or len(rows) == 1:
        return Gold(rows, found.columns)
    queries = with_ties_broken(question.gold_sql, len(found.columns))
    results = [(await runner.run(question.database, sql)).rows for sql in queries]
    ties_known = [len(result) for result in results] == [len(rows)] * 2
    return Gold(rows, found.columns, tie_sizes(*results) if ties_known else [1] * len(rows))


def gold_rows(question: Question, found: QueryResult) -> Rows:
    """The gold SQL's result in the question's answer type, if it makes a fair question."""
    if found.error:
        raise BrokenQuestion(f"its gold SQL fails: {found.error}")
    if all(cell in (None, "") for row in found.rows for cell in row):
        raise BrokenQuestion("its gold SQL finds nothing, which a model could guess")
    rows = [[_as_type(cell, question.answer_type) for cell in row] for row in found.rows]
    answer = json.dumps(rows, ensure_ascii=False)
    if not found.complete or len(rows) > MAX_GOLD_ROWS or len(answer) > MAX_ANSWER_CHARS:
        raise BrokenQuestion("its gold result is too large to give as an answer")
    if not is_right(question.gold_answer or answer, Gold(rows)):
        raise BrokenQuestion("its gold answer is not what its gold SQL gives")
    return rows


def _as_type(cell: Cell, answer_type: str | None) -> Cell:
    if cell is None or answer_type not in ("integer", "float", "string"):
        return cell
    if answer_type == "string":
        return str(cell)
    if answer_type == "integer" and isinstance(cell, int):
        return cell
    try:
        number = float(cell)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (answer_type == "integer" and not number.is_integer()):
        raise BrokenQuestion(f"its gold SQL gives no {answer_type}")
    return int(number) if answer_type == "integer" else number
