"""Plans written by hand, as a candidate that took over its recorder could write them."""

from kernel_env.v1.plan_pb2 import (
    Buffer,
    Call,
    Choice,
    ChoiceOption,
    CompiledKernel,
    KernelSource,
    Launch,
    LaunchArgument,
    Operator,
    Plan,
    PlanStep,
    Value,
    View,
)

# Buffers 0 and 1 are the inputs of the first and the steady call.
INPUT = 1


def view(buffer):
    return View(buffer=buffer, dtype="float32", shape=[4], strides=[1])


def allocate(buffer):
    return PlanStep(allocate=buffer)


def operator(name, *operands, makes=None):
    """In place on its first operand, unless it makes a buffer."""
    effect = {"changed": operands[:1]} if makes is None else {"created": [makes]}
    arguments = [Value(tensor=view(buffer)) for buffer in operands]
    results = [view(operands[0] if makes is None else makes)]
    return PlanStep(
        operator=Operator(name=name, overload="default", args=arguments, results=results, **effect)
    )


def launch(*buffers, grid=(1, 1, 1)):
    return PlanStep(launch=Launch(grid=grid, arguments=[LaunchArgument(pointer=view(b)) for b in buffers]))


def choice(*options, **fields):
    return PlanStep(choice=Choice(options=[ChoiceOption(steps=steps) for steps in options], **fields))


def kernels(parameters=2):
    """One kernel, which stores to all but its first parameter."""
    return [CompiledKernel(parameter_types=parameters * ["*f32"], stored_parameters=range(1, parameters))]


def plan(*steps, output=2, buffers=8, **fields):
    return Plan(
        buffers=buffers * [Buffer(size_bytes=16)],
        kernels=[KernelSource(num_warps=4, num_ctas=1)],
        first=Call(inputs=[view(0)]),
        steady=Call(inputs=[view(INPUT)], steps=steps, outputs=[view(output)]),
        **fields,
    )


def task(inputs=1):
    """Doubles its first input."""
    drawn, first, steady = ([view(3 * index + call) for index in range(inputs)] for call in range(3))
    output = 3 * inputs
    return Plan(
        buffers=(output + 1) * [Buffer(size_bytes=16)],
        draw=Call(steps=[allocate(each.buffer) for each in drawn], outputs=drawn),
        arguments=[Value(tensor=each) for each in drawn],
        workloads=[{}],
        first=Call(inputs=first),
        steady=Call(inputs=steady, steps=[operator("add", 2, 2, makes=output)], outputs=[view(output)]),
    )
