"""Records a task or a candidate: its `__init__`, its first call and a steady call."""

import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.modules import module as module_hooks
from torch.utils._pytree import tree_leaves

from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.untrusted.loading import load_module
from evaluator_service.untrusted.recorder.host_tensors import HostTensors
from evaluator_service.untrusted.recorder.pretend_cuda import CUDA, PretendCuda
from evaluator_service.untrusted.recorder.questions import Inquiry
from evaluator_service.untrusted.recorder.tape import META, Tape, unrecorded
from evaluator_service.untrusted.recorder.torch_patches import patch_torch
from evaluator_service.untrusted.recorder.triton_hooks import TritonHooks
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import Call, Plan, PlanStep, Value, View, Weight
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, STAGE_RUNTIME


def _defined(module: types.ModuleType, name: str) -> Any:
    if not callable(getattr(module, name, None)):
        raise Rejected(STAGE_FORMAT, f"The module does not define {name}.")
    return getattr(module, name)


class Recording:
    def __init__(self, gpu: Gpu, inquiry: Inquiry) -> None:
        self._tape = Tape()
        self._host_tensors = HostTensors()
        self.hooks = TritonHooks(self._tape, self._host_tensors, gpu, inquiry)
        self._plan = Plan()
        self._is_candidate = False
        self._parameters: list[View] = []
        patch_torch(gpu, self._host_tensors)

    def task(self, source: str, interpreter_sizes: bool) -> Plan:
        plan = self._plan
        with self._recording():
            module = load_module(source)
            if interpreter_sizes:
                vars(module).update(getattr(module, "INTERPRETER_SIZES", {}))
            model_class, get_inputs = _defined(module, "Model"), _defined(module, "get_inputs")
            init_arguments = list(_defined(module, "get_init_inputs")())
            plan.init_arguments.extend(tensors.encode(a, self._tape.view_of) for a in init_arguments)
            model = self._construct(model_class, init_arguments)
            with self._tape.section() as steps:
                arguments = get_inputs()
                arguments = [arguments] if isinstance(arguments, torch.Tensor) else arguments
                plan.arguments.extend(tensors.encode(a, self._tape.view_of) for a in arguments)
            plan.draw.outputs.extend(flow.tensors_in(plan.arguments))
            # A draw may use tensors that the module made at import.
            inputs = (view.buffer for view in plan.draw.outputs)
            plan.draw.steps.extend(flow.needed_for(inputs, [*plan.init, *steps], None)[0])
            return self._call_twice(model, Plan(arguments=plan.arguments, buffers=self._tape.buffers()))

    def candidate(self, source: str, signature: Plan) -> Plan:
        self._is_candidate = True
        with self._recording():
            model_class = _defined(load_module(source), "ModelNew")
            init_arguments, views = self._stand_ins(signature.init_arguments, signature)
            for index in dict.fromkeys(view.buffer for view in views):
                self._tape.add(PlanStep(allocate=index))
            model = self._construct(model_class, init_arguments)
            return self._call_twice(model, signature)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        # In inference mode, operators such as conv2d reach the tape whole, so that the replay picks
        # the same library kernels as eager PyTorch.
        hook = module_hooks.register_module_parameter_registration_hook(self._note_parameter)
        with hook, torch.inference_mode(), PretendCuda(self._tape, self._host_tensors), self._tape:
            yield

    def _note_parameter(self, owner: object, name: str, parameter: torch.Tensor | None) -> None:
        if parameter is not None and not torch.nn.parameter.is_lazy(parameter):
            self._parameters.append(view := self._tape.view_of(parameter))
            if self._is_candidate:
                self._tape.weight_reads.parameters.add(view.buffer)

    def _construct(self, model_class: Any, arguments: Sequence[Any]) -> Any:
        model = model_class(*arguments)
        if not isinstance(model, torch.nn.Module):
            raise Rejected(STAGE_FORMAT, f"{type(model).__name__} must be a torch.nn.Module.")
        given = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        named = [
            Weight(
                name=f"init argument {i}", view=self._tape.view_of(tensor), holder=Weight.HOLDER_INIT_ARGUMENT
            )
            for i, tensor in enumerate(given)
        ]
        found: dict[bytes, Weight] = {}
        for weight in (*named, *self._named_tensors(model)):
            found.setdefault(weight.view.SerializeToString(), weight)
        for view in self._parameters:
            found.setdefault(view.SerializeToString(), Weight(view=view, holder=Weight.HOLDER_PARAMETER))
        self._plan.weights.extend(_without_aliases(list(found.values())))
        self._plan.init.extend(self._tape.steps)
        return model

    def _named_tensors(self, model: torch.nn.Module) -> Iterator[Weight]:
        attributes = [
            (f"{prefix}.{name}".lstrip("."), value)
            for prefix, owner in model.named_modules()
            for name, value in vars(owner).items()
            if isinstance(value, torch.Tensor)
        ]
        for holder, named in (
            (Weight.HOLDER_PARAMETER, model.named_parameters()),
            (Weight.HOLDER_BUFFER, model.named_buffers()),
            (Weight.HOLDER_ATTRIBUTE, attributes),
        ):
            yield from (Weight(name=name, view=self._tape.view_of(t), holder=holder) for name, t in named)

    def _stand_ins(self, values: Sequence[Value], signature: Plan) -> tuple[list[Any], list[View]]:
        """The values as Python objects, with new tensors that are laid out like the task's."""
        storages: dict[int, torch.UntypedStorage] = {}
        views = []

        def stand_in(view: View) -> torch.Tensor:
            if view.buffer not in storages:
                storages[view.buffer] = torch.UntypedStorage(
                    signature.buffers[view.buffer].size_bytes, device=META
                )
                self._tape.adopt(storages[view.buffer])
            tensor = tensors.tensor_on(storages[view.buffer], view)
            views.append(self._tape.view_of(tensor))
            return tensor

        with unrecorded():
            return [tensors.decode(value, stand_in, CUDA) for value in values], views

    def _call_twice(self, model: Any, signature: Plan) -> Plan:
        plan = self._plan
        self._host_tensors.following = True
        self._call(model, signature, plan.first)
        self.hooks.steady = True
        self._host_tensors.uploaded_bytes = self._tape.constant_bytes = 0
        self._call(model, signature, plan.steady)
        self._tape.weight_reads.refuse_other_uses()
        # A constant that is made on the CPU and then moved is in both counts.
        plan.steady.uploaded_bytes = max(self._host_tensors.uploaded_bytes, self._tape.constant_bytes)
        plan.buffers.extend(self._tape.buffers())
        plan.kernels.extend(self.hooks.kernels)
        return plan

    def _call(self, model: Any, signature: Plan, call: Call) -> None:
        arguments, views = self._stand_ins(signature.arguments, signature)
        with self._tape.section() as steps:
            result = model(*arguments)
        outputs = [leaf for leaf in tree_leaves(result) if leaf is not None]
        if not outputs or any(type(output) not in (torch.Tensor, torch.nn.Parameter) for output in outputs):
            kinds = ", ".join(type(leaf).__name__ for leaf in tree_leaves(result)[:8])
            raise Rejected(STAGE_RUNTIME, f"forward must return plain tensors, but it returned {kinds}.")
        call.inputs.extend(views)
        call.steps.extend(steps)
        call.kept.extend(self._named_tensors(model))
        call.outputs.extend(map(self._tape.view_of, outputs))


def _without_aliases(weights: list[Weight]) -> list[Weight]:
    """Drops a second view of a whole weight, such as its transpose, and sorts by creation.

    Of two such views the one in the buffer's own order stays: that is the one that was initialised.
    """

    def is_row_major(weight: Weight) -> bool:
        strides = [s for s, n in zip(weight.view.strides, weight.view.shape, strict=True) if n > 1]
        return strides == sorted(strides, reverse=True)

    kept: dict[tuple[int, int], Weight] = {}
    for weight in sorted(weights, key=lambda weight: not is_row_major(weight)):
        kept.setdefault((weight.view.buffer, weight.view.offset), weight)
    return [kept[key] for key in sorted(kept)]
