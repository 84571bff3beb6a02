"""How to draw integer inputs that have a structure: ragged offsets, page tables, slots and experts.

Neither schema says what an integer means, so it is told from the names, shapes and constraints in use.
"""

import re
from dataclasses import dataclass

from env_service.kernel_tasks.published.schema import Definition, Tensor

_OFFSETS = re.compile(r"indptr$|^cu_seqlens")
_PAGE_IDS = re.compile(r"(kv|page)_(indices|ids)")
_PAGE_TABLE = re.compile(r"(block|page)_tables?")
_LENGTHS = re.compile(r"(kv_|seq_|context_|cache_seq)lens")
_EXPERT_IDS = re.compile(r"(topk|expert)_(ids|idx|indices)|selected_experts")
_SLOTS = re.compile(r"state\w*_indices")


@dataclass(frozen=True)
class IndexDraw:
    # A Python expression over the axes, the functions in index_helpers.py.txt and earlier inputs.
    code: str
    # What the sizes must satisfy for the values to be valid.
    needs: tuple[str, ...] = ()
    # Whether the values say how much work there is, so that captured ones are better than drawn ones.
    is_lengths: bool = False
    # Whether `code` reads other inputs.
    comes_last: bool = False


class IndexDraws:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._inputs = definition.inputs
        self._page_ids = self._input_named(_PAGE_IDS.pattern, rank=1)
        self._last_page = self._input_named(r"\w*last_page_len", rank=1)
        caches = [tensor for name, tensor in self._inputs.items() if "cache" in name and len(tensor.axes) > 2]
        self.pages = caches[0].axes[0] if caches else None
        self.page_size = "page_size" if "page_size" in definition.axes else "1"
        # For each input of offsets, the axis that its last value equals.
        self.totals = {
            name: total
            for name, tensor in self._inputs.items()
            if len(tensor.axes) == 1 and tensor.dtype.startswith("int") and (total := self._total_of(name))
        }
        self.keys = next((name for name in self.totals if re.search(r"^kv_|_kv?$", name)), None)
        self._queries = next((name for name in self.totals if re.search(r"^qo?_|_q$", name)), None)

    def of(self, name: str) -> IndexDraw | None:
        """None for an input whose meaning is not known."""
        tensor = self._inputs[name]
        if name in self.totals:
            return self._offsets(name, tensor.axes[0])
        if self.pages and (draw := self._into_pages(name, tensor, self.pages)):
            return draw
        match tensor.axes:
            case [count] if _SLOTS.search(name) and (pool := self._rows_of(r"\w*state\w*")):
                return IndexDraw(f"random_ids({count}, {pool})", (f"{count} <= {pool}",))
            case [*_] if name in ("positions", "position_ids") and (pool := self._rows_of(r"\w*cos\w*")):
                return IndexDraw(f"torch.randint({pool}, {shape_code(tensor)})")
            case [_] if name == "top_k" and (probs := self._input_named("probs|logits", rank=2)):
                return IndexDraw(
                    f"torch.randint(1, min(100, {self._inputs[probs].axes[1]}) + 1, {shape_code(tensor)})"
                )
            case [rows, count] if _EXPERT_IDS.fullmatch(name) and "num_experts" in self._definition.axes:
                code = f"random_rows_of_ids({rows}, {count}, num_experts)"
                if "16 bits" in (tensor.description or ""):
                    # The low half is the expert's weight: these are the bfloat16 numbers from 1/32 to 1/2.
                    code = f"({code} * 65536 + torch.randint(0x3D00, 0x3F00, ({rows}, {count})))"
                return IndexDraw(code, (f"{count} <= num_experts",))
        return None

    def _into_pages(self, name: str, tensor: Tensor, pages: str) -> IndexDraw | None:
        page_size, table = self.page_size, self._input_named(_PAGE_TABLE.pattern, rank=2)
        match tensor.axes:
            case [count] if name == self._page_ids:
                return IndexDraw(f"random_ids({count}, {pages})")
            case [count] if name == self._last_page:
                least = "1"
                if self._queries and self.keys:
                    # The last pages must be full enough to leave a key for every query.
                    spare = f"{self.totals[self.keys]} * {page_size} - {self.totals[self._queries]}"
                    least = f"max(1, {page_size} - ({spare}) // {count})"
                return IndexDraw(f"torch.randint({least}, {page_size} + 1, ({count},))", is_lengths=True)
            case [rows, count] if name == table:
                return IndexDraw(f"random_ids({rows} * {count}, {pages}).view({rows}, {count})")
            case [count] if table and _LENGTHS.fullmatch(name):
                most = f"{self._inputs[table].axes[1]} * {page_size}"
                return IndexDraw(f"torch.randint(1, {most} + 1, ({count},))", is_lengths=True)
            case [rows, count] if name == "sparse_indices":
                code = f"random_rows_of_ids({rows}, {count}, {pages} * {page_size})"
                is_padded = "-1" in (tensor.description or "")
                return IndexDraw(
                    f"padded({code})" if is_padded else code, (f"{count} <= {pages} * {page_size}",)
                )
            case [rows, tokens, heads, width] if "fp8" in name and "deep_gemm" in (tensor.description or ""):
                code = f"random_fp8_pages({rows}, {tokens} * {heads}, {width}).view{shape_code(tensor)}"
                return IndexDraw(code, (f"{width} > 4",))
        return None

    def _offsets(self, name: str, length: str) -> IndexDraw:
        total = self.totals[name]
        needs = (f"2 <= {length} <= {total} + 1",)
        if name != self._queries or not self.keys:
            return IndexDraw(f"random_offsets({length}, {total})", needs, is_lengths=True)
        # Under a causal mask, a query without a key of its own would attend to nothing.
        lengths, keys = f"{self.keys}.diff()", self.totals[self.keys]
        if self._page_ids and self._last_page:
            lengths = f"({lengths} - 1) * {self.page_size} + {self._last_page}[: {length} - 1]"
        elif self._page_ids:
            lengths = f"{lengths} * {self.page_size}"
        room = f"{keys} * {self.page_size}" if self._page_ids else keys
        code = f"offsets_within({lengths}, {total})"
        return IndexDraw(code, (*needs, f"{total} <= {room}"), is_lengths=True, comes_last=True)

    def _total_of(self, name: str) -> str | None:
        last = rf"{name}\[-1\](?:\.item\(\))?"
        for constraint in self._definition.constraints or ():
            found = re.fullmatch(rf"(\w+)=={last}|{last}==(\w+)", constraint.replace(" ", ""))
            if found and (axis := found[1] or found[2]) in self._definition.axes:
                return axis
        # SOL-ExecBench's copies of FlashInfer-Bench's definitions have lost their constraints.
        if not _OFFSETS.search(name):
            return None
        if re.search(r"^kv_|_kv?$", name):
            packed = self._page_ids or self._input_named("k|key")
        else:
            packed = self._input_named(r"q|query|q_nope|x|hidden_states")
        axis = self._inputs[packed].axes[0] if packed else None
        return axis if axis in self._definition.variables and "batch" not in axis else None

    def _input_named(self, pattern: str, rank: int | None = None) -> str | None:
        named = (name for name, tensor in self._inputs.items() if tensor.axes and re.fullmatch(pattern, name))
        return next((name for name in named if rank in (None, len(self._inputs[name].axes))), None)

    def _rows_of(self, pattern: str) -> str | None:
        """The first axis of the first float table with such a name."""
        tables = {name: each for name, each in self._inputs.items() if each.is_float and len(each.axes) > 1}
        return next((each.axes[0] for name, each in tables.items() if re.fullmatch(pattern, name)), None)


def shape_code(tensor: Tensor) -> str:
    return f"({', '.join(tensor.axes)}{',' if len(tensor.axes) == 1 else ''})"
