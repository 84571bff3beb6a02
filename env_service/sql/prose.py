"""Tells where a query or an answer ends, and the model's remarks about it begin."""

import re

from env_service.sql.syntax import sql_tokens

STATEMENT_START = re.compile(
    r"\s*(?:--|/\*|(?:select|with|values|pragma|explain|insert|update|delete|replace|create|drop|alter"
    r"|attach|begin|vacuum)\b)",
    re.IGNORECASE,
)
# Words that make a value doubtful, or make it another value.
HEDGE = re.compile(
    r"\b(?:or|not|no|never|maybe|perhaps|possibly|than|least|over|under|plus|minus|wait|wrong)\b"
    r"|n't\b",
    re.IGNORECASE,
)

# The words that can go on with a query, or that need more to follow them.
_KEYWORD = re.compile(
    "select|distinct|all|from|where|group|order|by|having|limit|offset|join|inner|left|right|full|outer|cross"
    "|natural|on|using|union|intersect|except|and|or|not|in|is|as|like|glob|between|exists|case|when|then"
    "|else|with|recursive|values|window|over|partition|filter|collate|escape|nulls",
    re.IGNORECASE,
)
# A line that is SQL even if a full stop ends it.
_CLAUSE = re.compile(
    rf"(?:{_KEYWORD.pattern.upper()})\b|(?i:(?:order|group) by |limit \d|(?:{_KEYWORD.pattern})\b.*[=<>])"
)
_LAST_KEYWORDS = ("end", "asc", "desc")
_SENTENCE = re.compile(r"[*(_]*[A-Z]\S*+(?: \S++){2,}+(?<=[.!])")
_OPENS_A_REMARK = re.compile(
    r"[*(_]*(?:(?:This|That|These|Those|It|I|There|We|Based|Here|Which|Because|Let)(?:'\w+)? [a-z]+ "
    r"|The (?:[a-z`]\S* )+?(?:is|are|was|were|has|have|shows|returned|gave) )"
)
_ASIDE = re.compile(r"[*_]*\([A-Za-z][^(), ]*+ [^(),]*+\)[*_.]*")
_END_OF_ANSWER = re.compile(r"```|---+$|\**(?:Explanation|Reasoning|Note)\**:")
_ITEM = re.compile(r"(?:[-*•]|\d{1,3}[.)])[ \t]")
_SHORT_VALUE = re.compile(r"\w\S*+(?: \S++){0,3}(?<![.!?:])")


def query_in(text: str) -> str:
    """The query with which the text starts. Blank lines don't end it; a line that can't be SQL does."""
    previous, previous_end = "", 0
    for token in sql_tokens(text):
        if previous == ";" and not STATEMENT_START.match(text, token.start()):
            return text[:previous_end]
        if previous and (line_start := text.rfind("\n", previous_end, token.start())) >= 0:
            line_end = text.find("\n", token.start())
            line = text[token.start() : line_end if line_end >= 0 else None].rstrip()
            if line.startswith("```") or _is_prose_after(previous, line):
                return text[:line_start]
        previous, previous_end = token[0], token.end()
        if text.endswith("**", 0, previous_end) or (previous == ">" and text.startswith("<")):
            # This closes bold or angle brackets around the query, and is no operator.
            previous = ")"
    return text


def _is_prose_after(previous: str, line: str) -> bool:
    """After a whole expression, SQL goes on only with a keyword, a sign or an alias."""
    if (
        previous in tuple(",(=<>+-*/|.")
        or _KEYWORD.fullmatch(previous)
        or "--" in line
        or _CLAUSE.match(line)
    ):
        return False
    if line.endswith((".", "!", ":")) and line.lstrip("*(_")[:1].isupper():
        return True
    words = re.match(r"[*(_]*([A-Z][a-z']*)[*,:]* ([a-z]+)", line)
    if not words or _KEYWORD.fullmatch(words[1]) or words[1].lower() in _LAST_KEYWORDS:
        return False
    # "Total from t" is an alias and a clause, and "This is the count" is neither.
    return not _KEYWORD.fullmatch(words[2]) or bool(_OPENS_A_REMARK.match(line))


def answer_in(text: str) -> str:
    """The answer with which the text starts. It goes on past a blank line only as a list does."""
    kept: list[str] = []
    after_blank = False
    for line in text.strip().split("\n"):
        if not (bare := line.strip()):
            after_blank = True
            continue
        if kept and (_END_OF_ANSWER.match(bare) or (after_blank and not _goes_on(kept[-1].strip(), bare))):
            break
        kept.append(line)
        after_blank = False
    return "\n".join(kept)


def _goes_on(before: str, line: str) -> bool:
    if before.rstrip("*").endswith((":", ",")) or ("|" in before and "|" in line):
        return True
    if _ITEM.match(before):
        return bool(_ITEM.match(line))
    both_short = _SHORT_VALUE.fullmatch(before) and _SHORT_VALUE.fullmatch(line)
    return bool(both_short) and before[0].isdigit() == line[0].isdigit() and not is_remark(line)


def is_remark(line: str) -> bool:
    """Whether a line below an answer explains it, as opposed to giving one more value."""
    line = line.strip()
    is_aside = _ASIDE.fullmatch(line) and not HEDGE.search(line)
    return bool(is_aside or _SENTENCE.fullmatch(line) or _OPENS_A_REMARK.match(line))
