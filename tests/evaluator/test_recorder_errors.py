"""A failure while recording has the right stage, the candidate's line, and nothing of the host."""

import sys
from pathlib import Path

import pytest

from kernel_env.verdicts import MAX_FEEDBACK_CHARS, stage_name
from tests.evaluator.support import DOUBLE, LAUNCH, candidate, line_of

HERE = "  # here"
HELPERS = """
@triton.jit
def inner(values):
    {inner}

@triton.jit
def outer(values):

    # A comment and an empty line.
    return inner(values)

"""


def in_forward(line):
    return candidate(f"{LAUNCH}{line}{HERE}\nreturn y")


def in_kernel(line):
    return candidate(top=DOUBLE.replace("    tl.store", f"    {line}{HERE}\n    tl.store"))


def in_helper(line):
    return candidate(top=HELPERS.format(inner=line + HERE) + DOUBLE.replace("values * 2", "outer(values)"))


def at_launch(arguments, grid="(1,)", top=DOUBLE):
    return candidate(f"y = torch.empty_like(x)\ndouble[{grid}]({arguments}){HERE}\nreturn y", top=top)


def defined_in_forward(definition, launch):
    return candidate(f"{definition}y = torch.empty_like(x)\n{launch}{HERE}\nreturn y")


CASES = {
    "an error at import": (candidate(top=f"{DOUBLE}\nimport nothing{HERE}"), "runtime", "No module named"),
    "an error in __init__": (candidate(init=f"1 / 0{HERE}"), "runtime", "ZeroDivisionError"),
    "an error inside torch": (in_forward("x @ x"), "runtime", "RuntimeError"),
    "what only compile() refuses": (in_forward("break"), "format", "SyntaxError: 'break' outside loop"),
    "item() of a result": (in_forward("y.sum().item()"), "runtime", "can't read device data"),
    "a branch on an input": (in_forward("1 if x[0, 0] > 0 else 2"), "runtime", "can't read device data"),
    "a boolean mask": (in_forward("x[x > 0]"), "runtime", "can't read device data"),
    "a random value": (in_forward("torch.rand(1).item()"), "runtime", "can't read device data"),
    "an operator off the list": (
        in_forward("torch.linalg.ldl_factor_ex(torch.ones(2, 2))"),
        "format",
        "is not allowed",
    ),
    "torch arithmetic": (in_forward("y = y + 1"), "format", "torch.add works on data"),
    "a missing argument": (at_launch("x, y, BLOCK=256"), "runtime", "double() missing 1 required"),
    "a grid too large": (at_launch("x, y, 9, BLOCK=256", "(1, 70000)"), "runtime", "over CUDA's limit"),
    "too many warps": (at_launch("x, y, 9, BLOCK=256, num_warps=64"), "compile", "num_warps=64"),
    "a tensor with no device": (
        at_launch("x, torch.empty(256), 9, BLOCK=256"),
        "runtime",
        "on the CPU",
    ),
    "a table computed on the CPU": (
        at_launch("(2 * torch.tensor([1, 2]))[1:].float(), y, 9, BLOCK=256"),
        "runtime",
        "on the CPU",
    ),
    "benchmarking on each call": (in_forward("triton.testing.do_bench(dict)"), "format", "benchmarked again"),
    "an unknown name": (in_kernel("values += nothing"), "compile", "nothing"),
    "a function that is elsewhere": (in_kernel("tl.tanh(values)"), "compile", "Use libdevice.tanh, after"),
    "a function that is nowhere": (in_kernel("tl.any(values > 0)"), "compile", "tl.max(mask.to(tl.int32))"),
    "a block indexed by a value": (in_kernel("values[n]"), "compile", "takes only None and `:`"),
    "a block indexed by a number": (in_kernel("values[0]"), "compile", "takes only None and `:`"),
    "a range of unknown size": (in_kernel("tl.arange(0, n)"), "compile", "as a tl.constexpr parameter"),
    "a break": (in_kernel("for _ in range(n): break"), "compile", "under an `if` or a mask"),
    "IR that the verifier refuses": (in_kernel("tl.load(source + offsets, offsets)"), "compile", "1-bit"),
    "a grid that is a number": (at_launch("x, y, 9, BLOCK=256", "4"), "runtime", "a tuple, such as (4,)"),
    "a tuner on plain Python": (
        in_forward("triton.autotune([], [])(lambda: 0)"),
        "runtime",
        "goes on a",
    ),
    "a config that is a dict": (
        at_launch("x, y, 9", top="@triton.autotune([{'BLOCK': 256}], [])\n" + DOUBLE),
        "runtime",
        "must be a triton.Config",
    ),
    "a bad range": (in_kernel("tl.arange(0, 3)"), "compile", "power of 2"),
    "a static assertion": (in_kernel("tl.static_assert(BLOCK < 2, 'too wide')"), "compile", "too wide"),
    "an error in Triton's library": (in_kernel("tl.sum(values, axis=3)"), "compile", "axis"),
    "an error two helpers down": (in_helper("return values + tl.arange(0, 8)"), "compile", "incompatible"),
    "an assertion two helpers down": (in_helper("tl.static_assert(False)"), "compile", "static_assert"),
    "a kernel made on each call": (
        defined_in_forward("again = triton.jit(double.fn)\n", "again[(1,)](x, y, 256, BLOCK=256)"),
        "format",
        "double is compiled again",
    ),
    "a tuner made on each call": (
        defined_in_forward(
            "again = triton.autotune([triton.Config({'BLOCK': n}) for n in (256, 512)], [])(double)\n",
            "again[(1,)](x, y, 256)",
        ),
        "format",
        "This kernel is tuned again",
    ),
}


