"""Which logged episodes and solutions a warm start learns."""

import json
from dataclasses import replace
from functools import partial

import pytest

from env_service.splits import split_of
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError, StatusError
from kernel_env.local import ServiceOptions
from kernel_env.v1.env_pb2 import SPLIT_EVAL, SPLIT_TRAIN
from trainer.episode_log import EpisodeWriter
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.trained_tasks import trained_tasks
from trainer.training import phases, train
from trainer.training.draws import drawable

TASK = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {}

def get_inputs():
    return [torch.randn(8, 8)]

def get_init_inputs():
    return []
"""


def solved(path, task_ids):
    with EpisodeWriter(path) as writer:
        for task_id in task_ids:
            turn = LoggedTurn(task_id, reward=1.0, correct=True)
            writer.write(Episode(environment="kernel", task_id=task_id, prompt="task", turns=(turn,)))
    return path


@pytest.fixture
def learned(tiny, monkeypatch):
    """The replies that a warm start was given to learn."""
    replies, sft_trainer = [], phases.sft_trainer

    def spy(model, chat, examples, arguments):
        for example in examples:
            replies.append(tiny.tokenizer.decode([token for token in example["labels"][:-1] if token >= 0]))
        return sft_trainer(model, chat, examples, arguments)

    monkeypatch.setattr(phases, "sft_trainer", spy)
    return replies


def test_it_learns_no_task_that_is_flawed_held_out_or_unknown(configure, learned, tmp_path):
    ids = [f"level1/{number}_task" for number in range(30)]
    sound, constant, unknown, *_ = (each for each in ids if split_of(each) == SPLIT_TRAIN)
    held_out = next(each for each in ids if split_of(each) == SPLIT_EVAL)
    (tmp_path / "tasks" / "level1").mkdir(parents=True)
    for task_id, output in {sound: "x.exp()", constant: "x - x", held_out: "x.tanh()"}.items():
        (tmp_path / "tasks" / f"{task_id}.py").write_text(TASK.format(output))
    services = ServiceOptions(tasks=tmp_path / "tasks", gpus="none", cache_dir=tmp_path / "cache")
    log = solved(tmp_path / "episodes.jsonl", [sound, constant, unknown, held_out])
    train(configure(warm_start=log, steps=0, task_ids=(), env=None, services=services))
    assert learned == [sound]


def test_it_learns_an_eval_task_only_if_it_is_named(configure, address, learned, tmp_path):
    with EnvClient(address) as env:
        held_out = env.list_tasks("kernel", split="eval")[0].id
    log = solved(tmp_path / "episodes.jsonl", [held_out])
    config = configure(warm_start=log, steps=0, task_ids=(), environment="Kernel")
    with pytest.raises(SetupError, match=f"such as '{held_out}', is in the eval split"):
        train(config)
    train(replace(config, task_ids=(held_out,)))
    assert learned == [held_out]
    assert trained_tasks(config.out / "warm-start") == {("kernel", held_out)}


def write_batch(path, *pairs):
    """As an editor on Windows would save it."""
    lines = (json.dumps({"Task": task, "candidate": code}) for task, code in pairs)
    path.write_text("\n\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    return path


def code_of(reply):
    return reply.strip().removeprefix("```python\n").removesuffix("```")


def test_of_a_batch_it_learns_only_the_best_solutions_that_pass(configure, tiny, learned, tmp_path):
    fast, slow, wrong = (code_of(tiny.replies[name]) for name in ("fast", "slow", "wrong"))
    (tmp_path / "starter").mkdir()
    (tmp_path / "starter" / "gelu.py").write_text("# stands for the service's task")
    (tmp_path / "slow.py").write_text(slow, newline="\r\n")
    batch = write_batch(
        tmp_path / "solutions.jsonl",
        *(("starter/relu", code) for code in (slow, wrong, fast)),
        ("./starter/gelu.py", "slow.py"),
        ("starter/add", wrong),
        ("starter/softmax", fast),
        ("level1/unknown", fast),
    )
    config = configure(warm_start=batch, warm_start_per_task=1, steps=0, task_ids=())
    train(config)
    assert learned == [tiny.replies[name].strip() for name in ("fast", "slow")]
    assert trained_tasks(config.out / "warm-start") == {("kernel", task) for task in tiny.tasks}


@pytest.mark.parametrize(
    ("task", "reply", "error", "cause"),
    [
        ("starter/relu", "wrong", SetupError, "no solution in .* passes"),
        ("starter/relu", "outage", StatusError, "fell off the bus"),
        ("level1/unknown", "fast", SetupError, "give the --tasks"),
        (TASK, "fast", SetupError, "line 1: .* name one by id or file"),
    ],
    ids=["wrong", "outage", "unknown", "inline"],
)
def test_a_batch_that_teaches_nothing_is_refused(configure, tiny, tmp_path, task, reply, error, cause):
    batch = write_batch(tmp_path / "solutions.jsonl", (task, code_of(tiny.replies[reply])))
    with pytest.raises(error, match=cause):
        train(configure(warm_start=batch, steps=0, task_ids=(), retry_for_s=0))


@pytest.mark.parametrize("environment", ["kernel", "sql", "countdown"])
def test_no_sound_task_of_the_train_split_is_left_out(address, environment):
    with EnvClient(address) as env:
        tasks = env.list_tasks(environment)[:300:2]
        found = drawable(env, environment, (task.id for task in tasks))
    assert found == {task.id for task in tasks if task.split == SPLIT_TRAIN} != set()


def test_a_named_task_is_drawable_only_by_its_own_split_and_difficulty(address):
    with EnvClient(address) as env:
        task = env.list_tasks("sql", split="eval", difficulty="easy")[0].id
        reset = partial(env.reset, task, environment="sql", only_if_drawable=True)
        assert reset(split="eval", difficulty="Easy").task_id == task
        for other in ({}, {"split": "eval", "difficulty": "hard"}):
            with pytest.raises(StatusError, match="no draw would give"):
                reset(**other)
