"""Takes off the Markdown and LaTeX that models put around an answer."""

# From the outermost to the innermost.
_PAIRS = (
    ("**", "**"),
    ("```", "```"),
    ("`", "`"),
    ("$$", "$$"),
    ("$", "$"),
    (r"\(", r"\)"),
    (r"\[", r"\]"),
    (r"\boxed{", "}"),
    (r"\text{", "}"),
)


def without_markup(answer: str) -> str:
    """What stands inside bold, code, math or a box, without a full stop after it."""
    text = answer.strip().removesuffix(".")
    for opener, closer in _PAIRS:
        if text.startswith(opener) and text[len(opener) :].endswith(closer):
            text = text[len(opener) : -len(closer)].strip().removesuffix(".")
    return text
