"""Reads the action in a model's reply."""

import re

from env_service.reading.fences import UnreadableReply, fenced_blocks
from env_service.reading.markup import tagged_answer
from env_service.sql.prose import STATEMENT_START, answer_in, query_in
from kernel_env.replies import answer_text
from kernel_env.v1.env_pb2 import Reply
from kernel_env.v1.sql_pb2 import SqlAction

# Of a reply, once its thinking is removed.
MAX_REPLY_CHARS = 200_000

_VERBS = "DESCRIBE|SAMPLE|QUERY|ANSWER"
_COLON = "[:\N{FULLWIDTH COLON}]"
# A verb that starts a line. Without a colon only capitals count, so that "Sample rows would help" stays
# prose. A line that starts with "--" is a comment in a query.
_LABEL = re.compile(
    rf"^(?![ \t]{{0,12}}--)[ \t>*#`-]{{0,12}}(?i:(?:action|final)[:* ]{{1,4}})?"
    rf"(?:((?i:{_VERBS}))\*{{0,2}} ?{_COLON}(?:\*\*)?|({_VERBS})\b)",
    re.MULTILINE,
)
_LABEL_IN_A_LINE = re.compile(rf"\b({_VERBS})\*{{0,2}}{_COLON}(?:\*\*)?")
_ANSWER_IN_A_LINE = re.compile(rf"(?<=[\w.,!] )(ANSWER){_COLON}")
_BARE_ACTION = re.compile(rf"({_VERBS})[ \t]++(.+)", re.IGNORECASE)
_ONLY_MARKUP = re.compile(r"[\s*`]*")
_FENCE_IN_A_LINE = re.compile(r"```(?:sql )?([^`]*+)(?:```|\Z)")


def read_action(reply: Reply) -> SqlAction:
    """The one action that a reply plays. It has no kind if the reply holds none."""
    text = answer_text(reply).lstrip("\ufeff \t\n")
    if len(text) > MAX_REPLY_CHARS or not (actions := _written_actions(text)):
        return SqlAction()
    # Capitals are what the prompt asks for. Beside them, "Query: ..." is the model recounting what it did.
    # Of equals the first is played, since the rest were written without seeing its result.
    verb, rest = next((action for action in actions if action[0].isupper()), actions[0])
    verb = verb.lower()
    if verb == "answer":
        # An answer has no result to wait for, so a later one corrects it.
        rest = next(rest for verb, rest in reversed(actions) if verb.lower() == "answer")
        rest = _ANSWER_IN_A_LINE.split(rest)[-1]
    try:
        return SqlAction(**{verb: _argument(verb, rest.lstrip())})
    except UnreadableReply:
        return SqlAction()


def _written_actions(text: str) -> list[tuple[str, str]]:
    """Each verb as it was typed, with the text up to the next one."""
    if tagged := tagged_answer(text):
        # Answer tags stand for the label, unless they hold an action of their own.
        before, _, after = text.rpartition(f">{tagged}</")
        action = tagged.strip() if _LABEL.match(tagged.strip()) else f"ANSWER: {tagged}"
        text = f"{before[: -len('<answer')]}\n{action}\n\n{after[len('answer>') :]}"
    labels = list(_LABEL.finditer(text)) or list(_LABEL_IN_A_LINE.finditer(text))
    ends = [label.start() for label in labels[1:]] + [len(text)]
    found = [
        (label[1] or label[2], text[label.end() : end]) for label, end in zip(labels, ends, strict=False)
    ]
    # "Final answer:" above "ANSWER: 42" is a heading.
    actions = [(verb, rest) for verb, rest in found if not _ONLY_MARKUP.fullmatch(rest)] or found[-1:]
    if not actions and (bare := _BARE_ACTION.fullmatch(text.rstrip())):
        return [(bare[1], bare[2])]
    return actions


def _argument(verb: str, rest: str) -> str:
    """The table, query or answer with which the text starts."""
    introduced = verb == "query" and not STATEMENT_START.match(rest.lstrip("*`<("))
    if (inline := _FENCE_IN_A_LINE.match(rest)) and " " in inline[0].partition("\n")[0].rstrip():
        return inline[1].strip()
    if (introduced or rest.startswith(("```", "~~~"))) and (blocks := fenced_blocks(rest)) and blocks[0].code:
        return blocks[0].code
    if verb == "query":
        argument = query_in(rest)
    else:
        argument = answer_in(rest) if verb == "answer" else rest.partition("\n")[0]
    argument = argument.strip()
    if argument.count("**") == 1 or (
        argument.count("**") == 2 and argument.endswith("**") and argument[0] == "*"
    ):
        argument = argument.removesuffix("**").removeprefix("**")
    if argument.endswith("`") and (argument.startswith("`") or argument.count("`") == 1):
        argument = argument.strip("`") if argument.startswith("```") else argument[:-1].removeprefix("`")
    if verb == "query" and argument.startswith("<"):
        argument = argument[1:].removesuffix(">")
    return argument
