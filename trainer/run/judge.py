"""What judged a run's kernels. A speedup means nothing without it, so each episode records it."""

from dataclasses import dataclass
from typing import Self

from kernel_env.backends import backend_name
from kernel_env.service_options import INTERPRETER, MOCK
from kernel_env.v1.env_pb2 import DescribeEnvironmentResponse
from kernel_env.v1.verdict_pb2 import Baseline, Policy
from kernel_env.verdicts import precision_name

GPU = "gpu"
_OWN_DTYPES = "the task's own dtypes"
# How a GPU runs both baselines; see `Baseline` in verdict.proto.
_TF32 = ", with TF32 on"
_STAND_INS = {
    MOCK: "the mock evaluator (nothing was run)",
    INTERPRETER: "Triton's interpreter (nothing was timed)",
}


@dataclass(frozen=True, slots=True)
class Judge:
    """An evaluator and the rules that it applied. A field is empty where the log does not say."""

    # "gpu", "interpreter" or "mock".
    backend: str = ""
    # Such as "NVIDIA H100 80GB HBM3".
    card: str = ""
    triton: str = ""
    policy: str = ""
    # What speedups are measured against: "eager" or "compile".
    baseline: str = ""
    # The number formats that tasks ran in, such as "bf16, with TF32 on".
    precision: str = ""
    # Gradients were checked too, and forward plus backward was timed.
    backward: bool = False
    # Each verdict has a second result, on KernelBench's terms.
    kernelbench: bool = False

    @classmethod
    def of(cls, described: DescribeEnvironmentResponse) -> Self | None:
        """None for an environment that needs no evaluator."""
        if not described.HasField("evaluator"):
            return None
        evaluator = described.evaluator
        backend, cast = backend_name(evaluator.backend), precision_name(described.precision)
        return cls(
            backend=backend,
            card=", ".join(sorted({gpu.name for gpu in evaluator.gpus})) if backend == GPU else "",
            triton="" if backend == MOCK else evaluator.triton_version,
            policy=Policy.Name(described.policy).removeprefix("POLICY_").lower(),
            baseline=Baseline.Name(described.baseline).removeprefix("BASELINE_").lower(),
            precision=(cast or _OWN_DTYPES) + _TF32 if backend == GPU else cast,
            backward=described.backward,
            kernelbench=described.kernelbench,
        )

    @property
    def cast(self) -> str:
        """What `--precision` named, such as "bf16". Empty if tasks kept their own dtypes."""
        return self.precision.removesuffix(_TF32).removeprefix(_OWN_DTYPES)

    @property
    def is_stand_in(self) -> bool:
        """The mock and the interpreter stand in for a GPU, and their rewards can be faked."""
        return self.backend in _STAND_INS

    def __str__(self) -> str:
        facts = {
            "Triton": self.triton,
            "policy": self.policy,
            "baseline": self.baseline,
            "precision:": self.precision,
        }
        name = _STAND_INS.get(self.backend) or self.card or "a GPU that the log does not name"
        stated = [f"{label} {value}" for label, value in facts.items() if value]
        stated += ["forward and backward"] * self.backward + [
            "also on KernelBench's terms"
        ] * self.kernelbench
        return "; ".join([name, *stated])


def backend_of(gpu_id: str) -> str:
    """The back end that gave a verdict with this `gpu_id`; empty if the candidate never ran."""
    return gpu_id if not gpu_id or gpu_id in _STAND_INS else GPU
