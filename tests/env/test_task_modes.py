"""Precision, backward, workloads and sibling modules, in an episode and in its prompt."""

import ast
import random

import pytest

from env_service.kernel.prompt import prompt_values
from kernel_env.precheck.rules import precheck
from kernel_env.replies import fenced
from kernel_env.task_text import shown_source, task_digest
from kernel_env.v1.evaluator_pb2 import GetCapabilitiesResponse
from kernel_env.v1.kernel_pb2 import KernelState
from kernel_env.v1.task_pb2 import (
    PRECISION_BF16,
    PRECISION_FP16,
    KernelTask,
    TaskDescription,
    TensorSpec,
    WorkloadDescription,
)
from tests.env.support import KERNEL, RELU, TASK, WatchedEvaluator, reply

SHOWN = TASK + 'WORKLOADS = [{}, {"rows": 7}]\n'
SEVERAL = SHOWN + 'HIDDEN_WORKLOADS = [{"rows": 9001}]\n'


def prompt(task, **described):
    description = TaskDescription(**described)
    return prompt_values(task, description, GetCapabilitiesResponse(), KernelState(), 1)["default"]


def workload(name, rows, hidden=False):
    inputs = [TensorSpec(name="input 0", dtype="float32", shape=[rows])]
    return WorkloadDescription(name=name, hidden=hidden, inputs=inputs)


def test_an_episode_keeps_its_precision_and_backward_over_a_restart(service, tmp_path):
    store, evaluator = tmp_path / "episodes.sqlite", WatchedEvaluator()
    with service(evaluator, store=store) as env:
        plain = env.reset(RELU)
    with service(evaluator, store=store, precision=PRECISION_BF16, backward=True) as env:
        described = env.describe_environment()
        assert (described.precision, described.backward) == (PRECISION_BF16, True)
        named, own = env.reset(RELU), env.reset(task_source=TASK)
        assert "Precision: bf16" in named.text and "torch.autograd.Function" in own.text
    with service(evaluator, store=store, precision=PRECISION_FP16) as env:
        for first in (plain, named, own, env.reset(RELU)):
            env.step(first, reply())
    assert [(request.task.precision, request.task.backward) for request in evaluator.requests] == [
        (0, False),
        (PRECISION_BF16, True),
        (PRECISION_BF16, True),
        (PRECISION_FP16, False),
    ]


def test_no_template_can_show_the_hidden_workloads_and_the_client_still_gets_them(start, tmp_path):
    (tmp_path / "prompt").write_text("{{ source }} {{ fenced_source }} {{ workloads }} {{ default }}")
    (tmp_path / "feedback").write_text("{{ source }} {{ default }}")
    templates = {"prompt_template": tmp_path / "prompt", "feedback_template": tmp_path / "feedback"}
    env = start(evaluator := WatchedEvaluator(), **templates)
    first = env.reset(task_source=SEVERAL)
    second = env.step(first, reply())
    for text in (first.text, second.text):
        assert SHOWN.strip() in text and "9001" not in text
    assert first.kernel.task_source == evaluator.requests[0].task.source == SEVERAL
    results = [(each.name, each.hidden, each.speedup) for each in second.kernel.verdict.workloads]
    assert results == [("", False, 1), ("rows=7", False, 1), ("", True, 1)]


def test_the_prompt_gives_shown_workloads_and_modules_and_what_varies():
    modules = {"sizes": "rows = 3\nHIDDEN_WORKLOADS = [{'rows': 9001}]\n"}
    text = prompt(
        KernelTask(source=TASK, modules=modules, backward=True),
        workloads=[workload("", 16), workload("rows=7", 7), workload("rows=9001", 9001, hidden=True)],
        gradients=["input 0", "norm.weight"],
        readable_inputs=["input 1"],
        varies_floats=True,
    )
    for part in (
        "Workload 1: the task's own sizes\n  Inputs: input 0: float32[16]\n",
        "Workload 2: rows=7\n  Inputs: input 0: float32[7]\nOther workloads are judged too",
        "geometric mean",
        "`sizes`, which the task can import and your code can't:\n\n" + fenced("rows = 3"),
        "gradients of input 0, norm.weight.",
        "The exception is input 1,",
        "float arguments of `forward` are varied",
    ):
        assert part in text
    assert "9001" not in text and "without gradients" not in text


def test_the_prompt_of_one_shape_names_no_workload_and_that_of_many_stays_short():
    task, one = KernelTask(source=TASK), workload("", 16)
    assert prompt(task, inputs=one.inputs, workloads=[one]) == prompt(task, inputs=one.inputs)
    text = prompt(task, workloads=[workload(f"rows={rows}", rows) for rows in range(128)])
    assert text.count("Inputs:") == 8 and "has 120 more" in text and "Other workloads" not in text


def test_the_precheck_lets_by_a_backward_pass_and_reading_an_input():
    example = (
        prompt(KernelTask(source="pass", backward=True)).rpartition("```python\n")[2].partition("```")[0]
    )
    assert "Square.apply(x)" in example and precheck(example) is None
    assert precheck(example.replace("product(x, x, 1.0)", "x * x")) is None
    for read in ("int(x.max().item())", "max(x.tolist())"):
        assert precheck(KERNEL.replace("return relu(x)", f"return relu(x[: {read}])")) is None


HIDING = [
    "HIDDEN_WORKLOADS = [{'é': 9001}]",
    "# 9001 is odd.\nHIDDEN_WORKLOADS: list[dict] = [\n    {'n': 9001},  # 9001\n]  # 9001",
    "HIDDEN_WORKLOADS += [dict(n=9001)]",
    "HIDDEN_WORKLOADS = \\\n    [{'n': 9001}]",
    "for n in (9001, 3):\n    HIDDEN_WORKLOADS.append({'n': n})",
]
STAYING = [
    "rows = 'é\u2028\x0c'  # A comment.",
    "WORKLOADS = [{'n': 1}]",
    '"""HIDDEN_WORKLOADS = []\n# Not a comment."""',
    "@decorated\ndef f():\n    return HIDDEN_WORKLOADS",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_exactly_the_hidden_statements_are_cut(line_end):
    draws = random.Random(0)
    for _ in range(100):
        parts = [f"{part}\n".replace("\n", line_end) for part in draws.choices(HIDING + STAYING, k=5)]
        assert shown_source("".join(parts)) == "".join(part for part in parts if "9001" not in part)


def test_the_cut_keeps_a_neighbour_on_the_same_line_and_fails_closed():
    joined = shown_source("\ufeffa = 'é'; HIDDEN_WORKLOADS = [{'n': 9001}]; b = 2")
    assert ast.unparse(ast.parse(joined)) == "a = 'é'\npass\nb = 2"
    assert shown_source("a = (\nHIDDEN_WORKLOADS = [{'n': 9001}]") == "a = (\n"


def test_a_tasks_digest_covers_its_modules_in_any_order():
    def digest(**modules):
        return task_digest(KernelTask(source=TASK, modules=modules))

    assert digest(a="1", b="2") == digest(b="2", a="1")
    assert len({digest(), digest(a="1"), digest(a="2"), digest(b="1")}) == 4
