"""Reads JSON and JSON Lines as users save them: with a BOM, CRLF or empty lines."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_env.text_files import refuse_wide_encoding

_MAX_JSON_BYTES = 1 << 20


def read_json(path: Path) -> object:
    """Raises OSError, or ValueError with the cause."""
    if not path.is_file() or path.stat().st_size > _MAX_JSON_BYTES:
        raise ValueError("it is not a regular file of at most 1 MiB")
    try:
        return json.loads(refuse_wide_encoding(path.read_bytes()).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not JSON in UTF-8 ({error})") from error


def json_rows(path: Path) -> Iterator[tuple[int, Mapping[str, object] | str]]:
    """Each line's number, with its object or with what is wrong."""
    with path.open("rb") as lines:
        refuse_wide_encoding(lines.peek())
        for number, line in enumerate(lines, 1):
            try:
                if not (text := line.decode("utf-8-sig").strip()):
                    continue
                row = json.loads(text)
            except (ValueError, RecursionError) as error:
                yield number, f"not JSON in UTF-8 ({error})"
            else:
                yield number, row if isinstance(row, dict) else "not a JSON object"
