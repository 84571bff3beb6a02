"""Finds Markdown's code blocks in an answer, with markdown-it."""

import re
import textwrap
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence

# Parsing runs on the event loop, so these bound how long one reply can hold up the others.
MAX_FENCES = 2_000
MAX_LINES = 20_000
MAX_CHARS = 1_000_000
_MAX_QUOTE_DEPTH = 4
_CODE_INDENT = 4
# Stands for a line end that markdown-it need not see. Python reads it as a line end too.
_FOLD = "\r"

# Markdown wants a fence on a line of its own, and models often put text before or after it.
_FENCE_LINE = re.compile(r"(?P<margin>[ \t>]*+)(?P<before>[^`]*+)(?P<fence>`{3,}+)(?P<after>[^`]*+)")
_LANGUAGE = re.compile(r"[\w{].*|[ \t]*(?:[a-z][\w+-]*|(?i:python|py|sql)\b.*)?\s*")
_LIST_MARKER = re.compile(r"(?:[-*+]|\d+[.)]) +")
_COMMENT = re.compile(r"(?<!#)#(?!#)")


class UnreadableReply(Exception):
    """A reply from which no answer can be read. The message is for the model."""


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """One block of code, without its fence and without the indentation that all its lines share."""

    # In lower case. Empty if the block names none.
    language: str
    code: str


def fenced_blocks(text: str) -> list[CodeBlock]:
    """The fenced blocks in order, also those in quotes and lists. An unclosed one runs to the end."""
    fences = text.count("```") + text.count("~~~")
    if fences > MAX_FENCES:
        raise UnreadableReply(f"The reply has over {MAX_FENCES:,} code fences. Answer with one code block.")
    if not fences:
        return []
    _check_size(text)
    # markdown-it's time goes by the line, so it gets each run of lines that can't affect a fence as one.
    lines: list[str] = []
    in_a_run = False
    for line in text.split("\n"):
        matters = "```" in line or "~~~" in line or (">" in line and line.lstrip().startswith(">"))
        lines += (_FOLD if in_a_run and not matters else "\n", _on_its_own_line(line) if matters else line)
        in_a_run = not matters
    return _parse(_FENCES, "".join(lines[1:]))


def indented_blocks(text: str) -> list[CodeBlock]:
    """The blocks that are marked as code only by their indentation."""
    _check_size(text)
    return _parse(_INDENTED, text)


def dedent(code: str) -> str:
    """The code without the space around it, or the indentation that all its lines share."""
    code = code.removeprefix("\ufeff")
    stripped = code.lstrip()
    first_is_indented = code[: len(code) - len(stripped)].endswith((" ", "\t"))
    return (textwrap.dedent(code) if first_is_indented else stripped).strip()


def _check_size(text: str) -> None:
    if len(text) > MAX_CHARS or text.count("\n") > MAX_LINES:
        raise UnreadableReply(
            f"The answer is too long: the limit is {MAX_LINES:,} lines and {MAX_CHARS:,} characters."
        )


def _parse(parser: MarkdownIt, text: str) -> list[CodeBlock]:
    return [
        CodeBlock("".join(token.info.lower().split()[:1]), dedent(token.content.replace(_FOLD, "\n")))
        for token in parser.parse(text)
        if token.type in ("fence", "code_block")
    ]


def _on_its_own_line(line: str) -> str:
    """Breaks a line such as "Here it is: ```python" or "```</answer>" at its fence."""
    if not (parts := _FENCE_LINE.fullmatch(line)):
        return line
    margin, before, ticks, after = parts.groups()
    if not before:
        return line if _LANGUAGE.fullmatch(after) else f"{margin}{ticks}\n{margin}{after}"
    if _LIST_MARKER.fullmatch(before):
        return f"{margin}{' ' * len(before)}{ticks}{after}"
    word = after.strip()
    if _COMMENT.search(before) or (word and not word.isalnum() and not word.startswith("</")):
        return line
    if word.isalnum():
        return f"{margin}{before}\n{margin}{ticks}{word}"
    # A closing fence after a line of code is not part of that line's indentation.
    return f"{margin}{before}\n{margin[: margin.rfind('>') + 1]}{ticks}\n{word}"


def _fence_at_any_depth(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """markdown-it's fence rule, freed from list structure, since models indent lists as they please.

    A fence that is indented well past the opening one still belongs to the code, as in a docstring.
    """
    indent = state.sCount[start]
    state.is_code_block = lambda line: state.sCount[line] >= indent + _CODE_INDENT  # type: ignore[method-assign]
    # At 0 the rule leaves the code's own indentation alone, which need not match the fence's.
    state.sCount[start] = 0
    found = fence(state, start, end, silent)
    state.sCount[start] = indent
    return found


def _skip_line(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Stands in for the paragraph rule, since prose is of no interest."""
    if not silent:
        state.line = start + 1
    return True


def _parser(*rules: str) -> MarkdownIt:
    parser = MarkdownIt("zero", {"maxNesting": _MAX_QUOTE_DEPTH + 1}).enable(rules)
    parser.core.ruler.enableOnly(["block"])
    parser.block.ruler.at("fence", _fence_at_any_depth)
    # Any line without ">" ends a quote. Markdown's look-ahead for more of it would take quadratic time.
    parser.block.ruler.at("paragraph", _skip_line, {"alt": ["blockquote"]})
    return parser


_FENCES = _parser("fence", "blockquote")
_INDENTED = _parser("code")
