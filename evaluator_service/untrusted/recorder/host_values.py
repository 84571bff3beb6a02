"""Works out, on the CPU, the values that a module's Python reads from its tensors."""

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol, override

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import is_random
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Routine
from kernel_env.v1.plan_pb2 import Plan, PlanStep, View
from kernel_env.v1.verdict_pb2 import STAGE_RUNTIME

MAX_HOST_BYTES = 8 << 20
NO_DEVICE_DATA = (
    "Python can't read device data here, as under a CUDA graph: no .item(), .cpu(), .tolist(), "
    "`if tensor:` or boolean-mask indexing on float inputs, large inputs, weights or kernel results. "
    "Pass the tensor to the kernel, and load it there."
)
_RANDOM_IN_INIT = (
    "Its Python reads a random value outside get_inputs and forward. No candidate could learn that value: "
    "keep it in a parameter or a buffer."
)
_CPU = torch.device("cpu")


class NeedsValues(BaseException):
    """Python reads an input's values. They must be drawn first, and the module recorded again."""


class Phase(enum.Enum):
    """Whose Python is running, which decides what it may read."""

    # What follows from Python values and from the readable inputs.
    CANDIDATE = enum.auto()
    TASK_INIT = enum.auto()
    # Anything.
    TASK_DRAW = enum.auto()
    TASK_CALL = enum.auto()


class Recorded(Protocol):
    """The tape, as far as it is needed here."""

    history: list[PlanStep]
    constants: dict[int, bytes]

    def size_bytes(self, index: int) -> int: ...

    def is_secret(self, buffers: set[int]) -> bool: ...


