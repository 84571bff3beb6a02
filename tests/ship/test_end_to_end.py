"""`optimize` with the real evaluator exports a kernel whose own test passes, without kernel-env."""

import json
import subprocess
import sys

import pytest
import torch

from kernel_env.replies import fenced

TASK = """import torch


class Model(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(columns))
        self.bias = torch.nn.Parameter(torch.zeros(columns))

    def forward(self, x):
        return torch.relu(x * self.weight * 2 + self.bias)


rows, columns = 8192, 4096
INTERPRETER_SIZES = {"rows": 4, "columns": 256}


def get_inputs():
    return [torch.randn(rows, columns)]


def get_init_inputs():
    return [columns]
"""

# It renames and folds the weights, and takes the input to be contiguous and a whole number of blocks.
KERNEL = """import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, scale_ptr, shift_ptr, out_ptr, COLUMNS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    y = tl.load(x_ptr + at) * tl.load(scale_ptr + at % COLUMNS) + tl.load(shift_ptr + at % COLUMNS)
    tl.store(out_ptr + at, tl.maximum(y, 0.0))


class ModelNew(torch.nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.randn(columns))
        self.shift = torch.nn.Parameter(torch.zeros(columns))
        self.register_buffer("scale", self.gain.detach() * 2)

    def forward(self, x):
        out = torch.empty_like(x)
        kernel[(x.numel() // 1024,)](x, self.scale, self.shift, out, x.shape[1])
        return out
"""
# Runs a module as `python -m` does, where no package of kernel-env can be imported.
WITHOUT_KERNEL_ENV = """import runpy, sys
sys.modules.update(dict.fromkeys(["kernel_env", "env_service", "evaluator_service", "trainer"]))
runpy.run_module("kernel_affine.test_kernel", run_name="__main__", alter_sys=True)
"""
ON_A_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("gpus", ["none", pytest.param("0", marks=ON_A_GPU)], ids=["interpreter", "gpu"])
def test_the_exported_kernel_passes_its_own_test(gpus, cli, endpoint, out, tmp_path, monkeypatch):
    (tmp_path / "affine.py").write_text(TASK)
    wrong = KERNEL.replace("tl.maximum(y, 0.0)", "y")
    endpoint.answer = lambda request: fenced(KERNEL if "stage=correctness" in request.prompt else wrong)
    flags = ["--base-url", endpoint.url, "--model", "scripted", "--out", out, "--lines", 1, "--turns", 2]
    print(cli("optimize", tmp_path / "affine.py", *flags, "--gpus", gpus, "--cache-dir", tmp_path / "cache"))
    winner = json.loads((out / "result.json").read_text())["winner"]
    assert len(set(winner["seeds"])) == 3

    if gpus == "none":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    own = subprocess.run([sys.executable, "-c", WITHOUT_KERNEL_ENV], cwd=out, capture_output=True, text=True)
    print(own.stderr, own.stdout)
    assert own.returncode == 0 and "Ran 8 tests" in own.stderr
    assert "test_a_shape_that_was_never_judged) ... ok" in own.stderr
    assert "In eval() it runs the kernel" in own.stdout
    if gpus != "none":
        assert "skipped" not in own.stderr and "Wall clock on" in own.stdout
        assert winner["speedup"] > 1 and winner["speedup_over_compile"] > 0
