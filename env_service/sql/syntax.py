"""Splits SQL into tokens, for the few places that need to know its shape without running it."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|'[^']*'?|"[^"]*"?|`[^`\n]+`|\[[^][\n]*\]|\w+|\S""",
    re.DOTALL,
)


def sql_tokens(sql: str) -> Iterator[re.Match[str]]:
    """Each word, sign, and quoted string or name. Comments are left out."""
    return (token for token in _TOKEN.finditer(sql) if not token["comment"])
