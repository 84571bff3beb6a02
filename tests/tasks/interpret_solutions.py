"""Runs generated solutions beside their tasks, and prints each one's error. Needs TRITON_INTERPRET=1.

This covers every operator in the time that the evaluator needs to compile and try a few.
"""

import json
import runpy
import sys
from pathlib import Path

import torch


@torch.no_grad()
def error_of(task_source, solution_path):
    task = {}
    exec(task_source, task)
    task.update(task["HIDDEN_WORKLOADS"][0]["INTERPRETER_SIZES"])
    arguments, inputs = task["get_init_inputs"](), task["get_inputs"]()
    model, solution = task["Model"](*arguments), runpy.run_path(solution_path)["ModelNew"](*arguments)
    for weight in model.parameters():
        weight += 0.3 * torch.randn_like(weight)
    solution.load_state_dict(model.state_dict())
    expected, got = model(*inputs), solution(*inputs)
    return float((got - expected).norm() / expected.norm()) if got.shape == expected.shape else 1.0


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(json.dumps({Path(path).stem: error_of(source, path) for source, path in json.load(sys.stdin)}))
