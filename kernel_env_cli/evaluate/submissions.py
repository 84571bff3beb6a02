"""Reads what `kernel-env evaluate` is asked to judge: one pair, or JSON Lines of them."""

import io
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from env_service.kernel_tasks.catalog import load_catalog
from env_service.text_files import refuse_wide_encoding
from kernel_env.errors import SetupError
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.verdicts import MAX_CODE_BYTES

STDIN = "-"
INLINE = "<inline>"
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


class Sources:
    """Finds tasks and code. A relative path starts at `folder`, or failing that at the working folder."""

    def __init__(self, task_paths: Sequence[Path], folder: Path = Path()) -> None:
        self._catalog = load_catalog(task_paths)
        self._folder = folder
        self._task_files: dict[Path, KernelTask] = {}

    def task(self, name: str) -> KernelTask:
        """The task that is given as its source, as a file or by its id."""
        if "\n" in name.strip():
            return KernelTask(id=INLINE, source=name)
        name = name.strip()
        if path := self._find(name):
            if path not in self._task_files:
                self._task_files[path] = _task_in(path)
            return self._task_files[path]
        if name.lower().endswith(".py") and name[:-3] not in self._catalog:
            raise SetupError(f"{name}: no such task file")
        return self._catalog.task(name.removesuffix(".py"))

    def owns(self, task: KernelTask) -> bool:
        """Whether the user named this task as a file or an id. Source inside a batch may be anyone's."""
        return task.id != INLINE

    def code(self, submission: Submission) -> str:
        """The candidate's source. In a batch, text that names no file is itself the source."""
        name = submission.candidate.strip()
        if submission.line is None:
            return _read_code(name)
        if "\n" not in name:
            if path := self._find(name):
                return _read_code(str(path))
            if not _NO_FILE_NAME.search(name):
                raise SetupError(f"{name[:200]}: no such file, beside the batch or in the working folder")
        return submission.candidate

    def _find(self, name: str) -> Path | None:
        name = os.path.expanduser(name)  # noqa: PTH111
        # The name may be source code, and pathlib raises an error for text that is too long for a path.
        return next((path for path in (self._folder / name, Path(name)) if os.path.isfile(path)), None)  # noqa: PTH113


def _task_in(path: Path) -> KernelTask:
    catalog = load_catalog([path])
    if len(catalog) > 1:
        raise SetupError(f"{path} holds {len(catalog)} tasks: give it to --tasks, and name one by its id")
    return catalog.task(catalog.ids[0])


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
