"""Which sizes a definition can be judged at, and sizes for one that comes without any."""

import ast
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from env_service.kernel_tasks.published.arithmetic import evaluate, is_broken, names_in, parse_expression
from env_service.kernel_tasks.published.index_draws import IndexDraws
from env_service.kernel_tasks.published.loops import Loops
from env_service.kernel_tasks.published.schema import Definition
from kernel_env.verdicts import MAX_READABLE_ELEMENTS

# Well under a plan's limit, since each operator is also recorded twice and replayed in every trial.
MAX_OPERATORS = 12_000
# Made-up sizes add at most this to the smallest tensors that the definition allows.
_MAX_ADDED_BYTES = 1 << 30
# The interpreter's limit also counts the reference's temporaries, which may be a few times this.
_MAX_INTERPRETER_BYTES = 8 << 20
# Under this the interpreter is quick, so constant axes keep their sizes.
_QUICK_BYTES = 1 << 20
_INTERPRETER_STEPS = ((1, 1), (2, 2), (2, 3), (3, 7))
# Sequences and tokens, growing, with odd sizes among them.
_STEPS = (
    *((2, 3), (3, 7), (4, 16), (5, 33), (8, 64), (7, 129), (16, 256), (13, 515)),
    *((16, 1024), (31, 2051), (32, 4096), (61, 8191), (64, 16384)),
)
_BATCH = re.compile(r"batch(_size)?|num_seqs|B|bs")
_POOL = re.compile(r"pool|cache")
_SMALLEST_WIDTH = 32


