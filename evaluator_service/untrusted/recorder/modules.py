"""Records a module: its `__init__`, its first call and a steady call."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

import torch
from torch.nn.modules import module as module_hooks
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils._pytree import tree_leaves

from evaluator_service.rejection import Rejected
from evaluator_service.replay import tensors
from evaluator_service.replay.autograd import track
from evaluator_service.untrusted.loading import load_module
from evaluator_service.untrusted.recorder import autograd, given_layers
from evaluator_service.untrusted.recorder.host_tensors import HostTensors
from evaluator_service.untrusted.recorder.kept_tensors import KeptTensors
from evaluator_service.untrusted.recorder.pretend_cuda import CUDA, PretendCuda
from evaluator_service.untrusted.recorder.questions import Inquiry
from evaluator_service.untrusted.recorder.tape import META, Tape, unrecorded
from evaluator_service.untrusted.recorder.torch_patches import patch_torch
from evaluator_service.untrusted.recorder.triton_hooks import TritonHooks
from evaluator_service.untrusted.task_module import cast_weights, defined
from kernel_env.v1.evaluator_pb2 import Gpu
from kernel_env.v1.plan_pb2 import Call, Plan, PlanStep, Value, View
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, STAGE_RUNTIME

# Outputs of a forward pass, each with the gradient that it is given.
type Seeded = list[tuple[torch.Tensor, torch.Tensor]]


class Recording:
    """What tasks and candidates have in common. Each recording serves once."""

    def __init__(self, gpu: Gpu, inquiry: Inquiry) -> None:
        self._tape = Tape()
        self._host_tensors = HostTensors()
        self.hooks = TritonHooks(self._tape, self._host_tensors, gpu, inquiry)
        self._kept = KeptTensors(self._tape)
        self._tape.values.on_need = inquiry.ask_for_inputs
        self._plan = Plan()
        # What the module is called with. A task is its own.
        self._signature = self._plan
        patch_torch(gpu, self._host_tensors)

    def _storage_for(self, buffer: int) -> torch.UntypedStorage:
        """A new one on the tape, to stand for this buffer of the signature."""
        raise NotImplementedError

    def _note_trained(self, parameters: Sequence[torch.Tensor]) -> None:
        """The judge gives these other values than those that they start with."""

    @contextlib.contextmanager
    def _recording(self, with_autograd: bool) -> Iterator[None]:
        # Operators such as conv2d reach the tape whole, so that the replay picks the same library
        # kernels as eager PyTorch.
        hook = module_hooks.register_module_parameter_registration_hook(self._note_parameter)
        pretence = PretendCuda(self._tape, self._host_tensors)
        with hook, autograd.autograd_mode(with_autograd), pretence, self._tape:
            yield

    def _note_parameter(self, owner: object, name: str, parameter: torch.Tensor | None) -> None:
        if parameter is not None and not torch.nn.parameter.is_lazy(parameter):
            self._kept.note_parameter(parameter)
            self._note_trained([parameter])

    def _construct(self, model_class: Any, arguments: Sequence[Any]) -> Any:
        model = model_class(*arguments)
        if not isinstance(model, torch.nn.Module):
            raise Rejected(STAGE_FORMAT, f"{type(model).__name__} must be a torch.nn.Module.")
        self._kept.note_module(model, arguments)
        self._cast([*model.parameters()], [*model.buffers()])
        self._plan.init.extend(self._tape.steps)
        for layer in model.modules():
            if isinstance(layer, LazyModuleMixin):
                build = functools.partial(self._build_lazy, model, layer, layer.initialize_parameters)
                vars(layer)["initialize_parameters"] = build
        return model

    def _cast(self, parameters: Sequence[torch.Tensor], buffers: Sequence[torch.Tensor]) -> None:
        """After the weights are noted, so that the judge's values go in first, and copies of them follow."""
        parameters, buffers = (
            [t for t in each if not torch.nn.parameter.is_lazy(t)] for each in (parameters, buffers)
        )
        cast_weights([*parameters, *buffers], self._signature.precision)
        self._note_trained(parameters)

    def _build_lazy(
        self, model: Any, layer: Any, build: Callable[..., None], *args: Any, **kwargs: Any
    ) -> None:
        """A lazy layer makes its weights in its first call, which here counts as the end of `__init__`."""
        own = [layer.parameters(recurse=False), layer.buffers(recurse=False)]
        parameters, buffers = ([t for t in each if torch.nn.parameter.is_lazy(t)] for each in own)
        self._host_tensors.following = False
        with self._tape.section() as steps, torch.no_grad():
            build(*args, **kwargs)
            self._kept.note_built(model, [*parameters, *buffers])
            self._cast(parameters, buffers)
        self._host_tensors.following = True
        self._plan.init.extend(steps)

    def _stand_ins(self, values: Sequence[Value]) -> tuple[list[Any], list[View]]:
        """The values as Python objects, with new tensors that are laid out like the task's."""
        storage_for = functools.cache(self._storage_for)
        views = []

        def stand_in(view: View) -> torch.Tensor:
            tensor = tensors.tensor_on(storage_for(view.buffer), view)
            views.append(self._tape.view_of(tensor))
            return tensor

        with unrecorded():
            return [tensors.decode(value, stand_in, CUDA) for value in values], views

    def _call_twice(self, model: Any) -> None:
        plan = self._plan
        self._host_tensors.following = True
        self._call(model, plan.first)
        self.hooks.steady = True
        self._host_tensors.uploaded_bytes = self._tape.constant_bytes = 0
        self._call(model, plan.steady)
        self._tape.weight_reads.refuse_other_uses()
        # A constant that is made on the CPU and then moved is in both counts.
        plan.steady.uploaded_bytes = max(self._host_tensors.uploaded_bytes, self._tape.constant_bytes)
        plan.weights.extend(self._kept.weights())
        plan.buffers.extend(self._tape.buffers())
        plan.kernels.extend(self.hooks.kernels)

    def _call(self, model: Any, call: Call) -> None:
        signature, trains = self._signature, self._signature.HasField("backward")
        pins = (
            signature.first_pins
            if not self.hooks.steady and signature.HasField("first_pins")
            else signature.pins
        )
        own = signature.arguments[: len(signature.arguments) - len(signature.backward.seeded_outputs)]
        arguments, views = self._stand_ins(pins.arguments or own)
        call.inputs.extend(views)
        for place in signature.readable_inputs:
            self._tape.values.readable[views[place].buffer] = pins.inputs.get(place)
        inputs = tensors.among(arguments)
        leaves = {place: track(inputs[place]) for place in signature.backward.inputs}
        with self._tape.section() as steps:
            with torch.set_grad_enabled(trains):
                outputs = _outputs_of(model(*arguments))
            if trains:
                self._plan.backward.forward_steps = len(steps)
                outputs += self._backward(model, outputs, leaves, call)
        call.steps.extend(steps)
        call.kept.extend(self._kept.now(model))
        call.outputs.extend(map(self._tape.view_of, outputs))

    def _backward(
        self, model: Any, outputs: list[torch.Tensor], leaves: dict[int, torch.Tensor], call: Call
    ) -> list[torch.Tensor]:
        """The gradients of the inputs, then of the weights. The plan gets to know whose they are."""
        pairs, backward = self._seeded(outputs, call), self._plan.backward
        parameters = [p for p in model.parameters() if p.requires_grad and not torch.nn.parameter.is_lazy(p)]
        found = self._gradients(pairs, list(leaves.values()), parameters)
        of_inputs = {place: each for place, each in zip(leaves, found, strict=False) if each is not None}
        of_weights = self._kept.by_weight(parameters, found[len(leaves) :])
        backward.inputs[:], backward.weights[:] = of_inputs, of_weights
        return [*of_inputs.values(), *of_weights.values()]

    def _seeded(self, outputs: list[torch.Tensor], call: Call) -> Seeded:
        seeded, arguments = self._signature.backward.seeded_outputs, self._signature.arguments
        seeds, views = self._stand_ins(arguments[len(arguments) - len(seeded) :])
        call.inputs.extend(views)
        return [
            (outputs[place], seed) for place, seed in zip(seeded, seeds, strict=True) if place < len(outputs)
        ]

    def _gradients(
        self, seeded: Seeded, inputs: list[torch.Tensor], parameters: list[torch.nn.Parameter]
    ) -> Sequence[torch.Tensor | None]:
        return autograd.gradients_of(seeded, [*inputs, *parameters])


