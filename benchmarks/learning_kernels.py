"""The kernels that learning.py's model starts from: right and wrong, quick and slow.

A reply is five pieces, and each piece is one token, so the model chooses a formula and a block size.
"""

import json
import random
from pathlib import Path

from trainer.run.episodes import Episode, LoggedTurn

# For each task: its inputs, the right formula, one that is wrong, and one that does not compile.
FORMULAS = {
    "starter/relu": ("x", "tl.maximum(x, 0.0)", "tl.abs(x)", "tl.relu(x)"),
    "starter/gelu": ("x", "0.5 * x * (1.0 + tl.erf(x * 0.70710678))", "x * tl.sigmoid(x)", "tl.gelu(x)"),
    "starter/softplus": (
        "x",
        "tl.maximum(x, 0.0) + tl.log(1.0 + tl.exp(-tl.abs(x)))",
        "tl.log(1.0 + tl.abs(x))",
        "tl.softplus(x)",
    ),
    "starter/swiglu": ("xy", "x * tl.sigmoid(x) * y", "tl.sigmoid(x) * y", "tl.silu(x) * y"),
}
FORMULA_WEIGHTS = (0.35, 0.45, 0.2)
# From a block size to its share of the demonstrations. Small blocks leave most of the GPU idle.
BLOCK_WEIGHTS = {32: 0.3, 64: 0.45, 128: 0.15, 1024: 0.1}


def pieces(inputs: str, formula: str, block: int) -> list[str]:
    names = ", ".join(inputs)
    pointers = ", ".join(f"{name}_ptr" for name in inputs)
    loads = "".join(f"    {name} = tl.load({name}_ptr + offsets, mask=mask)\n" for name in inputs)
    head = f"""```python
import torch
import triton
import triton.language as tl


@triton.jit
def kernel({pointers}, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
{loads}"""
    middle = f"""    tl.store(out_ptr + offsets, out, mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, {names}):
        out = torch.empty_like(x)
        arguments = ({names}, out, x.numel())
"""
    tail = """        kernel[(triton.cdiv(x.numel(), block),)](*arguments, BLOCK=block)
        return out
```"""
    return [head, f"    out = {formula}\n", middle, f"        block = {block}\n", tail]


def every_piece() -> list[str]:
    return sorted(
        {
            piece
            for inputs, *formulas in FORMULAS.values()
            for formula in formulas
            for block in BLOCK_WEIGHTS
            for piece in pieces(inputs, formula, block)
        }
    )


def demonstrations(prompts: dict[str, str], per_task: int, seed: int) -> list[Episode]:
    draws = random.Random(seed)
    episodes = []
    for task_id, (inputs, *formulas) in FORMULAS.items():
        for _ in range(per_task):
            [formula] = draws.choices(formulas, FORMULA_WEIGHTS)
            [block] = draws.choices(list(BLOCK_WEIGHTS), list(BLOCK_WEIGHTS.values()))
            reply = "".join(pieces(inputs, formula, block))
            episodes.append(Episode(task_id=task_id, prompt=prompts[task_id], turns=(LoggedTurn(reply),)))
    return episodes


def write_mock_script(path: Path) -> Path:
    """Made-up verdicts, to try the benchmark without a GPU. Anything but a right formula is wrong."""
    rules: list[dict[str, object]] = []
    for inputs, right, _, broken in FORMULAS.values():
        rules.append({"contains": broken, "stage": "compile"})
        for block in BLOCK_WEIGHTS:
            code = "".join(pieces(inputs, right, block)[1:4])
            rules.append({"contains": code, "speedup": min(1.0, block / 256)})
    path.write_text("\n".join(map(json.dumps, [*rules, {"stage": "correctness"}])))
    return path