class HostValues:
    def __init__(self, tape: Recorded) -> None:
        self.phase = Phase.CANDIDATE
        # Picks the values of random steps. Without it, reading an input or a draw raises NeedsValues.
        self.seed: int | None = None
        self.on_need: Callable[[], None] = lambda: None
        # The contents of the readable inputs, by buffer, or None while they are not drawn.
        self.readable: dict[int, bytes | None] = {}
        # For a task's other inputs: the buffer of the draw that each stands for.
        self.drawn_in: dict[int, int] = {}
        # Whether a task's `forward` has read more than a candidate's may.
        self.has_read_data = False
        # Whether Python has read a readable input, or a draw.
        self.has_read_inputs = False
        self._tape = tape
        self._writers: dict[int, list[int]] = defaultdict(list)
        self._indexed = 0
        # Buffers that only one step writes.
        self._remembered: dict[int, torch.UntypedStorage] = {}
        self._room_bytes = 32 * MAX_HOST_BYTES

    def of(self, view: View) -> torch.Tensor:
        """Raises `Rejected` for a tensor that this phase may not read."""
        positions, roots = self._steps_for(view.buffer)
        if not (is_open := self._is_open(positions, roots)):
            if self.phase is Phase.CANDIDATE or self.phase is Phase.TASK_INIT:
                raise Rejected(
                    STAGE_RUNTIME, NO_DEVICE_DATA if self.phase is Phase.CANDIDATE else _RANDOM_IN_INIT
                )
            self.has_read_data |= self.phase is Phase.TASK_CALL
        if not roots.isdisjoint(self.readable) if is_open else self.phase is Phase.TASK_DRAW:
            self._require_seed()
        return tensors.tensor_on(self._worked_out(view.buffer, positions, roots), view)

    def storage_after(self, step: PlanStep, index: int) -> torch.UntypedStorage:
        return self.storage(index, before=self._tape.history.index(step) + 1)

    def storage(self, index: int, before: int | None = None) -> torch.UntypedStorage:
        """A buffer's contents now, or before that place in the history. Only the steps that it needs run."""
        return self._worked_out(index, *self._steps_for(index, before))

    def _worked_out(self, index: int, positions: list[int], roots: set[int]) -> torch.UntypedStorage:
        positions, known = self._without_known(index, positions, roots)
        steps = [self._tape.history[position] for position in positions]
        memory, made = _TapeMemory(self._tape, known), flow.created_by(steps)
        kept = {each for each in made if len(self._writers[each]) == 1 and self._has_room_for(each)}

        def seed_next(done: int) -> None:
            # Each step has its own seed, so that it draws the same whichever others run with it.
            if done < len(positions):
                torch.default_generator.manual_seed(hash((self.seed or 0, positions[done])) % 2**63)

        Routine(steps, memory, {index, *kept}).run(seed_next)
        self._remembered.update((each, memory.storages[each]) for each in kept)
        return memory.storages[index].clone()

    def _without_known(
        self, index: int, positions: list[int], roots: set[int]
    ) -> tuple[list[int], dict[int, torch.UntypedStorage]]:
        """The steps still to run, and what they start from. An expert loop reads one routing many times."""
        wanted, remaining = {index}, []
        known: dict[int, torch.UntypedStorage] = {}
        for position in reversed(positions):
            step = self._tape.history[position]
            written = flow.written(step, None) & wanted
            if all(each in self._remembered and len(self._writers[each]) == 1 for each in written):
                known |= {each: self._remembered[each] for each in written}
            else:
                remaining.append(position)
                wanted |= flow.touched(step)
        return remaining[::-1], known | {root: self._root(root) for root in roots & wanted}

    def _has_room_for(self, index: int) -> bool:
        size_bytes = self._tape.size_bytes(index)
        fits = size_bytes <= min(MAX_HOST_BYTES, self._room_bytes)
        self._room_bytes -= size_bytes * fits
        return fits

    def _root(self, index: int) -> torch.UntypedStorage:
        data = self._tape.constants.get(index, self.readable.get(index))
        return (
            self.storage(self.drawn_in[index]) if data is None else tensors.from_bytes(data).untyped_storage()
        )

    def _require_seed(self) -> None:
        if self.seed is None:
            self.on_need()
            raise NeedsValues("The inputs have no values yet.")
        self.has_read_inputs = True

    def _is_open(self, positions: Sequence[int], roots: set[int]) -> bool:
        steps = [self._tape.history[position] for position in positions]
        buffers = roots | flow.created_by(steps)
        return (
            all(index in self._tape.constants or index in self.readable for index in roots)
            and not any(flow.launches_in(steps))
            and not any(map(is_random, flow.operators_in(steps)))
            and not self._tape.is_secret(buffers)
            and all(self._tape.size_bytes(index) <= MAX_HOST_BYTES for index in buffers)
        )

    def _steps_for(self, index: int, end: int | None = None) -> tuple[list[int], set[int]]:
        """The places of the steps that a buffer follows from, and the buffers that none of them makes."""
        history = self._tape.history
        for position in range(self._indexed, len(history)):
            step = history[position]
            # A kernel counts as writing all that it gets, but one that changes an input is refused anyway.
            spared = self.readable.keys() if any(flow.launches_in([step])) else ()
            for written in flow.written(step, None).difference(spared):
                self._writers[written].append(position)
        self._indexed = len(history)
        found: set[int] = set()
        reached, wanted = {index}, [(index, end or len(history))]
        while wanted:
            buffer, before = wanted.pop()
            for position in self._writers.get(buffer, ()):
                if position < before and position not in found:
                    found.add(position)
                    reached |= (touched := flow.touched(history[position]))
                    wanted += [(each, position) for each in touched]
        return sorted(found), reached - flow.created_by(history[position] for position in found)


class _TapeMemory(Memory):
    """For steps of a plan that is still being written."""

    def __init__(self, tape: Recorded, storages: dict[int, torch.UntypedStorage]) -> None:
        super().__init__(Plan(), _CPU, storages)
        self._tape = tape

    @override
    def size_bytes(self, index: int) -> int:
        return self._tape.size_bytes(index)