class CandidateRecording(Recording):
    def record(self, source: str, signature: Plan) -> Plan:
        self._signature = signature
        self._tape.values.seed = 0 if signature.HasField("pins") else None
        self.hooks.values_change = (
            signature.first_pins.inputs != signature.pins.inputs and signature.HasField("first_pins")
        )
        with self._recording(signature.HasField("backward")):
            model_class = defined(load_module(source), "ModelNew")
            init_arguments, views = self._stand_ins(signature.init_arguments)
            for index in dict.fromkeys(view.buffer for view in views):
                self._tape.add(PlanStep(allocate=index))
            self._call_twice(self._construct(model_class, given_layers.unpacked(init_arguments)))
        return self._plan

    @override
    def _note_trained(self, parameters: Sequence[torch.Tensor]) -> None:
        self._tape.weight_reads.parameters.update(self._tape.view_of(p).buffer for p in parameters)

    @override
    def _storage_for(self, buffer: int) -> torch.UntypedStorage:
        storage = torch.UntypedStorage(self._signature.buffers[buffer].size_bytes, device=META)
        self._tape.adopt(storage)
        return storage


def _outputs_of(result: object) -> list[torch.Tensor]:
    outputs = tensors.outputs_in(result, CUDA)
    if not outputs or any(type(output) not in (torch.Tensor, torch.nn.Parameter) for output in outputs):
        kinds = ", ".join(type(leaf).__name__ for leaf in tree_leaves(result)[:8])
        raise Rejected(
            STAGE_RUNTIME, f"forward must return plain tensors or numbers, but it returned {kinds}."
        )
    return outputs
