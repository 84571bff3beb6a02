import random
from textwrap import indent

import pytest

from env_service.kernel.code import code_blocks
from env_service.kernel.join_worker import join_needed
from env_service.reading.fences import MAX_FENCES, MAX_LINES, UnreadableReply
from kernel_env.replies import strip_thinking

THINKING = [
    ("<think>", "</think>"),
    ("<THINKING>", "</THINKING>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis<|message|>", "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>"),
    ("analysisWe need to answer. ", "assistantfinal"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n\n<|begin_of_solution|>"),
]
END_TOKENS = [
    *(
        "<|im_end|>",
        "<|im_end|>\n<|endoftext|>",
        "<|eot_id|>",
        "<|return|>",
        "<|end|>",
        "</s>",
        "<end_of_turn>",
    ),
    *("<seed:eos>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<|im_end|>\n<|im_start|>user\nANSWER: 1"),
]


def read_code(reply):
    return join_needed(code_blocks(reply))


def fenced(*blocks):
    return "\n\nAnd:\n\n".join(f"```python\n{block}\n```" for block in blocks)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("  no tags\n", "  no tags\n"),
        ("<think>hm</think>answer", "answer"),
        ("the template opened it</think>answer", "answer"),
        ("<think>a</think>draft<think>b</think>answer", "answer"),
        ("<think>never closed", ""),
        ("<think>a</think>draft<think>never closed", ""),
        ("<think></think>answer", "answer"),
        ("<think>so it is </think> the answer", " the answer"),
        ("<think>I end with <|im_end|> later</think>answer<|im_end|>", "answer"),
        ("<think>a</think>b. I used <think></think> tags.", "b. I used <think></think> tags."),
        ("b. It is in `<think>` and `</think>`.", "b. It is in `<think>` and `</think>`."),
        ("x = '</s>'  # no <think> here", "x = '</s>'  # no <think> here"),
        ("Let me see. <think> maybe 36", ""),
        ("We got 35.<|end|><|start|>assistant<|channel|>final<|message|>36<|return|>", "36"),
        ("<|channel|>commentary to=python<|message|>36<|call|>", ""),
        ("analysis of the table", "analysis of the table"),
    ],
)
def test_only_what_follows_the_thinking_counts(text, left):
    assert strip_thinking(text) == left


MODEL = "class ModelNew(Base):\n    def forward(self, x):\n        return kernel(x, BLOCK=4)"
KERNEL = "def kernel(x, BLOCK):\n    return x"
WHOLE = f"from torch import Base\n\n{KERNEL}\n\n{MODEL}"
USAGE = "x = randn(8)\nBLOCK = 2\nprint(ModelNew()(x))"

READINGS = {
    "the model before its usage": (fenced(WHOLE, USAGE), WHOLE),
    "the model before a usage that imports it": (fenced(WHOLE, "from mine import ModelNew"), WHOLE),
    "the model before a diff of it": (f"{fenced(WHOLE)}\n```diff\n class ModelNew(Base):\n+ 1\n```", WHOLE),
    "the last of two drafts": (fenced(WHOLE.replace("4", "3"), WHOLE), WHOLE),
    "no earlier fence that is not needed": (fenced(USAGE, "def kernel(...): ...", WHOLE), WHOLE),
    "the earlier fences that are needed": (
        fenced("from torch import Base", USAGE, KERNEL, MODEL),
        f"from torch import Base\n\n\n{KERNEL}\n\n\n{MODEL}",
    ),
    "the last draft of a needed fence": (fenced("def kernel(): 1", KERNEL, MODEL), f"{KERNEL}\n\n\n{MODEL}"),
    "what a needed fence needs": (
        fenced("import math", "N = math.e", "def kernel(): N", MODEL),
        f"import math\n\n\nN = math.e\n\n\ndef kernel(): N\n\n\n{MODEL}",
    ),
    "a needed fence with a syntax error": (fenced("def kernel(:", MODEL), f"def kernel(:\n\n\n{MODEL}"),
    "indented code in a fence": (fenced(indent(WHOLE, "    ")), WHOLE),
    "indented code alone": (indent(WHOLE, "  "), WHOLE),
    "indented code in prose": (f"Here:\n\n{indent(WHOLE, '    ')}\n\nUse it:\n\n    ModelNew()", WHOLE),
    "an indented fence around plain code": (f"1. Code:\n    ```python\n{WHOLE}\n    ```\n2. Done", WHOLE),
    "a fence on a list item's line": ("10. ```python\n    if a:\n        b\n    ```\nDone", "if a:\n    b"),
    "a fence in a quoted list": ("> - Code:\n>   ~~~py\n>   if a:\n>       b\n>   ~~~", "if a:\n    b"),
    "a fence after a heading": ("### Solution: ```python\na\n```", "a"),
    "a fence in a comment": ("```python\na  # no ```\nb\n```", "a  # no ```\nb"),
    "a fence in a string": ("```python\na = '```'\nb\n```", "a = '```'\nb"),
    "a closing fence after indented code": ("```python\nif a:\n    b```</answer>\nDone", "if a:\n    b"),
    "answer tags and no fence": (f"Sure.\n<answer>\n{WHOLE}\n</answer>", WHOLE),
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
    with pytest.raises(UnreadableReply, match="no answer outside its thinking"):
        read_code("<think>```python\na\n```")


def test_a_flood_of_fences_is_refused():
    with pytest.raises(UnreadableReply, match="fences"):
        read_code("```\n" * (MAX_FENCES + 1))
    with pytest.raises(UnreadableReply, match="lines"):
        read_code("```" + "\n" * (MAX_LINES + 1))


def test_any_text_around_a_final_block_leaves_it_readable():
    pieces = [
        "```",
        "```python",
        "```py",
        "````",
        "~~~",
        "> ",
        "- ",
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
        plain = noise.replace("think>", "")
        assert len("".join(read_code(plain).split())) <= len("".join(plain.split()))
