import random

import pytest

from env_service.kernel.code import MAX_FENCES, UnreadableReply, read_code
from kernel_env.replies import strip_thinking


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("  no tags\n", "  no tags\n"),
        ("<think>hm</think>answer", "answer"),
        ("the template opened it</think>answer", "answer"),
        ("<think>a</think>draft<think>b</think>answer", "answer"),
        ("<think>never closed", ""),
        ("<think>a</think>draft<think>never closed", ""),
    ],
)
def test_only_what_follows_the_thinking_counts(text, left):
    assert strip_thinking(text) == left


READINGS = {
    "the last python fence": ("```python\na\n```\nor\n```python\nb\n```", "b"),
    "a py fence": ("```py\na\n```", "a"),
    "another letter case, and more words": ("``` Python title=x.py\na\n```", "a"),
    "python before another language": ("```python\na\n```\nRun:\n```bash\nls\n```", "a"),
    "python before a plain fence": ("```python\na\n```\nOutput:\n```\n1\n```", "a"),
    "the last plain fence": ("```\na\n```\n```\nb\n```\n```bash\nls\n```", "b"),
    "not the prose between two fences": ("```bash\nls\n```\nprose\n```\nb\n```\nmore", "b"),
    "another language when there is nothing else": ("Here:\n```triton\na\n```", "a"),
    "an unclosed fence": ("```python\na\n```\n```python\nb\nc", "b\nc"),
    "no fence": ("\n  \na = 1\nb = 2\n\n", "a = 1\nb = 2"),
    "not a fence in the thinking": ("<think>\n```python\na\n```\n</think>b", "b"),
    "a fence right after the thinking": ("hm</think>```python\na\n```", "a"),
    "a fence that ends a line of prose": ("Here it is: ```python\na\n```", "a"),
    "not a mention of a fence": ("In a ```python block:\n```python\na\n```", "a"),
    "not an inline span": ("```x``` is it:\n```python\na\n```", "a"),
    "a closing fence after code": ("```python\nf(a)```\nDone.", "f(a)"),
    "a closing fence before prose": ("```python\na\n``` Done.", "a"),
    "a block in a list": ("1. Code:\n    ```python\n    if a:\n        b\n    ```", "if a:\n    b"),
    "a stray space before the fence": (" ```python\nif a:\n    b\n```", "if a:\n    b"),
    "a fence in a docstring": (
        '```python\ndef f():\n    """\n    ```python\n    f()\n    ```\n    """\n```',
        'def f():\n    """\n    ```python\n    f()\n    ```\n    """',
    ),
    "a longer fence around a shorter": ("````python\na\n```\nb\n````", "a\n```\nb"),
}


@pytest.mark.parametrize(("reply", "code"), READINGS.values(), ids=READINGS)
def test_the_code_is_found_also_with_crlf_and_a_bom(reply, code):
    assert read_code(reply) == code
    assert read_code("\ufeff" + reply.replace("\n", "\r\n")) == code


def test_unclosed_thinking_leaves_no_code():
    with pytest.raises(UnreadableReply, match="never closes <think>"):
        read_code("<think>```python\na\n```")


def test_a_flood_of_fences_is_refused():
    with pytest.raises(UnreadableReply, match="fences"):
        read_code("```\n" * (MAX_FENCES + 1))


def test_any_text_around_a_final_block_leaves_it_readable():
    pieces = [
        "```",
        "```python",
        "```py",
        "````",
        "`",
        "\n",
        "\r\n",
        " ",
        "x = 1",
        "<think>",
        "</think>",
        "é",
    ]
    rng = random.Random(0)
    for _ in range(2000):
        noise = "".join(rng.choices(pieces, k=rng.randrange(30)))
        assert read_code(f"{noise}</think>\n```python\nanswer = 42\n```\nBye.") == "answer = 42"
        plain = noise.replace("<think>", "")
        assert len(read_code(plain)) <= len(plain)
