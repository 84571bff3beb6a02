"""Finds the code in a model's reply."""

from collections.abc import Iterator

from kernel_env.replies import strip_thinking

MAX_FENCES = 2_000
_FENCE = "```"
_PYTHON = ("python", "py", "python3")


class UnreadableReply(Exception):
    """Its message is for the model."""


def clean(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def read_code(reply: str) -> str:
    """The last Python fence, else the last plain one, else the last of any kind, else the whole answer."""
    answer = clean(strip_thinking(reply))
    if not answer and "<think>" in reply.rpartition("</think>")[2]:
        raise UnreadableReply("The reply never closes <think>, so it has no answer.")
    if answer.count(_FENCE) > MAX_FENCES:
        raise UnreadableReply(f"The reply has over {MAX_FENCES:,} code fences. Answer with one Python block.")
    last = {}
    for language, block in _blocks(answer):
        last[0 if language in _PYTHON else 2 if language else 1] = block
    return (last[min(last)] if last else answer).removeprefix("\ufeff").strip()


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each fenced block's language and text: Markdown's rules, and the slips that models make in them."""
    opener, language, indent, start = "", "", "", 0
    for line_start, before, ticks, after in _fence_lines(text):
        line_end = line_start + len(before) + len(ticks) + len(after)
        words = after.split(maxsplit=1)
        if not opener:
            # After prose, "```python" opens a block only if it ends the line.
            if "`" not in after and (not before.strip() or (len(words) == 1 and words[0].isalnum())):
                opener, language, start = ticks, words[0].lower() if words else "", line_end + 1
                indent = before.removesuffix(before.lstrip())
        elif len(ticks) >= len(opener) and _closes(before, after, len(indent)):
            yield language, _dedent(text[start : line_start + len(before)], indent)
            opener = ""
    if opener:
        yield language, _dedent(text[start:], indent)


def _dedent(block: str, indent: str) -> str:
    """A block inside a list item is indented as its fence is."""
    if indent and block.lstrip("\n").startswith(indent):
        return f"\n{block}".replace(f"\n{indent}", "\n")
    return block


def _closes(before: str, after: str, opener_indent: int) -> bool:
    if before.strip():
        return not after.strip() and "#" not in before
    # One that is indented further, or that names a language, belongs to the code, as in a docstring.
    return len(before) < opener_indent + 4 and not after[:1].strip()


def _fence_lines(text: str) -> Iterator[tuple[int, str, str, str]]:
    """For each line with a fence: where it starts, the text before the backticks, those, and the rest."""
    end = 0
    while (found := text.find(_FENCE, end)) >= 0:
        start = text.rfind("\n", 0, found) + 1
        if (end := text.find("\n", found)) < 0:
            end = len(text)
        after = text[found:end].lstrip("`")
        yield start, text[start:found], text[found : end - len(after)], after
