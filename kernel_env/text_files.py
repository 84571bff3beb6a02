"""Checks the encoding of the text files that users bring."""

import json


def refuse_wide_encoding(data: bytes) -> bytes:
    """The bytes of a file that must be UTF-8. Raises UnicodeError for UTF-16, which PowerShell writes.

    Otherwise such a file fails with a message about one byte, or passes as text that is half NULs.
    """
    if not (encoding := json.detect_encoding(data)).startswith("utf-8"):
        raise UnicodeError(f"it is {encoding[:6].upper()}: save it as UTF-8")
    return data
