"""Points Triton's launcher and autotuner at the tape. All of the recorder's private Triton API is here."""

import contextlib
import operator
import types
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.testing
from torch._inductor.runtime import triton_helpers
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from evaluator_service.plan import steps as flow
from evaluator_service.plan.policy import DONE_AGAIN
from evaluator_service.plan.validate import MAX_PLAN_BYTES, PLAIN_OPTIONS
from evaluator_service.rejection import Rejected
from evaluator_service.untrusted.recorder.host_tensors import HostTensors
from evaluator_service.untrusted.recorder.launch_arguments import LaunchArguments
from evaluator_service.untrusted.recorder.pretend_cuda import CUDA
from evaluator_service.untrusted.recorder.questions import Inquiry, KernelHandle, UnknownTime
from evaluator_service.untrusted.recorder.tape import Tape
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import Choice, KernelSource, Launch, PlanStep
from kernel_env.v1.verdict_pb2 import STAGE_COMPILE, STAGE_FORMAT

# Launch options that `KernelSource` has a field for, or that only shape the IR.
_RECORDED_OPTIONS = {
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "launch_cooperative_grid"),
    *("launch_pdl", "default_dot_input_precision", "allowed_dot_input_precisions"),
}
_TOO_LARGE = f"Its kernels unroll to over {MAX_PLAN_BYTES >> 20} MiB. Use range, not tl.static_range."


@dataclass(frozen=True)
class PythonLaunch:
    """A launch as the interpreter needs it: tensors are `View`s, and everything else is as it was."""

    function: Any
    arguments: dict[str, Any]


