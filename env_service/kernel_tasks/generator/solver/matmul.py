"""A linear layer as a tiled kernel, with elementwise operators as its epilogue."""

from collections.abc import Sequence

from env_service.kernel_tasks.generator.render import block
from env_service.kernel_tasks.generator.solver import elementwise
from env_service.kernel_tasks.generator.solver.elementwise import Channel, Elementwise
from env_service.kernel_tasks.generator.solver.kernel import Core, Kernel
from env_service.kernel_tasks.generator.solver.style import Style


class Linear(Core):
    """Its one argument is `weight`. A bias is left to the epilogue."""

    def kernel(self, before: Sequence[Elementwise], after: Sequence[Elementwise], style: Style) -> Kernel:
        rows, columns = (32, 32) if style.small_blocks else (128, 64)
        return Kernel(
            body=[
                "row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]",
                "column = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]",
                "x = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)",
                block(
                    "for start in range(0, k, BLOCK_K)",
                    "inner = start + tl.arange(0, BLOCK_K)",
                    "a_mask = (row < m) & (inner[None, :] < k)",
                    "b_mask = (inner[:, None] < k) & (column < n)",
                    "a = tl.load(x_ptr + row * k + inner[None, :], mask=a_mask, other=0.0)",
                    "b = tl.load(weight_ptr + column * k + inner[:, None], mask=b_mask, other=0.0)",
                    "x = tl.dot(a, b, x)",
                ),
                "offsets = row * n + column",
                "mask = (row < m) & (column < n)",
                *elementwise.apply(after, Channel("column", "column < n")),
                "tl.store(out_ptr + offsets, x, mask=mask)",
            ],
            setup=["n, k = {weight}.shape", "m = x.numel() // k", "out = x.new_empty(*x.shape[:-1], n)"],
            grid=f"(triton.cdiv(m, {rows}), triton.cdiv(n, {columns}))",
            sizes={name: name for name in "mnk"},
            blocks={"BLOCK_M": rows, "BLOCK_N": columns, "BLOCK_K": 32},
            warps=4 if style.small_blocks else 8,
        )
