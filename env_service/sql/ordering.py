"""Whether a question asks for its rows in order, and which rows may still change places."""

import re
from collections import Counter

from env_service.sql.runner import Rows
from env_service.sql.syntax import sql_tokens

_EXTREME = r"(?:\w+est|most|least|first|last|top|bottom|high|low|old|young|new|small|large|big|best|worst)"
# "Order" alone is not enough: a shop has orders, and coffee is ordered.
_ASKS_FOR_ORDER = re.compile(
    r"\b(?:sort(?:ed|ing)?\b(?! of)|rank(?:ed)? (?:by|from|the|them|all)\b"
    r"|(?<!were )(?<!was )(?<!been )order(?:ed)? (?:by|from)\b|order (?:them|the)\b"
    r"|in (?:[\w-]+ ){0,3}order\b|(?:by|the) order of\b"
    r"|(?:asc|desc)(?:ending(?:ly)?)?\b|(?:in|de)creasing|starting (?:with|from) the"
    r"|alphabetic|lexicographic|chronologic|a to z\b|z to a\b"
    rf"|{_EXTREME}(?: \w+){{0,2}} to (?:the )?{_EXTREME}\b|{_EXTREME}(?: \w+)? first\b)",
    re.IGNORECASE,
)


def asks_for_order(question: str, gold_sql: str) -> bool:
    """Both must say so: SQL also sorts just to pick the top rows, and prose has many uses for "order"."""
    return bool(_ASKS_FOR_ORDER.search(question)) and _end_of_order_by(gold_sql) is not None


def with_ties_broken(sql: str, columns: int) -> list[str]:
    """The query twice, with tied rows in opposite orders. Empty if it does not sort its result."""
    if (end := _end_of_order_by(sql)) is None:
        return []
    return [
        sql[:end] + "".join(f", {column + 1} {direction}" for column in range(columns)) + sql[end:]
        for direction in ("ASC", "DESC")
    ]


def tie_sizes(one_way: Rows, other_way: Rows) -> list[int]:
    """The sizes of the runs of tied rows, from the results of the two queries of `with_ties_broken`.

    A run ends wherever both results have shown the same rows so far.
    """
    sizes = [0]
    surplus: Counter[tuple[object, ...]] = Counter()
    for one, other in zip(one_way, other_way, strict=True):
        surplus[tuple(one)] += 1
        surplus[tuple(other)] -= 1
        sizes[-1] += 1
        if not any(surplus.values()):
            sizes.append(0)
    return [size for size in sizes if size]


def _end_of_order_by(sql: str) -> int | None:
    """Where the outermost query's sort keys end."""
    depth, previous, end = 0, "", None
    for token in sql_tokens(sql):
        word = token[0].lower()
        depth += (word == "(") - (word == ")")
        if depth == 0 and word in ("limit", ";"):
            break
        if end is not None or (depth == 0 and (previous, word) == ("order", "by")):
            end = token.end()
        previous = word
    return end
