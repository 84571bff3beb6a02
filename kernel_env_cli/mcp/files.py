"""Reads the files that an agent names."""

import os
import stat
from importlib.util import decode_source
from pathlib import Path

from env_service.kernel_tasks.siblings import sibling_modules
from kernel_env.text_files import refuse_wide_encoding
from kernel_env.verdicts import MAX_CODE_BYTES

_MAX_PATH_CHARS_SHOWN = 300


def modules_beside(name: str, source: str) -> dict[str, str]:
    """What the task in this file imports from its folder. Raises `ValueError` if that can't be used."""
    path = Path(name.strip()).expanduser()
    try:
        return sibling_modules(source, path.parent)
    except ValueError as error:
        raise ValueError(f"{path.name} can't be used: {error}") from error


def read_python_file(name: str) -> str:
    """The text of a regular .py file of at most `MAX_CODE_BYTES`. Raises `ValueError` for anything else.

    Feedback quotes lines of the code, so reading any other kind of file would show the agent its contents.
    """
    try:
        # Resolved first, so that a link named x.py can't stand for another kind of file.
        path = Path(name.strip()).expanduser().resolve()
        if path.suffix.lower() != ".py":
            raise ValueError("only .py files are read")
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        with open(path, "rb", opener=lambda file, flags: os.open(file, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ValueError("it is not a regular file")
            data = file.read(MAX_CODE_BYTES + 1)
        if len(data) > MAX_CODE_BYTES:
            raise ValueError(f"it is over {MAX_CODE_BYTES // 1024} KiB")
        return decode_source(refuse_wide_encoding(data))
    except FileNotFoundError:
        why = f"no such file; a relative path starts at {Path.cwd()}"
    except OSError as error:
        why = error.strerror or "it can't be read"
    except (SyntaxError, UnicodeDecodeError, LookupError):
        why = "it is not UTF-8 text"
    except (ValueError, RuntimeError) as error:
        why = str(error)
    raise ValueError(f"{name[:_MAX_PATH_CHARS_SHOWN]!r}: {why}")
