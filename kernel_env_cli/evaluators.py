"""Builds, in this process, the evaluator that the flags ask for."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec

from evaluator_service.admission import admitted
from evaluator_service.options import EvaluatorOptions, default_cache_dir
from evaluator_service.pool import EvaluatorPool
from kernel_env.errors import SetupError
from kernel_env.evaluator import Evaluator
from kernel_env.flags import filled_from
from kernel_env.service_options import INTERPRETER, MOCK, NO_EVALUATOR, ServiceOptions
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.task_pb2 import PRECISION_FP32, KernelTask, Precision
from kernel_env.v1.verdict_pb2 import BASELINE_EAGER, POLICY_ANY, Baseline, Policy
from kernel_env.verdicts import DEFAULT_POLICY
from kernel_env.wire import MAX_QUEUE

_EVALUATOR_MODULES = ("triton", "torch", "pyseccomp", "py_landlock")


@asynccontextmanager
async def open_evaluator(
    options: ServiceOptions, is_operators_task: Callable[[KernelTask], bool], max_queue: int = MAX_QUEUE
) -> AsyncIterator[Evaluator]:
    """The mock, a pool of addresses, or the real evaluator, behind a fair queue."""
    async with _choose(options, is_operators_task) as evaluator, admitted(evaluator, max_queue) as front:
        yield front


def policy_of(options: ServiceOptions) -> Policy.ValueType:
    """The policy that --policy names, or the default."""
    default = POLICY_ANY if wants_kernelbench(options) else DEFAULT_POLICY
    return Policy.ValueType(_by_name(Policy.items(), "policy", options.policy) or default)


def baseline_of(options: ServiceOptions) -> Baseline.ValueType:
    """The baseline that --baseline names, or the default."""
    return Baseline.ValueType(_by_name(Baseline.items(), "baseline", options.baseline) or BASELINE_EAGER)


def precision_of(options: ServiceOptions) -> Precision.ValueType:
    """The precision that --precision names, or the protocol's, or the one that leaves tasks as they are."""
    default = PRECISION_FP32 if wants_kernelbench(options) else 0
    return Precision.ValueType(_by_name(Precision.items(), "precision", options.precision) or default)


def wants_kernelbench(options: ServiceOptions) -> bool:
    """Whether --protocol names KernelBench. Refuses the flags that contradict its terms."""
    if options.protocol is None:
        return False
    if options.protocol.lower() != "kernelbench":
        raise SetupError(f"unknown protocol {options.protocol!r}: use kernelbench")
    contradictions = {
        f"--policy {options.policy}": (options.policy or "any").lower() != "any",
        f"--baseline {options.baseline}": baseline_of(options) != BASELINE_EAGER,
        "--backward": options.backward,
    }
    if flags := [flag for flag, is_given in contradictions.items() if is_given]:
        raise SetupError(
            "--protocol kernelbench judges the forward pass, under --policy any and against eager PyTorch: "
            f"leave out {' and '.join(flags)}"
        )
    return True


def task_mode(options: ServiceOptions) -> KernelTask:
    """What --precision and --backward ask for, to be merged into a task."""
    return KernelTask(precision=precision_of(options), backward=options.backward)


def request_template(options: ServiceOptions) -> EvaluateRequest:
    """What the flags ask for, to be merged into a request that has its task and code."""
    return EvaluateRequest(
        task=task_mode(options),
        policy=policy_of(options),
        baseline=baseline_of(options),
        kernelbench=wants_kernelbench(options),
    )


def _by_name(values: Iterable[tuple[str, int]], flag: str, name: str | None) -> int | None:
    known = {key.partition("_")[2].lower(): value for key, value in values if value}
    if name is not None and name.lower() not in known:
        raise SetupError(f"unknown {flag} {name!r}: use {', '.join(known)}")
    return None if name is None else known[name.lower()]


def _choose(
    options: ServiceOptions, is_operators_task: Callable[[KernelTask], bool]
) -> AbstractAsyncContextManager[Evaluator]:
    named = options.evaluators
    if NO_EVALUATOR in named or (len(named) > 1 and named != options.evaluator_addresses):
        raise SetupError(
            f"--evaluator must be interpreter, mock or addresses here, not {' and '.join(named)}"
        )
    if named == (MOCK,):
        # Imported here, so that other evaluators do not wait for pydantic.
        from evaluator_service.mock import DEFAULT_CONCURRENCY, MockEvaluator, read_script

        script = read_script(options.mock_script) if options.mock_script else ()
        return nullcontext(MockEvaluator(script, options.workers or DEFAULT_CONCURRENCY))
    if options.mock_script:
        raise SetupError("--mock-script needs --evaluator mock")
    if options.evaluator_addresses:
        return EvaluatorPool(named)
    return _real(options, is_operators_task)


def _real(
    options: ServiceOptions, is_operators_task: Callable[[KernelTask], bool]
) -> AbstractAsyncContextManager[Evaluator]:
    gpus = _gpu_indices(options.gpus)
    if options.stand_in == INTERPRETER:
        if options.gpus is not None and gpus != ():
            raise SetupError(f"--evaluator interpreter uses no GPU, so it can't take --gpus {options.gpus}")
        gpus = ()
    # Only the evaluator's child processes import these, and their errors would be far less clear.
    if missing := [name for name in _EVALUATOR_MODULES if find_spec(name) is None]:
        raise SetupError(
            f"the evaluator needs {', '.join(missing)}: on Linux, pip install '.[evaluator]' in a checkout "
            "of kernel-env; or give --evaluator mock, or a running evaluator's address"
        )
    return import_module("evaluator_service.startup").open_evaluator(
        filled_from(
            EvaluatorOptions,
            options,
            gpus=gpus,
            cache_dir=(options.cache_dir or default_cache_dir()).expanduser().absolute(),
            is_operators_task=is_operators_task,
        )
    )


def _gpu_indices(text: str | None) -> tuple[int, ...] | None:
    text = "all" if text is None else text.strip().lower()
    if text in ("all", "none"):
        return None if text == "all" else ()
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() for part in parts):
        raise SetupError(f"--gpus takes indices such as 0,1, or all, or none; not {text!r}")
    return tuple(dict.fromkeys(map(int, parts)))
