"""Loads questions: this project's format, or Spider's files as they come."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SHIPPED = Path(__file__).parent / "data"
DIFFICULTIES = ("easy", "medium", "hard")
ANSWER_TYPES = ("integer", "float", "string", "list", "table")

# In a folder, other JSON files are passed over: Spider's tables.json is no question file.
_QUESTION_FILES = re.compile(r"(.*questions.*|(train|dev|test).*(?<!tables))\.json", re.IGNORECASE)
_DATABASE_FOLDERS = (".", "database", "databases", "test_database")
_SPIDER_NAMES = {"question_text": "question", "database_name": "db_id", "gold_sql": "query"}
_CLAUSES = re.compile(r"\b(?:select|join|group by|having|order by|union|intersect|except)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Question:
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


def holds_questions(path: Path) -> bool:
    """Whether a question file is there, by its content: other tasks may come in a `train.json` too."""
    for file in _question_files(path):
        with suppress(OSError), file.open("rb") as start:
            if re.search(rb'"(db_id|database_name)"', start.read(65_536)):
                return True
    return False


def _question_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _QUESTION_FILES.fullmatch(file.name))
    return [path] if path.suffix.lower() == ".json" else []


def load_questions(paths: Sequence[Path]) -> dict[str, Question]:
    """Raises ValueError, naming the file and the question, for what it can't use."""
    questions: dict[str, Question] = {}
    for path in paths or [SHIPPED]:
        if not path.exists():
            raise ValueError(f"no tasks in {path}: no such file or folder")
        found = [question for file in _question_files(path) for question in _read_file(file)]
        if not found:
            raise ValueError(f"{path} has no SQL questions: expected questions.json, or Spider's files")
        for question in found:
            # Spider asks a few questions twice.
            if questions.setdefault(question.id, question).question_text != question.question_text:
                raise ValueError(f"{path}: two questions have the id {question.id}")
    return questions


def _read_file(file: Path) -> Iterator[Question]:
    try:
        records = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"can't read {file}: {error}") from error
    if not isinstance(records, list):
        raise ValueError(f"{file} must hold a JSON list of questions")
    find_database = cache(lambda name: _find_database(file.parent, name))
    for number, record in enumerate(records, 1):
        try:
            if not isinstance(record, dict):
                raise ValueError("expected an object")
            text, name, sql = (_required(record, field) for field in _SPIDER_NAMES)
            answer, given_id = record.get("gold_answer"), record.get("id")
            if given_id in (None, ""):
                given_id = hashlib.sha256(text.encode()).hexdigest()[:10]
            yield Question(
                id=f"{name}/{given_id}",
                question_text=text,
                database_name=name,
                database=find_database(name),
                gold_sql=sql,
                gold_answer=answer if isinstance(answer, str | None) else json.dumps(answer),
                answer_type=_choice(record, "answer_type", ANSWER_TYPES),
                difficulty=_choice(record, "difficulty", DIFFICULTIES) or _estimate_difficulty(sql),
            )
        except ValueError as error:
            raise ValueError(f"{file}, question {number}: {error}") from error


def _required(record: dict[str, object], field: str) -> str:
    value = record.get(field, record.get(_SPIDER_NAMES[field]))
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"`{field}` (in Spider, `{_SPIDER_NAMES[field]}`) must be text")
    return value.strip()


def _choice(record: dict[str, object], field: str, choices: Sequence[str]) -> str | None:
    value = str(record.get(field) or "").strip().lower()
    if value and value not in choices:
        raise ValueError(f"`{field}` must be one of {', '.join(choices)}, not {value!r}")
    return value or None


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
