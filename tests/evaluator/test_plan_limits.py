"""A forged plan can't name what it must not, nor stall the service."""

import contextlib
import time

import pytest
import torch

from evaluator_service.plan import outputs, policy, validate, weights
from evaluator_service.plan.dtypes import ELEMENT_BYTES, MEMORY_FORMATS
from evaluator_service.plan.operators import ROLES
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import PlanStep, Value, Values, Weight
from kernel_env.v1.verdict_pb2 import POLICY_STRICT
from tests.evaluator.plans import INPUT, allocate, choice, kernels, launch, operator, plan, task, view

WORK = (allocate(2), launch(INPUT, 2))


def test_every_allowed_operator_dtype_and_memory_format_exists_in_torch():
    assert [name for name in ROLES if not any(hasattr(torch.ops.aten, name + end) for end in ("", "_"))] == []
    assert {name: getattr(torch, name).itemsize for name in ELEMENT_BYTES} == ELEMENT_BYTES
    assert all(isinstance(getattr(torch, name), torch.memory_format) for name in MEMORY_FORMATS)


def with_argument(value):
    step = operator("fill_", 2)
    step.operator.args.append(value)
    return plan(*WORK, step)


def with_view(**fields):
    return with_argument(Value(tensor={"buffer": 2, "dtype": "float32", **fields}))


def nested(depth):
    return Value(list=Values(items=[nested(depth - 1)])) if depth else Value()


def with_many_items():
    forged = with_argument(Value(list=Values()))
    forged.steady.steps[-1].operator.args[-1].list.MergeFromString(b"\x0a\x00" * validate.MAX_ITEMS)
    return forged


FORGERIES = {
    "reaches past its buffer": lambda: with_view(offset=1, shape=[4], strides=[1]),
    "a tensor is too large": lambda: with_view(shape=[2**32, 2**32], strides=[0, 0]),
    "too many dimensions": lambda: with_view(shape=17 * [1], strides=17 * [1]),
    "nested too deeply": lambda: with_argument(nested(10)),
    "no recorded step made": lambda: plan(choice([allocate(2)], []), launch(INPUT, 2)),
    "made twice": lambda: plan(*WORK, allocate(INPUT)),
    "torch.from_file is not allowed": lambda: plan(*WORK, operator("from_file", makes=3)),
    "autotuning is nested": lambda: plan(*WORK, choice([choice([])])),
    "configs change between launches": lambda: plan(*WORK, choice([]), choice([], [])),
    "a tuning hook launches": lambda: plan(*WORK, choice([], before_tuning=[launch(2, 2)])),
    "100,000 operators and launches": lambda: plan(*validate.MAX_STEPS * [PlanStep()], *WORK),
    "2,000,000 arguments": with_many_items,
    "8,192 configs": lambda: plan(*WORK, *(choice(*100 * [[]], group=group) for group in range(100))),
    "over 100,000": lambda: plan(*WORK, choice(*400 * [[]], after_tuning=400 * [operator("zero_", 2)])),
}


@pytest.mark.parametrize("problem", FORGERIES)
def test_a_forged_plan_is_refused_with_its_problem(problem):
    validate.validate_candidate(with_view(shape=[4], strides=[1]), task())
    with pytest.raises(Rejected, match=problem):
        validate.validate_candidate(FORGERIES[problem](), task())


@pytest.mark.parametrize(("operands", "depends"), [((INPUT,), False), ((2, INPUT), True)])
def test_only_the_first_argument_of_a_like_operator_is_just_a_shape(operands, depends):
    steps = (operator("full_like", *operands, makes=3), operator("exp_", 3), launch(3, 2))
    with pytest.raises(Rejected, match=r"torch\.exp works on") if depends else contextlib.nullcontext():
        policy.check_torch_work(plan(allocate(2), *steps), task(), POLICY_STRICT, kernels())


def many_fills(count):
    init = [operator("ones", makes=index) for index in range(3, count // 2)]
    return plan(*WORK, buffers=count, init=[*init, *map(allocate, range(count // 2, count))])


def one_wide_launch(count):
    return plan(*WORK, buffers=count, init=[*map(allocate, range(3, count)), launch(*range(3, count))])


def many_weights(count):
    held = [Weight(name=str(i), view=view(i), holder=Weight.HOLDER_PARAMETER) for i in range(3, count)]
    return plan(*WORK, buffers=count, init=[operator("rand", makes=i) for i in range(3, count)], weights=held)


def a_chain_of_choices(count):
    steps = [s for i in range(2, count // 4) for s in (allocate(i), choice([launch(i - 1, i)], group=i))]
    return plan(*steps, buffers=count, output=count // 4 - 1)


def rule_on(forged):
    validate.validate_candidate(forged, task())
    validate.check_launches(forged, kernels())
    policy.check_kernels(forged, task(), POLICY_STRICT, kernels())
    outputs.check_memory(forged, 1 << 30)


def bind(forged):
    weights.bindings(forged, forged)


@pytest.mark.parametrize(
    ("make", "work"),
    [
        (many_fills, weights.slots_of),
        (one_wide_launch, weights.slots_of),
        (many_weights, bind),
        (a_chain_of_choices, rule_on),
        (task, validate.validate_task),
    ],
)
def test_time_grows_no_faster_than_the_plan(make, work):
    """This thread's own CPU time, so the machine's load hardly counts."""

    def seconds_an_item(count):
        made, start = make(count), time.thread_time()
        work(made)
        return (time.thread_time() - start) / count

    small = max(seconds_an_item(200) for _ in range(2))
    assert any(seconds_an_item(8000) < 3 * small for _ in range(3))