class Sizes:
    """`needs` adds to the definition's constraints. `indices` are the inputs that its reference may read."""

    def __init__(
        self, definition: Definition, draws: IndexDraws, needs: Iterable[str], indices: list[str]
    ) -> None:
        self._definition = definition
        self._draws = draws
        self._constraints = [*(definition.constraints or ()), *needs]
        self._indices = indices
        self._loops = Loops(definition)

    def why_invalid(self, given: Mapping[str, int]) -> str | None:
        """Why no valid inputs have these sizes."""
        try:
            sizes = self._definition.all_sizes(given)
        except ValueError as error:
            return str(error)
        if any(tensor.elements(sizes) == 0 for tensor in self._definition.inputs.values()):
            return "an input is empty"
        return next(
            (f"it needs {each[:200]!r}" for each in self._constraints if is_broken(each, sizes)), None
        )

    def can_be_recorded(self, given: Mapping[str, int]) -> bool:
        """Whether the reference's Python loops stay within the evaluator's limits."""
        if not self._loops.exist:
            return True
        sizes, inputs = self._definition.all_sizes(given), self._definition.inputs
        if any(inputs[name].elements(sizes) > MAX_READABLE_ELEMENTS for name in self._indices):
            return False
        first = next(iter(inputs.values()))
        leading = [sizes[axis] for axis in first.axes if axis in self._definition.variables] or [1]
        offsets = [inputs[name].elements(sizes) - 1 for name in self._draws.totals]
        # A loop over experts is as long at any size, so it rules none out.
        least = self._loops.operators(sizes | dict.fromkeys(self._definition.variables, 1), 1, 1)
        operators = self._loops.operators(sizes, (offsets or leading)[0], math.prod(leading))
        return operators <= max(least, MAX_OPERATORS)

    def weight(self, given: Mapping[str, int]) -> int:
        """Orders sizes by their work. A cache's unused pages are none."""
        sizes = self._definition.all_sizes(given)
        if self._draws.pages in self._definition.variables:
            used = sizes[self._draws.totals[self._draws.keys]] if self._draws.keys else 1
            sizes[self._draws.pages] = used
        return self._definition.tensor_bytes(sizes)

    def made_up(self) -> list[dict[str, int]]:
        """Valid sizes of the variable axes, smallest first."""
        valid = self._valid_at(_STEPS)
        return valid[:1] + [
            each
            for each in valid[1:]
            if self._bytes(each) - self._bytes(valid[0]) <= _MAX_ADDED_BYTES and self.can_be_recorded(each)
        ]

    def for_interpreter(self, *, keeps_constants: bool) -> list[dict[str, int]]:
        """Two small sizes, if that many fit."""
        valid = self._valid_at(_INTERPRETER_STEPS) or self.made_up()[:1]
        small = valid if keeps_constants else [self._with_small_constants(each) for each in valid]
        return [each for each in small if self._bytes(each) <= _MAX_INTERPRETER_BYTES][-2:] or small[:1]

    def why_none_made_up(self) -> str:
        return f"no valid sizes were found: {self.why_invalid(self._repaired(self._guess(*_STEPS[0])))}"

    def _with_small_constants(self, given: Mapping[str, int]) -> dict[str, int]:
        """Shrinks constant axes for the interpreter, if all are wide and the reference names no size."""
        constants = self._definition.constants
        numbers = [node.value for node in ast.walk(self._definition.tree) if isinstance(node, ast.Constant)]
        names_a_size = any(type(number) is int and number > 8 for number in numbers)
        if names_a_size or self._bytes(given) <= _QUICK_BYTES or min(constants.values(), default=0) < 128:
            return dict(given)
        # One factor for all keeps their ratios.
        factor = math.gcd(*constants.values())
        while factor > 1 and min(constants.values()) // factor < _SMALLEST_WIDTH:
            factor = factor // 2 if factor % 2 == 0 else 1
        smaller = {**given, **{name: size // factor for name, size in constants.items()}}
        return dict(given) if self.why_invalid(smaller) else smaller

    def _valid_at(self, steps: Iterable[tuple[int, int]]) -> list[dict[str, int]]:
        found = [self._repaired(self._guess(sequences, tokens)) for sequences, tokens in steps]
        return list({str(each): each for each in found if not self.why_invalid(each)}.values())

    def _bytes(self, given: Mapping[str, int]) -> int:
        return self._definition.tensor_bytes(self._definition.all_sizes(given))

    def _guess(self, sequences: int, tokens: int) -> dict[str, int]:
        """Gives each variable axis a size by the part that it plays."""
        definition, draws = self._definition, self._draws
        page_size = definition.constants.get(draws.page_size) or 1
        pages = math.ceil(2 * tokens / page_size) + sequences
        sizes = dict.fromkeys(draws.totals.values(), tokens)
        sizes |= {definition.inputs[name].axes[0]: sequences + 1 for name in draws.totals}
        if draws.keys:
            sizes[draws.totals[draws.keys]] = pages
        if draws.pages:
            sizes.setdefault(draws.pages, 2 * pages + 1)
        for axis in definition.variables:
            if "heads" in axis:
                sizes.setdefault(axis, (2 if tokens < 16 else 8) * (1 if "kv" in axis else 4))
            elif axis.startswith("max_"):
                sizes.setdefault(axis, math.ceil(2 * tokens / (page_size if "pages" in axis else 1)))
        rest = [axis for axis in definition.variables if axis not in sizes]
        batches = [axis for axis in rest if _BATCH.fullmatch(axis)]
        lengths = [axis for axis in rest if axis not in batches and not _POOL.search(axis)]
        batch = sequences if lengths or sizes else tokens
        length = max(2, tokens // sequences) if batches else tokens
        sizes |= dict.fromkeys(rest, batch + 1) | dict.fromkeys(batches, batch)
        sizes |= {axis: length + 8 * index for index, axis in enumerate(lengths)}
        return {axis: sizes[axis] for axis in definition.variables}

    def _repaired(self, given: dict[str, int]) -> dict[str, int]:
        """Changes one axis for each broken constraint, if that mends it."""
        for constraint in self._constraints:
            with suppress(ValueError):
                if is_broken(constraint, sizes := self._definition.all_sizes(given)):
                    changes = self._changes(parse_expression(constraint), sizes)
                    mended = (each for each in changes if not is_broken(constraint, sizes | each))
                    given = given | next(mended, {})
        return given

    def _changes(self, constraint: ast.expr, sizes: Mapping[str, int]) -> Iterable[dict[str, int]]:
        variables = self._definition.variables
        match constraint:
            case ast.Compare(left, [ast.Eq()], [right]):
                for side, other in ((left, right), (right, left)):
                    if isinstance(side, ast.Name) and side.id in variables:
                        size = evaluate(other, sizes)
                        yield {side.id: int(size) if 0 < size < 2**63 else 1}
        for doublings in range(1, 13):
            yield from (
                {axis: sizes[axis] << doublings} for axis in names_in(constraint) if axis in variables
            )