class TritonHooks:
    def __init__(self, tape: Tape, host_tensors: HostTensors, gpu: Gpu, inquiry: Inquiry) -> None:
        self.kernels: list[KernelSource] = []
        self.keeps_python_launches = False
        # By `launch_key`.
        self.python_launches: dict[bytes, PythonLaunch] = {}
        self.steady = False
        # The readable inputs differ between the calls, and so may the constexprs and keys made from them.
        self.values_change = False
        self._tape = tape
        self._arguments = LaunchArguments(tape, host_tensors, gpu)
        self._inquiry = inquiry
        self._shared_limit = gpu.shared_memory_bytes
        self._target = GPUTarget("cuda", gpu.compute_capability, 32)
        self._backend = make_backend(self._target)
        self._ir: dict[Hashable, str] = {}
        self._ir_bytes = 0
        self._kernel_indices: dict[Hashable, int] = {}
        self._families: set[tuple[Any, ...]] = set()
        # Functions that are tuned on every call, beside which finding their compiled form costs little.
        self._retuned: set[Any] = set()
        self._groups: dict[tuple[Any, ...], tuple[int, list[Any]]] = {}
        self._latest: dict[Any, tuple[int, list[Any]]] = {}
        self._install(gpu)

    def _install(self, gpu: Gpu) -> None:
        properties = {
            "multiprocessor_count": gpu.multiprocessors,
            "max_shared_mem": gpu.shared_memory_bytes,
            "max_num_regs": 65536,
            "warpSize": 32,
        }
        driver = types.SimpleNamespace(
            get_current_target=lambda: self._target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device=None: 0,
            get_active_torch_device=lambda: CUDA,
            get_device_interface=lambda: torch.cuda,
            utils=types.SimpleNamespace(get_device_properties=lambda device: properties),
        )
        triton.runtime.driver.set_active(driver)
        # torch's `set_driver_to_gpu` would load the real one.
        triton_helpers.set_driver_to_gpu = lambda: None
        triton.testing.do_bench = triton.testing.do_bench_cudagraph = self._bench
        JITFunction.run = lambda function, /, *args, **kwargs: self._launch(function, args, **kwargs)
        Autotuner.run = lambda tuner, /, *args, **kwargs: self._tune(tuner, args, kwargs)
        Autotuner.best_config = property(self._best_config)

    def _launch(self, function: Any, args: Any, /, *, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        for hook in function.pre_run_hooks:
            hook(*args, **kwargs)
        binder = function.device_caches[0][-1]
        # Python names it when an argument is missing.
        binder.__qualname__ = function.__name__
        # It asks each tensor for its dtype and alignment, which a plain meta tensor tells far sooner.
        with torch._C.DisableTorchFunction():
            bound, specialization, given_options = binder(*args, **kwargs)
        key = (function, repr(specialization), repr(given_options))
        if key not in self._kernel_indices:
            # A number that changes is at times a multiple of 16. Triton compiles both forms, but only once.
            unhinted = [entry if "constexpr" in entry[0] else entry[0] for entry in specialization]
            family = (function, repr(unhinted), repr(given_options))
            is_new = family not in self._families and function.fn not in self._retuned
            if is_new and self._is_done_again(function, function.fn, (f[0] for f in self._families)):
                raise Rejected(STAGE_FORMAT, DONE_AGAIN.format(name=function.__name__, verb="compiled"))
            self._families.add(family)
            packed = function._pack_args(self._backend, kwargs, bound, specialization, given_options)
            self._kernel_indices[key] = self._add_kernel(function, key[:2], *packed)
        kernel = self._kernel_indices[key]
        if not warmup:
            self._add_launch(function, kernel, grid(bound) if callable(grid) else grid, bound, specialization)

        def launch_again(grid: Any, *values: Any, stream: Any = None) -> None:
            if len(values) != len(bound):
                raise TypeError(f"{function.__name__} takes {len(bound)} arguments, constexprs included")
            # Constants were fixed when it was compiled.
            given = zip(bound.items(), values, specialization, strict=True)
            again = {name: old if kind[0] == "constexpr" else new for (name, old), new, kind in given}
            self._add_launch(function, kernel, grid, again, specialization)

        return KernelHandle(
            launch_again, lambda: self._inquiry.compiled(self.kernels[kernel]), self._shared_limit
        )

    def _add_kernel(self, function: Any, ir_key: Hashable, options: Any, *specialization: Any) -> int:
        others = self._other_options(options)
        # Gluon's layouts are checked against the number of warps, so its IR depends on the options.
        ir_key = (
            ir_key,
            repr(options) if function.is_gluon() else (*others.items(), options.default_dot_input_precision),
        )
        if ir_key not in self._ir:
            context = ir.context()
            ir.load_dialects(context)
            self._backend.load_dialects(context)
            codegen = self._backend.get_codegen_implementation(options)
            source = function.ASTSource(function, *specialization)
            modules = self._backend.get_module_map()
            # Triton prints all of an invalid IR, which would bury the verifier's complaint.
            with contextlib.redirect_stdout(None):
                module = source.make_ir(self._target, options, codegen, modules, context)
            self._ir[ir_key] = module.str_nodebug()
        kernel = KernelSource(
            ir=self._ir[ir_key],
            num_warps=options.num_warps,
            num_stages=options.num_stages,
            num_ctas=options.num_ctas,
            max_registers=options.maxnreg,
            fuse_floats=options.enable_fp_fusion,
            cooperative=options.launch_cooperative_grid,
            overlaps_previous=options.launch_pdl,
            gluon=function.is_gluon(),
            options=others,
        )
        if kernel not in self.kernels:
            self.kernels.append(kernel)
            self._ir_bytes += len(kernel.ir)
            if self._ir_bytes > MAX_PLAN_BYTES:
                raise Rejected(STAGE_COMPILE, _TOO_LARGE)
        return self.kernels.index(kernel)

    def _other_options(self, options: Any) -> dict[str, int]:
        """An option that the plan can't carry is refused, since dropping it would time another kernel."""
        defaults = vars(self._backend.parse_options({}))
        changed = {
            name for name, value in vars(options).items() if value != defaults[name]
        } - _RECORDED_OPTIONS
        if unknown := changed - PLAIN_OPTIONS:
            raise Rejected(
                STAGE_FORMAT, f"The launch option {min(unknown)} is not supported here. Leave it out."
            )
        return {name: int(getattr(options, name)) for name in sorted(changed)}

    def _add_launch(self, function: Any, kernel: int, grid: Any, bound: Any, specialization: Any) -> None:
        if isinstance(grid, int):
            raise TypeError(f"The grid must be a tuple, such as ({grid},).")
        grid = (*map(operator.index, grid), 1, 1)[:3]
        if min(grid) <= 0:
            return
        types_and_values = zip((entry[0] for entry in specialization), bound.values(), strict=True)
        arguments = [part for pair in types_and_values for part in self._arguments.flatten(*pair)]
        pointed_at = self._tape.addresses.pointed_at(view.buffer for view in flow.memories_of(arguments))
        launch = Launch(kernel=kernel, grid=grid, arguments=arguments, pointed_at=pointed_at)
        self._tape.add(PlanStep(launch=launch))
        if self.keeps_python_launches:
            arguments_by_name = {
                name: self._arguments.without_tensors(value) for name, value in bound.items()
            }
            self.python_launches[launch_key(launch)] = PythonLaunch(function, arguments_by_name)

    def _tune(self, tuner: Any, args: Any, kwargs: dict[str, Any]) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        named = {**tuner.nargs, **kwargs}
        dtypes = [value.dtype for value in named.values() if isinstance(value, torch.Tensor)]
        key = (tuner, repr([named[name] for name in tuner.keys if name in named]), *dtypes)
        is_new = key not in self._groups
        if is_new:
            group, configs = len(self._groups), list(tuner.prune_configs(kwargs))
            # Python goes on with the `best_config` that it reads, so then no other may run.
            best = [
                config for config in configs if _describe(config) == self._inquiry.best_configs.get(group)
            ]
            self._groups[key] = group, best[:1] or configs
        group, configs = self._groups[key]
        tuners = (known[0] for known in self._groups)
        retunes = is_new and len(tuner.configs) > 1 and self._is_done_again(tuner, tuner.base_fn, tuners)
        choice = Choice(group=group, retuned_configs=len(configs) if retunes else 0)
        if retunes:
            self._retuned.add(tuner.base_fn)
        for config in list(configs):
            if conflicts := kwargs.keys() & config.all_kwargs().keys():
                raise ValueError(f"{', '.join(sorted(conflicts))} is given at the launch and by autotune")
            try:
                with self._tape.section() as steps:
                    if config.pre_hook:
                        config.pre_hook(named | config.all_kwargs())
                    tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            except CompileTimeAssertionFailure:
                if not is_new or len(configs) == 1:
                    raise
                configs.remove(config)
            else:
                choice.options.add(config=_describe(config), steps=steps)
        if len(configs) > 1:
            self._add_tuning_hooks(tuner, named | configs[0].all_kwargs(), choice)
        self._latest[tuner] = group, configs
        self._tape.add(PlanStep(choice=choice))

    def _is_done_again(self, owner: Any, python: Any, others: Iterable[Any]) -> bool:
        """Whether every call would compile or tune, as this one does. `owner` is a kernel or an autotuner."""
        if not (self.steady and self.values_change):
            return self.steady
        # Then only one that is made anew for each call would.
        return any(each is not owner and _code_of(each) is python.__code__ for each in others)

    def _add_tuning_hooks(self, tuner: Any, arguments: dict[str, Any], choice: Choice) -> None:
        with self._tape.section() as before:
            tuner.pre_hook(arguments)
        with self._tape.section() as after:
            tuner.post_hook(arguments, exception=None)
        choice.before_tuning.extend(before)
        choice.after_tuning.extend(after)

    def _bench(self, fn: Callable[[], object], *args: Any, **kwargs: Any) -> UnknownTime | list[UnknownTime]:
        if self.steady:
            raise Rejected(STAGE_FORMAT, DONE_AGAIN.format(name="A kernel", verb="benchmarked"))
        fn()
        count = len(kwargs.get("quantiles") or ())
        return count * [UnknownTime()] if count > 1 or kwargs.get("return_mode") == "all" else UnknownTime()

    def _best_config(self, tuner: Any) -> Any:
        if tuner not in self._latest:
            raise AttributeError("best_config is set by the first launch")
        group, configs = self._latest[tuner]
        if len(configs) > 1:
            self._inquiry.ask_for_best_config(group)
        return configs[0]


def launch_key(launch: Launch) -> bytes:
    return launch.SerializeToString(deterministic=True)


def _code_of(owner: Any) -> object:
    return getattr(owner, "base_fn", owner.fn).__code__


def _describe(config: Any) -> str:
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in settings.items())[:300]
