"""Tells a model's answer from its thinking and its control tokens, the same way in every environment."""

import re
from collections.abc import Iterator

from kernel_env.v1.env_pb2 import Reply

_TAG_NAMES = r"(?:\w{1,12}[:_])?think|thinking|thoughts?|reasoning|scratchpad"
# What starts thinking, and what starts the answer after it.
_THINKING_MARKS = (
    (rf"<(?:{_TAG_NAMES})>", rf"</(?:{_TAG_NAMES})>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    (r"<\|channel\|>(?:analysis|commentary)", r"<\|channel\|>final[^\n]{0,40}?<\|message\|>"),  # gpt-oss
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (r"<\|START_THINKING\|>", r"<\|(?:END_THINKING|START_RESPONSE)\|>"),  # Command
    (r"<\|begin_of_thought\|>", r"<\|(?:end_of_thought|begin_of_solution)\|>"),  # OpenThoughts
)
_END_OF_TURN = (
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|eot|return|call|user|end_of_turn(?:_token)?"
    r"|end_response|end_of_solution)\|>|</s>|<eos>|<end_of_turn>|<turn\|>|<seed:eos>"
    "|<\uff5cend\u2581of\u2581sentence\uff5c>"
    # gpt-oss also puts this one between two messages of one turn.
    r"|<\|end\|>(?!\s*<\|start\|>)"
)
_OPENS, _CLOSES = ("|".join(marks) for marks in zip(*_THINKING_MARKS, strict=True))
# Every mark starts like this, which is several times as quick to search for.
_MARK_START = re.compile(r"<(?=[\w/|\uff5c])|\[(?=/?[Tt][Hh])|◁")
_MARK = re.compile(
    rf"(?P<opens>{_OPENS})(?P<empty>[ .…]{{0,5}}(?:and )?(?:{_CLOSES}))?"
    rf"|(?P<closes>{_CLOSES})|{_END_OF_TURN}",
    re.IGNORECASE,
)
_IN_QUOTES = re.compile(r"""(?<=[\s(=])([`'"])[^`'"]+\1""")
_AFTER_A_WORD = re.compile(r"(?<=[a-z#] )")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,](?:\s|\Z)")
# gpt-oss's first channel, when the template wrote `<|channel|>` or the server dropped special tokens.
_BARE_ANALYSIS = re.compile(r"\s*analysis(?:<\|message\|>|[A-Z]|(?=.*assistantfinal))", re.DOTALL)


def answer_text(reply: Reply) -> str:
    """The part of a reply that may earn a reward, with plain line ends.

    A reply that the token limit cut off has none: it may be all thinking, and "12" may have become "125".
    """
    return "" if reply.truncated else plain_lines(strip_thinking(reply.text))


def plain_lines(text: str) -> str:
    """The text without a BOM or Windows line ends."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def fenced(code: str) -> str:
    """Python as a Markdown block, whose fence is longer than any run of backticks in it."""
    fence = "`" * (max(map(len, re.findall("```+", code)), default=2) + 1)
    return f"{fence}python\n{code.strip()}\n{fence}"


def strip_thinking(text: str) -> str:
    """What follows the last thinking, up to the end of the turn. Thinking that never ends leaves nothing.

    The chat template may have opened the thinking, so a closing mark counts without an opening one.
    """
    if _BARE_ANALYSIS.match(text):
        text = "<think>" + text.replace("assistantfinal", "</think>")
    start, thinking = 0, False
    for mark in _marks(text):
        if not thinking and _is_only_mentioned(mark):
            continue
        if mark["closes"] or mark["empty"]:
            start, thinking = mark.end(), False
        elif mark["opens"]:
            thinking = True
        elif not thinking:
            return text[start : mark.start()]
    return "" if thinking else text[start:]


def _marks(text: str) -> Iterator[re.Match[str]]:
    end = 0
    for start in _MARK_START.finditer(text):
        if start.start() >= end and (mark := _MARK.match(text, start.start())):
            end = mark.end()
            yield mark


def _is_only_mentioned(mark: re.Match[str]) -> bool:
    """Whether the model writes about the mark, as in "I put my reasoning in <think> tags"."""
    text, start, end = mark.string, mark.start(), mark.end()
    if start and _IN_QUOTES.fullmatch(text, start - 1, end + 1) and not text.startswith("`", end + 1):
        return True
    if mark["closes"]:
        # Small models do close their thinking in the middle of a sentence.
        return text.startswith(" tag", end)
    return bool(_AFTER_A_WORD.match(text, start) and _SENTENCE_GOES_ON.match(text, end))
