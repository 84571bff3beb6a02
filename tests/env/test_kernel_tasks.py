import pytest
from grpc import StatusCode

from env_service.kernel.code import code_blocks
from env_service.splits import split_of
from kernel_env.errors import StatusError
from kernel_env.precheck.rules import precheck
from kernel_env.v1 import evaluator_pb2, verdict_pb2
from kernel_env.v1.env_pb2 import SPLIT_EVAL, SPLIT_TRAIN
from kernel_env.v1.task_pb2 import FLAW_CONSTANT_OUTPUT, Finding, TaskAudit, TaskDescription, TensorSpec
from tests.env.support import RELU, TASK, WatchedEvaluator, write_tasks
from tests.support import status

IDS = [f"level{1 + number % 2}/{number}_Task" for number in range(30)]
TRAIN = [task_id for task_id in IDS if split_of(task_id) == SPLIT_TRAIN]
FLAWED, TOO_LARGE, BROKEN, EMPTY, *SOUND = TRAIN
DESCRIPTIONS = {
    FLAWED: TaskDescription(runnable=True, audit=TaskAudit(findings=[Finding(flaw=FLAW_CONSTANT_OUTPUT)])),
    TOO_LARGE: TaskDescription(reason="too large for the interpreter"),
    BROKEN: StatusError(StatusCode.FAILED_PRECONDITION, "NameError at line 3"),
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    (folder,) = write_tasks(tmp_path_factory.mktemp("tasks"), IDS)
    (folder / f"{EMPTY}.py").write_text("")
    return (folder,)


def draw(env, seeds, **filters):
    with env.session() as session:
        return [each.result().task_id for each in [session.reset(seed=seed, **filters) for seed in seeds]]


def test_a_tasks_split_never_changes():
    assert [number for number in range(30) if split_of(f"level1/{number}") == SPLIT_EVAL] == [
        7,
        8,
        9,
        21,
        23,
        28,
        29,
    ]


def test_tasks_are_listed_and_drawn_by_split_and_level(start, tmp_path):
    env = start(WatchedEvaluator(), tasks=write_tasks(tmp_path, IDS))
    assert {task.id: task.split for task in env.list_tasks()} == {each: split_of(each) for each in IDS}
    assert {task.id for task in env.list_tasks(split="train")} == set(TRAIN)
    assert {task.id for task in env.list_tasks(difficulty="Level2")} == set(IDS[1::2])
    assert sorted(draw(env, range(len(TRAIN)))) == sorted(TRAIN)
    assert set(draw(env, range(40), split="eval")) == set(IDS) - set(TRAIN)
    assert set(draw(env, range(40), difficulty="level1")) == set(TRAIN) & set(IDS[::2])
    assert len(set(draw(env, range(0, 40 * len(TRAIN), len(TRAIN))))) > 10
    assert len(set(draw(env, [None] * 40))) > 1
    with status("NOT_FOUND", "the difficulties are level1, level2"):
        env.reset(difficulty="level9")


def test_a_draw_never_gives_a_flawed_broken_or_unrunnable_task_and_asks_once_about_each(start, tasks):
    evaluator = WatchedEvaluator(descriptions=DESCRIPTIONS)
    env = start(evaluator, tasks=tasks)
    assert set(draw(env, [*range(100), *[None] * 100])) == set(SOUND)
    assert sorted(evaluator.described) == sorted(set(TRAIN) - {EMPTY})


def test_a_seed_picks_the_same_task_in_any_service_whatever_faults_came_first(start, tasks):
    seeds = [*range(30), 2**64 - 1]
    picks = draw(start(WatchedEvaluator(descriptions=DESCRIPTIONS), tasks=tasks), seeds)
    evaluator = WatchedEvaluator(descriptions=dict.fromkeys(IDS, StatusError(StatusCode.UNAVAILABLE, "down")))
    env = start(evaluator, tasks=tasks)
    for seed in seeds:
        with status("UNAVAILABLE"):
            env.reset(seed=seed)
    evaluator.descriptions = DESCRIPTIONS
    assert draw(env, reversed(seeds)) == picks[::-1]


def test_an_id_may_name_a_flawed_task_but_not_one_that_cannot_run(start, tasks):
    env = start(WatchedEvaluator(descriptions=DESCRIPTIONS), tasks=tasks)
    assert env.reset(FLAWED).task_id == FLAWED
    for task_id, cause in {TOO_LARGE: "too large", BROKEN: "NameError at line 3", EMPTY: "empty"}.items():
        with status("FAILED_PRECONDITION", f"{task_id}.*{cause}"):
            env.reset(task_id)


def test_what_the_interpreter_said_is_forgotten_when_a_gpu_takes_over(start, tasks):
    evaluator = WatchedEvaluator(
        descriptions=dict.fromkeys(IDS, DESCRIPTIONS[TOO_LARGE]) | {SOUND[0]: None},
        capabilities=evaluator_pb2.GetCapabilitiesResponse(backend=evaluator_pb2.BACKEND_INTERPRETER),
    )
    env = start(evaluator, tasks=tasks)
    assert set(draw(env, range(100))) == {SOUND[0]}
    evaluator.descriptions = {}
    evaluator.stated_capabilities = evaluator_pb2.GetCapabilitiesResponse(
        backend=evaluator_pb2.BACKEND_GPU, gpus=[evaluator_pb2.Gpu(name="NVIDIA H100")]
    )
    assert set(draw(env, range(100))) == set(TRAIN) - {EMPTY}
    assert "GPU: NVIDIA H100" in env.reset(SOUND[0]).text


def test_a_draw_among_no_usable_task_says_so(start, tasks):
    env = start(WatchedEvaluator(descriptions=dict.fromkeys(IDS, DESCRIPTIONS[TOO_LARGE])), tasks=tasks)
    with status("NOT_FOUND", f"all {len(TRAIN)} kernel tasks in the train split .* can't run here"):
        env.reset(seed=0)


def test_the_starter_tasks_are_the_default_and_fill_both_splits(start):
    assert {task.split for task in start(WatchedEvaluator(), tasks=()).list_tasks()} == {
        SPLIT_TRAIN,
        SPLIT_EVAL,
    }


def test_the_prompt_has_the_source_an_example_the_shapes_and_the_gpu(start):
    description = TaskDescription(
        runnable=True,
        inputs=[TensorSpec(name="input 0", dtype="float32", shape=[16, 1024])],
        weights=[TensorSpec(name=f"layer{number}.bias", dtype="float32", shape=[8]) for number in range(300)],
    )
    gpu = evaluator_pb2.Gpu(name="NVIDIA H100", compute_capability=90, bandwidth_bytes_per_s=3.35e12)
    capabilities = evaluator_pb2.GetCapabilitiesResponse(backend=evaluator_pb2.BACKEND_GPU, gpus=[gpu])
    prompt = start(WatchedEvaluator((), {RELU: description}, capabilities)).reset(RELU).text
    for words in (
        TASK,
        "@triton.jit",
        "input 0: float32[16, 1024]",
        "and 288 more",
        "H100 (sm_90",
        "3350 GB/s",
    ):
        assert words in prompt
    for rule in ("no `torch.compile`", "training mode", "out of bounds", "`.item()`", "`reset_to_zero`"):
        assert rule in prompt
    assert "interpreter" not in prompt
    assert precheck(code_blocks(prompt)[-1]) is None


def test_without_a_gpu_the_prompt_says_which_sizes_apply(start):
    capabilities = evaluator_pb2.GetCapabilitiesResponse(backend=evaluator_pb2.BACKEND_INTERPRETER)
    prompt = start(WatchedEvaluator(capabilities=capabilities), tasks=()).reset("starter/add").text
    assert "not timed" in prompt
    assert "INTERPRETER_SIZES replace its sizes" in prompt


@pytest.mark.parametrize(
    ("policy", "rules"),
    [("STRICT", {"may only", "narrower"}), ("LIBRARY", {"may also do", "narrower"}), ("ANY", {"any part"})],
)
def test_the_prompt_states_the_policy_in_force(start, policy, rules):
    prompt = start(WatchedEvaluator(), policy=verdict_pb2.Policy.Value(f"POLICY_{policy}")).reset(RELU).text
    assert {rule for rule in ("may only", "may also do", "any part", "narrower") if rule in prompt} == rules


def test_a_tasks_source_stays_text_in_the_prompt(start, tmp_path):
    source = TASK + '"""{{ 7 * 7 }} {% raw %} <b>\n```\n"""'
    (tmp_path / "odd.py").write_text(source)
    env = start(WatchedEvaluator(), tasks=(tmp_path,))
    assert f"````python\n{source}\n````" in env.reset(env.list_tasks()[0].id).text
