"""Solutions to generated tasks. `test_starters.py` takes some through the evaluator."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from env_service.kernel_tasks.generator.compose import generate
from env_service.kernel_tasks.generator.draft import elements_in
from env_service.kernel_tasks.generator.solver.module import solve
from env_service.kernel_tasks.generator.solver.style import Style
from kernel_env.precheck.rules import precheck

PLAIN = Style(fused=True, block=1024, loops=False, own_matmul=False, launchers=False)


@pytest.fixture(scope="module")
def tasks(generated_tasks):
    return generated_tasks[:900]


def kinds_in(task, solution):
    """Its operators, and the ways in which its reductions and norms are written."""
    is_loop, is_strip = "range(0, length" in solution, "STRIP" in solution
    kinds = {re.sub(r"^Sequence|^Spatial|.*Conv.*", "", name) for name in task.draft.names}
    if task.draft.steps[-1].axis:
        kinds.add((is_strip, is_loop, task.draft.channels_last, "CumSum" in task.id))
    return kinds | {(word, is_loop) for word in ("norm_weight", "linear_bias") if word in solution}


def cost_of(task):
    """The interpreter's work is a fixed part, and a part for each element."""
    sizes = task.workloads.hidden_small
    return 500 + sizes["batch_size"] * sum(elements_in(shape, sizes) for shape in task.draft.tensors)


def test_every_task_gets_the_same_solution_each_time_and_styles_vary(tasks):
    solutions = [solve(task) for task in tasks]
    assert [solve(task) for task in generate(9)] == solutions[:9]
    assert {precheck(solution) for solution in solutions[:60]} == {None}
    for mark in ("def triton_", "x = out", "BLOCK=128", "BLOCK=4096", "tl.dot", "range(0, length"):
        assert 0.03 < sum(mark in solution for solution in solutions) / len(tasks) < 0.7, mark


def test_a_fused_solution_has_one_kernel_at_level_1_and_an_unfused_one_a_kernel_for_each_operator(tasks):
    for task in tasks[:150:3]:
        assert solve(task, replace(PLAIN, fused=False)).count("@triton.jit") == len(task.draft.steps)
        assert solve(task, PLAIN).count("@triton.jit") == 1 or "Pool" in task.id


def test_solutions_that_cover_every_operator_compute_what_their_tasks_do(tasks, tmp_path):
    rng = Random(0)
    solved = [(task, solve(task, replace(Style.draw(rng), block=1024))) for task in tasks]
    kinds = [kinds_in(*pair) for pair in solved]
    costs = [cost_of(task) for task in tasks]
    uncovered, jobs = set().union(*kinds), []
    while uncovered:
        best = max(range(len(solved)), key=lambda index: len(kinds[index] & uncovered) / costs[index])
        uncovered -= kinds[best]
        task, solution = solved[best]
        # Blocks so small that loops go round more than once at the interpreter's sizes.
        solution = re.sub(r"(?s)(\blength,(?:(?!BLOCK).)*BLOCK=)\d+", r"\g<1>16", solution)
        (path := tmp_path / f"{Path(task.id).name}.py").write_text(solution)
        jobs.append((task.source, str(path)))
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("interpret_solutions.py")],
        input=json.dumps(jobs).encode(),
        env=os.environ | {"TRITON_INTERPRET": "1"},
    )
    errors = json.loads(printed)
    assert len(errors) == len(jobs) > 10
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}
