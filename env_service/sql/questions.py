"""Loads questions: this project's format, or Spider's files as they come."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import structlog
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from env_service.sql.ordering import asks_for_order

SHIPPED = Path(__file__).parent / "data"

# In a folder, other JSON files are passed over: Spider's tables.json, and the "._" files that macOS adds.
_QUESTION_FILES = re.compile(r"(?!\.)(.*questions.*|(train|dev|test).*(?<!tables))\.json", re.IGNORECASE)
_DATABASE_KEY = re.compile(r'"(db_id|database_name)"', re.IGNORECASE)
_DATABASE_FOLDERS = (".", "database", "databases", "test_database")
_CLAUSES = re.compile(r"\b(?:select|join|group by|having|order by|union|intersect|except)\b", re.IGNORECASE)
_ANY_CASE = BeforeValidator(lambda value: str(value).strip().lower())
_AS_TEXT = BeforeValidator(lambda value: value if isinstance(value, str) else json.dumps(value))

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Question:
    """One task of the SQL environment."""

    id: str
    question_text: str
    database_name: str
    database: Path
    gold_sql: str
    # The gold SQL's result is what counts. If an answer is given too, the two must agree.
    gold_answer: str | None
    # If None, the types in the gold SQL's result decide.
    answer_type: str | None
    difficulty: str
    # The rows must come in the gold SQL's order.
    ordered: bool


class _Record(BaseModel, str_strip_whitespace=True):
    """A question as a file holds it. The second name of a field is Spider's."""

    question_text: str = Field(min_length=1, validation_alias=AliasChoices("question_text", "question"))
    database_name: str = Field(min_length=1, validation_alias=AliasChoices("database_name", "db_id"))
    gold_sql: str = Field(min_length=1, validation_alias=AliasChoices("gold_sql", "query"))
    id: Annotated[str | None, _AS_TEXT] = None
    gold_answer: Annotated[str | None, _AS_TEXT] = None
    answer_type: Annotated[Literal["integer", "float", "string", "list", "table"] | None, _ANY_CASE] = None
    difficulty: Annotated[Literal["easy", "medium", "hard"] | None, _ANY_CASE] = None
    ordered: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, fields: object) -> object:
        """Keys match in any letter case, and an empty value counts as left out."""
        if not isinstance(fields, dict):
            raise ValueError("expected an object")
        return {key.strip().lower(): value for key, value in fields.items() if value not in (None, "")}


def holds_questions(path: Path) -> bool:
    """Whether a question file is there, by its content: other tasks may come in a `train.json` too."""
    for file in _question_files(path):
        with suppress(OSError), file.open("rb") as opened:
            start = opened.read(65_536)
            if _DATABASE_KEY.search(start.decode(json.detect_encoding(start), errors="ignore")):
                return True
    return False


def load_questions(paths: Sequence[Path]) -> dict[str, Question]:
    """The questions by id. A bad file or question is left out, with a warning.

    Raises ValueError, naming the file and the cause, for a path that gives no question at all.
    """
    questions: dict[str, Question] = {}
    for path in paths or [SHIPPED]:
        if not path.exists():
            raise ValueError(f"no tasks in {path}: no such file or folder")
        found: list[Question] = []
        skipped: dict[str, list[str]] = {}
        for file in _question_files(path):
            found += _read_file(file, skipped)
        notes = [
            f"{places[0]}{f' and {len(places) - 1} more' if places[1:] else ''}: {why}"
            for why, places in skipped.items()
        ]
        if not found:
            why = "; ".join(notes[:3]) or "expected questions.json, or Spider's files"
            raise ValueError(f"{path} has no SQL questions: {why}")
        for note in notes:
            log.warning("tasks_skipped", note=f"skipped {note}")
        for question in found:
            # The same text is the same question, since Spider asks a few twice. Another gets its own id.
            if questions.setdefault(question.id, question).question_text != question.question_text:
                renamed = replace(question, id=f"{question.id}~{_short_hash(question.question_text)}")
                questions.setdefault(renamed.id, renamed)
    return questions


def _question_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _QUESTION_FILES.fullmatch(file.name))
    return [path] if path.suffix.lower() == ".json" else []


def _read_file(file: Path, skipped: dict[str, list[str]]) -> Iterator[Question]:
    """Adds the place of whatever it can't use to `skipped`, under the cause."""
    try:
        if not isinstance(records := json.loads(file.read_bytes()), list):
            raise ValueError("it must hold a JSON list of questions")
    except (OSError, ValueError, RecursionError) as error:
        skipped.setdefault(f"can't read it: {error}", []).append(str(file))
        return
    find_database = cache(lambda name: _find_database(file.parent, name))
    for number, fields in enumerate(records, 1):
        try:
            record = _Record.model_validate(fields)
            yield _question(record, find_database(record.database_name))
        except ValueError as error:
            skipped.setdefault(_cause(error), []).append(f"{file}, question {number}")


def _question(record: _Record, database: Path) -> Question:
    text, sql = record.question_text, record.gold_sql
    return Question(
        id=f"{record.database_name}/{record.id or _short_hash(text)}",
        question_text=text,
        database_name=record.database_name,
        database=database,
        gold_sql=sql,
        gold_answer=record.gold_answer,
        answer_type=record.answer_type,
        difficulty=record.difficulty or _estimate_difficulty(sql),
        ordered=asks_for_order(text, sql) if record.ordered is None else record.ordered,
    )


def _cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"`{first['loc'][0]}`: {first['msg']}" if first["loc"] else str(first["ctx"]["error"])


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _find_database(root: Path, name: str) -> Path:
    if Path(name).name != name or name == "..":
        raise ValueError(f"the database name {name!r} is a path")
    for folder in _DATABASE_FOLDERS:
        for file in (f"{name}/{name}.sqlite", f"{name}.sqlite", f"{name}.db", f"{name}.sql"):
            if (path := root / folder / file).is_file():
                return path.resolve()
    raise ValueError(f"found no {name}/{name}.sqlite or {name}.sql in {root} or {root / 'database'}")


def _estimate_difficulty(sql: str) -> str:
    clauses = len(_CLAUSES.findall(sql))
    return "easy" if clauses <= 1 else "medium" if clauses <= 3 else "hard"
