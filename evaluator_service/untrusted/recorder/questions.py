"""What a candidate's Python may ask that the recorder can't know: facts of compiled kernels, and times.

Nothing is made up. A fact is noted as a question, the evaluator finds it out, and the module is recorded
again. A time has no answer, and whatever would depend on one is refused.
"""

import functools
import types
from collections.abc import Callable
from typing import Any, NoReturn

from triton.runtime.errors import OutOfResources

from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import CompiledKernel, KernelSource
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT
from kernel_env.v1.workers_pb2 import Answers, Questions

# Lets the recording go on to its other questions. The plan that it leads to is thrown away.
_GUESS = CompiledKernel(registers=64, shared_bytes=16 << 10)
_NO_TIMES = (
    "Python can't time kernels here, so it can't choose by do_bench or by CUDA events. "
    "List the choices as configs of triton.autotune, which gets real times."
)


class Inquiry:
    def __init__(self, answers: Answers) -> None:
        self.questions = Questions()
        self.best_configs = dict(answers.best_configs)
        self._answers = answers

    def compiled(self, source: KernelSource) -> CompiledKernel:
        for answer in self._answers.kernels:
            if answer.source == source:
                return answer.compiled
        if source not in self.questions.kernels:
            self.questions.kernels.append(source)
        return _GUESS

    def ask_for_inputs(self) -> None:
        self.questions.inputs = True

    def ask_for_best_config(self, group: int) -> None:
        if group not in self.best_configs and group not in self.questions.groups:
            self.questions.groups.append(group)


class KernelHandle:
    """What a launch or `warmup` returns. Persistent kernels size their grids from it."""

    def __init__(
        self, launch: Callable[..., None], facts: Callable[[], CompiledKernel], shared_limit: int
    ) -> None:
        self._launch = launch
        self._facts = facts
        self._shared_limit = shared_limit

    @property
    def n_regs(self) -> int:
        return self._facts().registers

    @property
    def n_spills(self) -> int:
        """In words, as Triton counts them."""
        return self._facts().spill_bytes // 4

    @property
    def metadata(self) -> Any:
        facts = self._facts()
        return types.SimpleNamespace(
            shared=facts.shared_bytes, num_warps=facts.num_warps or 4, name=facts.name
        )

    def _init_handles(self) -> None:
        if (shared := self._facts().shared_bytes) > self._shared_limit:
            raise OutOfResources(shared, self._shared_limit, "shared memory")

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid)


class UnknownTime:
    """A time that may be computed with and printed, as a module's own benchmark does, but decides nothing."""

    def __format__(self, spec: str) -> str:
        return "(not measured)"

    def _unchanged(self, *others: object) -> "UnknownTime":
        return self

    def _refuse(self, *others: object) -> NoReturn:
        raise Rejected(STAGE_FORMAT, _NO_TIMES)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unchanged
    __truediv__ = __rtruediv__ = __round__ = _unchanged
    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __float__ = __int__ = _refuse
