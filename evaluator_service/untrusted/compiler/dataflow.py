"""Which values of a kernel's IR may come from which."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

# Values, and the values that they may come from.
type Flow = tuple[list[Any], list[Any]]


def operands_of(operation: Any) -> list[Any]:
    return [operation.get_operand(index) for index in range(operation.get_num_operands())]


def results_of(operation: Any) -> list[Any]:
    return [operation.get_result(index) for index in range(operation.get_num_results())]


def _arguments_of(block: Any) -> list[Any]:
    return [block.get_argument(index) for index in range(block.get_num_arguments())]


def sources_of(flows: list[Flow], wanted: Callable[[Any], bool]) -> dict[int, list[int]]:
    """For each value's id, the wanted values that it may directly come from."""
    sources: dict[int, list[int]] = defaultdict(list)
    for targets, origins in flows:
        ids = [origin.id() for origin in origins if wanted(origin)]
        for target in targets:
            sources[target.id()] += ids
    return sources


def reach(sources: dict[int, list[int]], pending: list[int]) -> set[int]:
    reached: set[int] = set()
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += sources[value]
    return reached


def flows_of(operations: list[Any]) -> Iterator[Flow]:
    by_region: dict[int, list[Any]] = defaultdict(list)
    for operation in operations:
        if (block := operation.get_block()) is not None:
            by_region[block.get_parent().id()].append(operation)

    for operation in operations:
        name = operation.get_name()
        inner = [
            op for i in range(operation.get_num_regions()) for op in by_region[operation.get_region(i).id()]
        ]
        blocks = list({op.get_block().id(): op.get_block() for op in inner}.values())
        exits = [operands_of(op) for op in inner if re.search(r"yield|condition|return|^cf\.", op.get_name())]
        if name in ("scf.for", "scf.if"):
            # Loops carry load and store pointers side by side, so keep the positions apart.
            results = results_of(operation)
            starts = [operands_of(operation)[3:]] if name == "scf.for" else []
            carried = [_arguments_of(blocks[0])[1:]] if name == "scf.for" else []
            for position, result in enumerate(results):
                targets = [result, *(values[position] for values in carried)]
                yield targets, [values[position] for values in (*starts, *exits)]
        elif name == "scf.while" and len(blocks) == len(exits) == 2:
            (_, *passed), yielded = exits
            for target, *origins in zip(
                _arguments_of(blocks[0]), operands_of(operation), yielded, strict=True
            ):
                yield [target], origins
            for origin, *targets in zip(passed, _arguments_of(blocks[1]), results_of(operation), strict=True):
                yield targets, [origin]
        else:
            # A function's entry block holds the parameters, which come from nowhere.
            joins = blocks[1:] if name == "tt.func" else blocks
            targets = [*results_of(operation), *(value for block in joins for value in _arguments_of(block))]
            yield targets, [*operands_of(operation), *(value for values in exits for value in values)]
