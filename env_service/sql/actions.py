"""Reads the action in a model's reply."""

import re

from kernel_env.replies import strip_thinking
from kernel_env.v1.env_pb2 import Reply
from kernel_env.v1.sql_pb2 import SqlAction

# Of a reply, once its thinking is removed.
MAX_REPLY_CHARS = 200_000

_VERBS = "DESCRIBE|SAMPLE|QUERY|ANSWER"
# Without a colon only capitals count, so that "Sample rows would help" stays prose.
# A line that starts with "--" is a comment in a query.
_ACTION = re.compile(
    rf"^(?![ \t]{{0,12}}--)[ \t>*#`-]{{0,12}}(?i:(?:action|final)[:* ]{{1,4}})?"
    rf"(?:((?i:{_VERBS}))\*{{0,2}} ?:(?:\*\*)?|({_VERBS})\b)",
    re.MULTILINE,
)
_INLINE_ACTION = re.compile(rf"\b({_VERBS})\*{{0,2}}:(?:\*\*)?")
_BARE_ACTION = re.compile(rf"({_VERBS})[ \t]++(.+)", re.IGNORECASE)
_ONLY_MARKUP = re.compile(r"[\s*`]*")
_FENCED = re.compile(r"```(?:\w*\n|sql )?(.*?)(?:```|\Z)", re.DOTALL)
_END_OF_TABLE = re.compile(r"\n")
_END_OF_ANSWER = re.compile(r"\n(?:[ \t]*\n|```|---+\n|\**(?:Explanation|Reasoning|Note)\**:)")
# A query may hold blank lines, so it ends only where a fence or a sentence follows.
_END_OF_QUERY = re.compile(
    r"[\n;][ \t]*\n(?=[A-Z][a-z' ])|\n```|\n(?=[A-Z][a-z']* (?!.*--).*[.!]$)", re.MULTILINE
)
_ENDS = {"describe": _END_OF_TABLE, "sample": _END_OF_TABLE, "query": _END_OF_QUERY, "answer": _END_OF_ANSWER}


def read_action(reply: Reply) -> SqlAction:
    """The first action, if any. What follows it was written without seeing its result."""
    text = strip_thinking(reply.text).replace("\r\n", "\n").lstrip("\ufeff \t\n")
    if len(text) > MAX_REPLY_CHARS:
        return SqlAction()
    if first := _ACTION.search(text) or _INLINE_ACTION.search(text):
        following = _ACTION.search(text, first.end())
        # "Final answer:" above "ANSWER: 42" is a heading.
        while following and _ONLY_MARKUP.fullmatch(text, first.end(), following.start()):
            first, following = following, _ACTION.search(text, following.end())
        verb = (first[1] or first[2]).lower()
        rest = text[first.end() : following.start() if following else None].lstrip()
    elif bare := _BARE_ACTION.fullmatch(text.rstrip()):
        following, verb, rest = None, bare[1].lower(), bare[2]
    else:
        return SqlAction()
    if fenced := _FENCED.match(rest):
        argument, ended = fenced[1], fenced.end() > fenced.end(1)
    else:
        end = _ENDS[verb].search(rest)
        argument, ended = rest[: end.start() if end else None], bool(end)
    if reply.truncated and not (ended or following):
        # "ANSWER: 12" may have been meant as 125.
        return SqlAction()
    argument = argument.strip().removesuffix("**").removeprefix("**")
    if argument.endswith("`") and (argument.startswith("`") or argument.count("`") == 1):
        argument = argument.removeprefix("`").removesuffix("`")
    if verb == "query" and argument.startswith("<"):
        argument = argument[1:].removesuffix(">")
    return SqlAction(**{verb: argument})
