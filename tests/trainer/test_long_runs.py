"""Skipping flat tasks, keeping the best weights, and Weights & Biases. test_training.py has validation."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from env_service.splits import split_of
from kernel_env.env_client import EnvClient
from kernel_env.v1.env_pb2 import SPLIT_TRAIN
from trainer.episode_log import read_run
from trainer.rollouts import BatchPlayer, PlayOptions
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run_folder import read_metrics
from trainer.training import train
from trainer.training.best import BestWeights, Score
from trainer.training.flat_tasks import FlatTasks


def group(task_id, *rewards):
    """None stands for an episode with a fault."""
    return [
        Episode(
            task_id=task_id,
            turns=(LoggedTurn(reward=reward or 0),),
            error="fault" if reward is None else None,
        )
        for reward in rewards
    ]


@pytest.fixture
def flat_tasks(configure, address, monkeypatch):
    monkeypatch.setattr("trainer.rl.trl_api.log_metrics", lambda *_: None)
    state = SimpleNamespace(global_step=0, stateful_callbacks={})
    trainer = SimpleNamespace(state=state, accelerator=SimpleNamespace(is_main_process=True))
    with EnvClient(address) as env:
        player = BatchPlayer(env, PlayOptions())
        yield lambda **settings: (FlatTasks(configure(**settings), player), trainer, env)


def test_a_task_is_skipped_after_flat_groups_in_a_row_and_later_tried_again(flat_tasks):
    chooser, trainer, _ = flat_tasks(task_ids=("a", "b"), skip_flat_after=2, skip_flat_steps=2)

    def step(*rewards):
        [chosen] = chooser.choose(["a"], trainer)
        chooser.note([group(chosen, *rewards)], trainer)
        trainer.state.global_step += 1
        return chosen

    flat, mixed, faulty = (1, 1, None), (0, 1), (0, None)
    played = [
        step(*rewards) for rewards in (flat, mixed, flat, faulty, flat, mixed, mixed, mixed, flat, flat)
    ]
    assert "".join(played) == "aaaaabbaaa"
    assert step(*flat) + step(*flat) + step(*flat) == "bba"
    # Both are skipped now, which leaves nothing better to play.
    assert chooser.choose(["a", "b"], trainer) == ["a", "b"]


def test_a_seed_that_draws_a_skipped_task_gets_another_of_the_train_split(flat_tasks):
    chooser, trainer, env = flat_tasks(task_ids=(), skip_flat_after=1)
    drawn = [env.reset(seed=seed).task_id for seed in range(3)]
    chooser.note([group(drawn[0], 0, 0), group(drawn[1], 0, 1), group(drawn[2], 2, 2)], trainer)
    first, kept, last = chooser.choose([0, 1, 2], trainer)
    assert kept == drawn[1]
    assert len({first, last, *drawn}) == 5
    assert split_of(first) == split_of(last) == SPLIT_TRAIN


def test_a_resumed_run_goes_on_skipping_and_reports_to_the_same_wandb_run(configure, tmp_path, monkeypatch):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb-home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    # Its probes of the machine may ask a cloud's metadata service.
    for name in ("STATS", "META", "MACHINE_INFO"):
        monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")
    import wandb

    settings = {"max_turns": 1, "tasks_per_step": 1, "skip_flat_after": 1, "report_to": "wandb"}
    config = configure(("wrong",), task_ids=("starter/relu",), **settings)
    try:
        train(config)
        # The second step would play relu again.
        train(replace(config, task_ids=("starter/relu", "starter/gelu"), steps=2, resume=True))
    finally:
        wandb.teardown()
    assert [episode.task_id for episode in read_run(config.out)] == ["starter/relu"] * 4 + [
        "starter/gelu"
    ] * 4
    assert [entry["tasks/skipped"] for entry in read_metrics(config.out)] == [0, 1]
    logs = list(config.out.glob("wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 1
    assert all(b"train/kernel/correct_pct" in log.read_bytes() for log in logs)


def test_losing_a_hard_task_to_a_fault_does_not_make_a_better_score():
    whole = Score(0, 1.0, [0.0, 1.0, 2.0])
    assert not Score(1, 1.5, [None, 1.0, 2.0]).beats(whole)
    assert Score(1, 0.6, [0.0, 1.2, None]).beats(whole)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_while_the_best_weights_are_replaced_loses_nothing(tmp_path, monkeypatch, renames):
    def save_model(folder):
        Path(folder).mkdir()
        Path(folder, "weights").write_text(str(step))

    args = SimpleNamespace(output_dir=tmp_path)
    trainer = SimpleNamespace(args=args, save_model=save_model, is_world_process_zero=lambda: True)
    best, done, rename = BestWeights(trainer, {}), [], Path.rename
    assert best.offer(Score(step := 1, 1.0, [1.0]))

    def killed(*paths):
        if len(done) < renames:
            done.append(rename(*paths))
        if len(done) == renames:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", killed)
        best.offer(Score(step := 2, 2.0, [2.0]))
    assert BestWeights(trainer, {}).score.step == 2
    assert [path.name for path in tmp_path.iterdir()] == ["best"]
    assert json.loads((tmp_path / "best" / "weights").read_text()) == 2
