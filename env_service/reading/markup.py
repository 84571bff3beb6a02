"""Takes off the tags, Markdown and LaTeX that models put around an answer."""

import re

from env_service.reading.fences import fenced_blocks

_ANSWER_TAGS = re.compile(r"<answer>((?:[^<]++|<(?!/?answer>))*+)</answer>", re.IGNORECASE)
# What stands between the tags when a model only writes about them.
_PLACEHOLDERS = ("", "...", "\N{HORIZONTAL ELLIPSIS}", "and", "` and `", "value", "expression")
# From the outermost to the innermost.
_PAIRS = (
    ("<|begin_of_box|>", "<|end_of_box|>"),
    ("**", "**"),
    ("```", "```"),
    ("`", "`"),
    ("$$", "$$"),
    ("$", "$"),
    (r"\(", r"\)"),
    (r"\[", r"\]"),
    (r"\boxed{", "}"),
)
_LATEX_TEXT = re.compile(r"\\(?:text(?:bf|tt|it|rm)?|math(?:bf|rm))\{([^{}]*+)\}")
_LATEX_SPACE = re.compile(r"\\(?:[,;:! ]|q?quad\b)")
_ESCAPED = re.compile(r"\\([$%&#_*])")
_PLAIN_FORMS = str.maketrans(
    {
        # Full-width forms. Unicode's NFKC would do these, but it also turns 5² into 52.
        **{chr(0xFEE0 + code): chr(code) for code in range(ord("!"), ord("~") + 1)},
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),  # Hyphens, dashes, minus.
        **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u201c\u201d", '"'),
        "\N{IDEOGRAPHIC COMMA}": ",",
        "\N{IDEOGRAPHIC FULL STOP}": ".",
        "\N{ZERO WIDTH SPACE}": "",
    }
)


def tagged_answer(text: str) -> str | None:
    """What stands in the last `<answer>` tags that hold something. None if there are no such tags."""
    found: list[str] = _ANSWER_TAGS.findall(text)
    filled = (each for each in reversed(found) if each.strip() not in _PLACEHOLDERS)
    return next(filled, "" if found else None)


def plain_characters(text: str) -> str:
    """The text with typeset dashes, quotes, spaces and full-width forms as a keyboard types them."""
    return text if text.isascii() else text.translate(_PLAIN_FORMS)


def without_markup(answer: str) -> str:
    """What stands inside a fence, bold, code, math or a box, in plain characters and with no full stop."""
    text = plain_characters(answer).strip()
    if text.startswith(("```", "~~~")) and "\n" in text and len(blocks := fenced_blocks(text)) == 1:
        text = blocks[0].code
    text = _LATEX_SPACE.sub(" ", _LATEX_TEXT.sub(r"\1", text)).replace("{,}", ",").strip().removesuffix(".")
    for opener, closer in _PAIRS:
        if text.startswith(opener) and text[len(opener) :].endswith(closer):
            inside = text[len(opener) : -len(closer)]
            # In "**a** = **b**" the outer marks are not a pair.
            if opener not in _ESCAPED.sub("", inside):
                text = inside.strip().removesuffix(".")
    return _ESCAPED.sub(r"\1", text)
