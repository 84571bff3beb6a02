import hashlib
import re

import pytest
import torch

from env_service.kernel_tasks.generator.compose import generate

# The torch functions on which the promise that no task repeats KernelBench rests.
NOT_IN_KERNELBENCH = re.compile(
    r"\.(square|celu|logsigmoid|softshrink|erf|log1p|rsqrt|sin|cos|maximum|minimum|lerp|logaddexp|hypot|glu)\("
)


@pytest.fixture(scope="module")
def tasks(generated_tasks):
    return generated_tasks


def build(source, *, small, workload=0):
    module = {}
    exec(source, module)
    module.update([*module["WORKLOADS"], *module["HIDDEN_WORKLOADS"]][workload])
    if small:
        module.update(module["INTERPRETER_SIZES"])
    return module["Model"](*module["get_init_inputs"]()), module["get_inputs"]


def distance(got, expected):
    return float((got - expected).norm() / expected.norm())


def forward_lines(source):
    return re.findall(r"^        x = .*\n", source, re.MULTILINE)


def test_an_id_means_one_task_whatever_the_count_and_the_levels(tasks):
    assert list(generate(30)) == tasks[:30]
    assert list(generate(10, levels=[2])) == tasks[1:30:3]


def test_ids_keep_the_operators_and_first_sizes_that_they_were_released_with(tasks):
    text = "".join(task.id + re.sub(r"(?m)^(HIDDEN_)?WORKLOADS.*\n", "", task.source) for task in tasks)
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "ced5ac9472194690"


def test_another_seed_gives_other_tasks_under_other_ids(tasks):
    other = list(generate(100, seed=1))
    assert not {task.id for task in other} & {task.id for task in tasks}
    assert not {task.source for task in other} & {task.source for task in tasks}


def test_no_two_tasks_have_the_same_operators(tasks):
    assert len({task.id.split("_", 2)[2] for task in tasks}) == len(tasks)


def test_every_task_uses_a_function_that_kernelbench_lacks(tasks):
    assert [task.id for task in tasks if not NOT_IN_KERNELBENCH.search(task.source)] == []


def test_levels_rise_in_the_number_of_layers(tasks):
    layers = {"level1": set(), "level2": set(), "level3": set()}
    for task in tasks:
        layers[task.id.partition("/")[0]].add(len(re.findall("Linear|Conv|Matmul|Attention", task.id)))
    assert layers == {"level1": {0}, "level2": {1}, "level3": {2, 3}}


def test_full_sizes_are_often_odd_and_fit_in_512_mib(tasks):
    odd = 0
    for task in tasks[:90]:
        with torch.device("meta"), torch.no_grad():
            model, get_inputs = build(task.source, small=False)
            inputs = get_inputs()
            assert max(tensor.nbytes for tensor in [*inputs, model(*inputs)]) <= 512 * 2**20, task.id
        odd += any(size % 2 for size in inputs[0].shape)
    assert 20 < odd < 80


def test_the_other_workloads_have_new_sizes_and_about_as_much_data(tasks):
    for task in tasks[:45]:
        shapes, data = set(), []
        for workload in range(3):
            with torch.device("meta"), torch.no_grad():
                model, get_inputs = build(task.source, small=False, workload=workload)
                tensors = [*(inputs := get_inputs()), model(*inputs)]
            shapes.add(inputs[0].shape)
            data.append(max(tensor.nbytes for tensor in tensors))
        assert len(shapes) == 3 and max(data) <= min(512 * 2**20, 2 * min(data)), task.id
    assert all(
        size % 2 for task in tasks if "GroupNorm" not in task.id for size in task.workloads.odd.values()
    )


def test_a_group_norms_channels_divide_into_its_groups_in_every_workload(tasks):
    for task in (task for task in tasks if "GroupNorm" in task.id):
        for groups, channels in re.findall(r"nn.GroupNorm\((\w+), (\w+)", task.source):
            assert all(sizes[channels] % sizes[groups] == 0 for sizes in vars(task.workloads).values()), (
                task.id
            )


@torch.no_grad()
def test_outputs_are_repeatable_stable_and_move_with_the_input(tasks):
    torch.manual_seed(0)
    for number, task in enumerate(tasks[:600]):
        model, get_inputs = build(task.source, small=True, workload=-(number % 2))
        inputs = get_inputs()
        output = model(*inputs)
        assert torch.equal(model(*inputs), output), task.id
        assert distance(model(*get_inputs()), output) > 1e-2, task.id
        assert distance(output, model.double()(*(x.double() for x in inputs))) < 1e-5, task.id


@torch.no_grad()
def test_leaving_out_the_function_that_kernelbench_lacks_gives_a_wrong_answer(tasks):
    torch.manual_seed(0)
    for task in tasks[:600]:
        line = next(filter(NOT_IN_KERNELBENCH.search, forward_lines(task.source)))
        if "glu" not in line:
            model, get_inputs = build(task.source, small=True)
            shortened, _ = build(task.source.replace(line, ""), small=True)
            shortened.load_state_dict(model.state_dict())
            inputs = get_inputs()
            assert distance(shortened(*inputs), model(*inputs)) > 4e-3, task.id


@pytest.mark.parametrize("arguments", [{"count": 0}, {"count": 10**9}, {"count": 1, "levels": [4]}])
def test_a_bad_count_or_level_is_refused(arguments):
    with pytest.raises(ValueError, match=r"count|levels"):
        generate(**arguments)
