"""Batches: JSON Lines of tasks with their candidates, which `evaluate` judges and a warm start learns."""

import io
import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from kernel_env.errors import SetupError
from kernel_env.text_files import refuse_wide_encoding
from kernel_env.verdicts import MAX_CODE_BYTES

STDIN = "-"
# Room for a task and a candidate of the largest size, with every character escaped.
MAX_LINE_BYTES = 16 * MAX_CODE_BYTES
# A candidate of one line is a file's name unless it reads as a statement or a sentence, or is empty.
_NO_FILE_NAME = re.compile(r"\A(?:import|from|def|class|#) | = |\A[^/]* .*[.!?]\Z|\A\Z")


@dataclass(frozen=True)
class Submission:
    """Each of `task` and `candidate` is a file or source; a task may also be an id."""

    task: str = ""
    candidate: str = ""
    # In a batch, from 1.
    line: int | None = None
    # Why the line can't be used.
    problem: str = ""


def read_batch(path: Path) -> list[Submission]:
    """A submission for each line that is not blank, also for a bad one."""
    with sys.stdin.buffer if str(path) == STDIN else path.open("rb") as file:
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1)
        submissions = []
        for number, line in lines:
            if number == 1:
                _check_encoding(line, str(path))
            if len(line) > MAX_LINE_BYTES:
                submissions.append(
                    Submission(line=number, problem=f"it is over {MAX_LINE_BYTES:,} bytes long")
                )
                while line and not line.endswith(b"\n"):
                    line = file.readline(MAX_LINE_BYTES)
            elif line.removeprefix(b"\xef\xbb\xbf").strip():
                submissions.append(_parse(line, number))
    if not submissions:
        raise SetupError(f"{path} is empty")
    return submissions


def _parse(line: bytes, number: int) -> Submission:
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        return Submission(line=number, problem=f"not JSON: {error}")
    if isinstance(fields, dict):
        fields = {key.strip().lower(): value for key, value in fields.items()}
    match fields:
        case {"task": str(task), "candidate": str(candidate)}:
            return Submission(task, candidate, number)
    return Submission(line=number, problem='a line must be {"task": "...", "candidate": "..."}')


def read_candidate(submission: Submission, folder: Path) -> str:
    """The candidate's source. In a batch, which lies in `folder`, text that names no file is the source."""
    name = submission.candidate.strip()
    if submission.line is None:
        return _read_code(name)
    if "\n" not in name:
        if path := find_file(name, folder):
            return _read_code(str(path))
        if not _NO_FILE_NAME.search(name):
            raise SetupError(f"{name[:200]}: no such file, beside the batch or in the working folder")
    return submission.candidate


def find_file(name: str, folder: Path) -> Path | None:
    """A relative path starts at `folder`, or failing that at the working folder."""
    name = os.path.expanduser(name)  # noqa: PTH111
    # The name may be source code, and pathlib raises an error for text that is too long for a path.
    return next((path for path in (folder / name, Path(name)) if os.path.isfile(path)), None)  # noqa: PTH113


def _read_code(name: str) -> str:
    try:
        with open(sys.stdin.fileno() if name == STDIN else name, "rb") as file:  # noqa: PTH123
            refuse_wide_encoding(file.peek())
            with io.TextIOWrapper(file, encoding="utf-8-sig") as text:
                # One character over the limit is enough to get the verdict "too long".
                return text.read(MAX_CODE_BYTES + 1)
    except UnicodeError as error:
        raise SetupError(f"{name} is not UTF-8 text: {error}") from error


def _check_encoding(start: bytes, name: str) -> None:
    try:
        refuse_wide_encoding(start)
    except UnicodeError as error:
        raise SetupError(f"{name} is not UTF-8 text: {error}") from error
