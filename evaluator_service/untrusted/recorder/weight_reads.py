"""Lets Python hand a scalar parameter to a kernel through `.item()`, though its value is not known yet.

Python gets a number that stands for the parameter. Where that number reaches a launch, the plan names the
parameter, and a replay reads the real value.
"""

import math
import struct

from evaluator_service.plan.dtypes import FLOAT_BYTES
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import LaunchArgument, View
from kernel_env.v1.verdict_pb2 import STAGE_RUNTIME

_ONLY_FOR_KERNELS = (
    "A parameter's value is not known while Python runs, so what .item() gives may only go to a kernel, "
    "unchanged and not as a constexpr. Pass the tensor to the kernel, and load it there."
)


class WeightReads:
    def __init__(self) -> None:
        # The buffers of the candidate's parameters.
        self.parameters: set[int] = set()
        self._stand_ins: dict[float, View] = {}
        self._unused_lines: dict[float, int] = {}

    def covers(self, view: View) -> bool:
        return view.buffer in self.parameters and view.dtype in FLOAT_BYTES and math.prod(view.shape) == 1

    def read(self, view: View, line: int) -> float:
        """A float32 near 1 that no module has by chance, and the same each time for one element."""
        for number, known in self._stand_ins.items():
            if known == view:
                return number
        (number,) = struct.unpack("f", struct.pack("I", 0x3F3A5C17 + 8 * len(self._stand_ins)))
        self._stand_ins[number], self._unused_lines[number] = view, line
        return number

    def argument(self, number: float) -> LaunchArgument:
        if number not in self._stand_ins:
            return LaunchArgument(real=number)
        self._unused_lines.pop(number, None)
        return LaunchArgument(element=self._stand_ins[number])

    def refuse_other_uses(self) -> None:
        for line in self._unused_lines.values():
            raise Rejected(STAGE_RUNTIME, _ONLY_FOR_KERNELS, line)