def assert_fails_here(verdict, code, stage, words):
    assert stage_name(verdict.stage) == stage, verdict.feedback
    heading, place, message = verdict.feedback.split("\n", 2)
    number = line_of(code, HERE)
    assert (heading, place) == (f"stage={stage}", f"line {number}: {code.splitlines()[number - 1].strip()}")
    assert words in message
    assert_no_host_path(verdict.feedback)


def assert_no_host_path(feedback):
    for part in ("site-packages", "kernel-env-scratch", sys.prefix, str(Path(__file__).parents[2])):
        assert part not in feedback


@pytest.mark.parametrize(("code", "stage", "words"), CASES.values(), ids=CASES)
def test_a_failure_names_its_stage_line_and_cause(service, code, stage, words):
    assert_fails_here(service.evaluate(code), code, stage, words)


@pytest.mark.parametrize(("start", "newline"), [("", "\r\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_line_endings_and_a_bom_move_no_line(service, start, newline):
    code, stage, words = CASES["an error two helpers down"]
    assert_fails_here(service.evaluate(start + code.replace("\n", newline)), code, stage, words)


def test_what_the_advice_suggests_compiles(service):
    lines = [
        "from_libdevice = libdevice.tanh(values)",
        "any_is_set = tl.max((values > 0).to(tl.int32)) > 0",
        "picked = tl.sum(tl.where(offsets == n, values, 0.0))",
        "SIZE: tl.constexpr = BLOCK * 2",
        "tl.arange(0, SIZE)",
    ]
    code = "from triton.language.extra import libdevice\n" + in_kernel("\n    ".join(lines))
    verdict = service.evaluate(code, compile_only=True)
    assert stage_name(verdict.stage) == "compiled", verdict.feedback


def test_a_name_that_libdevice_lacks_is_a_compile_error(service):
    code = "from triton.language.extra import libdevice\n" + in_kernel("libdevice.relu(values)")
    assert stage_name(service.evaluate(code).stage) == "compile"


def test_characters_that_only_look_like_line_ends_move_no_line(service):
    code = "# \x0c \u2028 \x85\n" + in_kernel("tl.arange(0, 3)").replace("# here", "# here, é")
    assert f"line {line_of(code, HERE)}: tl.arange(0, 3)" in service.evaluate(code).feedback


def test_an_error_is_in_the_kernel_that_ran_not_in_one_that_starts_alike(service):
    code = in_kernel("tl.arange(0, 3)")
    code += "\nif False:\n    " + DOUBLE.replace("\n", "\n    ")
    assert_fails_here(service.evaluate(code), code, "compile", "power of 2")


@pytest.mark.parametrize(
    "line",
    [
        "from triton.language import nothing",
        "open(__import__('os').path.abspath('missing/file'))",
        "raise ValueError(repr(torch) + 'x' * 99999)",
    ],
)
def test_feedback_is_bounded_and_has_no_path_of_the_host(service, line):
    verdict = service.evaluate(in_forward(line))
    assert stage_name(verdict.stage) == "runtime"
    assert len(verdict.feedback) <= MAX_FEEDBACK_CHARS
    assert_no_host_path(verdict.feedback)


@pytest.mark.parametrize(("result", "words"), [("None", "NoneType"), ("y, '3'", "Tensor, str")])
def test_forward_must_return_tensors(service, result, words):
    assert f"it returned {words}" in service.rejection(candidate(f"{LAUNCH}return {result}")).message
