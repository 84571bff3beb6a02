"""Tells, from the words that providers use, whether the model failed or its provider did."""

import re
from collections.abc import Collection, Iterator
from enum import Enum, auto

# What `--normal-finish` calls a reply that has no `finish_reason`.
NO_REASON = "none"


class Ending(Enum):
    """Who ended a reply."""

    MODEL = auto()
    TOKEN_LIMIT = auto()
    # The provider, because of this request's or this reply's content.
    FILTER = auto()
    # The provider, for a cause that may meet other requests too.
    FAULT = auto()


_REASONS = {
    Ending.MODEL: "stop eos eos_token end_turn stop_sequence complete "
    "tool_calls tool_call tool_use function_call",
    Ending.TOKEN_LIMIT: "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    Ending.FILTER: "content_filter content_filtered safety recitation blocklist prohibited_content spii "
    "sensitive refusal guardrail_intervened error_toxic",
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons.split()}

# No status or code means "the conversation does not fit", so it is known by the words.
_TOO_LONG = re.compile(
    r"""
      context[ _-](length|size|window|limit|overflow)
    | max(imum)?[ _](model|prompt|sequence|input)[ _](len|tokens)
    | (prompt|input|conversation)\ (is\ |was\ )?too\ long
    | (prompt|input)(\ tokens?)?(\ count|\ length)?(\ of)?(\ \(?[\d,]+(\ tokens)?\)?)?\ exceeds?\b
    | too\ many\ (input\ )?tokens
    | model\ token\ limit
    | range\ of\ input\ length
    | reduce\ the\ length\ of\ the\ (messages|prompt)
    | `inputs`\ (tokens\ \+|must\ have\ less\ than)
    | max_tokens\ must\ be\ at\ least\ 1,\ got
    | messages\[\d+\]\.content':\ string\ too\ long
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Limits of an account, which can sound the same. The last is llama.cpp's for a cache that requests share.
_NOT_THE_WINDOW = re.compile(
    r"per[ _](minute|hour|day)|rate[ _-]?limit|quota|credits|please wait|context size has been exceeded",
    re.IGNORECASE,
)
_ACCOUNT_STATUSES = frozenset({401, 402, 403, 429})
_WORDED_FIELDS = ("error", "errors", "message", "msg", "detail", "code", "type", "metadata", "raw")


def ending_of(finish_reason: str, normal: Collection[str] = ()) -> Ending:
    """An unknown or missing reason is a fault, unless `normal` has it: the reply may be only half there."""
    reason = finish_reason.lower() or NO_REASON
    return Ending.MODEL if reason in normal else _ENDINGS.get(reason, Ending.FAULT)


def window_is_full(status: int, error: object) -> bool:
    """Whether a refusal, given as its parsed body, says that the conversation is too long for the model."""
    words = " ".join(_words(error))
    return (
        status not in _ACCOUNT_STATUSES
        and bool(_TOO_LONG.search(words))
        and not _NOT_THE_WINDOW.search(words)
    )


def _words(error: object, depth: int = 6) -> Iterator[str]:
    """The server's own words. Other fields can echo the request, and so the model's text."""
    if isinstance(error, str):
        yield error
    elif depth and isinstance(error, list | dict):
        for part in error if isinstance(error, list) else map(error.get, _WORDED_FIELDS):
            yield from _words(part, depth - 1)
