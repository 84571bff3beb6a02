"""The ways in which a reduction's programs go along its axis. In each, `length` is the axis's size."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from env_service.kernel_tasks.generator.solver.elementwise import Channel


@dataclass(frozen=True, kw_only=True)
class Walk:
    # Statements that place the program.
    start: Sequence[str]
    # Statements that give a block's `mask` and `offsets`, from its `index` along the axis.
    locate: Sequence[str]
    channel: Channel
    # Python that works out the sizes, and the names of those that the kernel takes.
    setup: Sequence[str]
    sizes: Sequence[str] = ("length",)
    grid: str
    # The shape of a block. With the constexprs beside BLOCK, it says how many elements that is.
    block_shape: str = "(BLOCK,)"
    blocks: dict[str, int] = field(default_factory=dict)
    # For a reduction that drops the axis: the result's shape, and the statement that stores `result`.
    reduced_shape: str = ""
    store_reduced: str = ""


def along_rows(length: str, channel: Channel, reduced_shape: str = "") -> Walk:
    """A program for each run of `length` neighbouring elements."""
    return Walk(
        start=["row = tl.program_id(0)"],
        locate=["mask = index < length", "offsets = row * length + index"],
        channel=channel,
        setup=[f"length = {length}"],
        grid="(x.numel() // length,)",
        reduced_shape=reduced_shape,
        store_reduced="tl.store(out_ptr + row, result)",
    )


def down_columns(channels_last: bool, strip: int) -> Walk:
    """Along axis 1. A program takes a strip of neighbouring columns, which keeps its loads coalesced."""
    return Walk(
        start=["item = tl.program_id(0)", "column = tl.program_id(1) * STRIP + tl.arange(0, STRIP)"],
        locate=[
            "mask = (index[:, None] < length) & (column[None, :] < columns)",
            "offsets = (item * length + index[:, None]) * columns + column[None, :]",
        ],
        channel=(
            Channel("column[None, :]", "channel < columns")
            if channels_last
            else Channel("index[:, None]", "channel < length")
        ),
        setup=["length, columns = x.shape[1], x.shape[2:].numel()"],
        sizes=("length", "columns"),
        grid=f"(x.shape[0], triton.cdiv(columns, {strip}))",
        block_shape="(BLOCK, STRIP)",
        blocks={"STRIP": strip},
        reduced_shape="x.shape[0], *x.shape[2:]",
        store_reduced="tl.store(out_ptr + item * columns + column, result, mask=column < columns)",
    )


def through_the_batch() -> Walk:
    """A program for each channel, which visits that channel's pixels in every item of the batch."""
    return Walk(
        start=[],
        locate=[
            "mask = index < length",
            "offsets = (index // pixels * channels + tl.program_id(0)) * pixels + index % pixels",
        ],
        channel=Channel("tl.program_id(0)", mask=""),
        setup=["channels, pixels = x.shape[1], x.shape[2:].numel()", "length = x.shape[0] * pixels"],
        sizes=("length", "channels", "pixels"),
        grid="(channels,)",
    )
