"""Says what a task's plans hold, for a prompt."""

from collections.abc import Iterable, Sequence

from evaluator_service.plan import gradients, readable
from evaluator_service.plan.effects import effects_of
from evaluator_service.workers.recorders import RecordedTask
from kernel_env.v1.plan_pb2 import View
from kernel_env.v1.task_pb2 import TaskDescription, TensorSpec, WorkloadDescription


def describe(workloads: Sequence[RecordedTask]) -> TaskDescription:
    plan, each = workloads[0].plan, list(map(_workload, workloads))
    written = [effect.name for effect in effects_of(plan, with_statistics=False)]
    return TaskDescription(
        inputs=each[0].inputs,
        weights=each[0].weights,
        outputs=each[0].outputs,
        effects=written,
        statistics=[e.name for e in effects_of(plan, with_statistics=True) if e.name not in written],
        workloads=each,
        readable_inputs=[f"input {place}" for place in readable.open_to_candidates(plan)],
        varies_floats=any(readable.floats_in(task.plan.arguments) for task in workloads),
        work=plan.work,
        gradients=gradients.names_of(plan),
    )


def _workload(task: RecordedTask) -> WorkloadDescription:
    plan = task.plan
    cast = {kept.name: kept.view for kept in plan.first.kept} if plan.precision else {}
    outputs = plan.steady.outputs[: gradients.forward_count(plan)]
    return WorkloadDescription(
        name=task.workload.name,
        hidden=task.workload.hidden,
        inputs=_specs((f"input {index}", view) for index, view in enumerate(gradients.forward_inputs(plan))),
        weights=_specs((w.name, cast.get(w.name, w.view)) for w in plan.weights if w.name),
        outputs=_specs((f"output {index}", view) for index, view in enumerate(outputs)),
    )


def _specs(named: Iterable[tuple[str, View]]) -> list[TensorSpec]:
    return [TensorSpec(name=name, dtype=view.dtype, shape=view.shape) for name, view in named]
