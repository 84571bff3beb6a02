"""Whole runs, through real services."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import TrainingArguments
from typer.testing import CliRunner

from env_service.splits import split_of
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import SPLIT_EVAL
from kernel_env_cli.main import app
from tests.support import ROOT
from trainer.config import read_config
from trainer.episode_log import EpisodeWriter, read_run
from trainer.evaluation import play_model
from trainer.models import LocalModel, load_chat, load_model
from trainer.rollouts import PlayOptions
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run_folder import checkpoints, read_metrics
from trainer.summary import summarize
from trainer.tiny_model import build_tiny_model
from trainer.training import train
from trainer.training.arguments import check_settings
from trainer.training.warm_start import sft_trainer, to_examples


def weights(name):
    return torch.cat([each.flatten() for each in load_model(str(name), load_chat(str(name))).parameters()])


def mean_of(name, entries):
    return fmean(entry[name] for entry in entries)


def test_multi_turn_kernel_rewards_rise_and_the_best_weights_outlast_a_resume(configure, tiny, tmp_path):
    settings = {"max_turns": 2, "batch_size": 8, "credit": "leave-one-out", "learning_rate": 0.03}
    settings |= {"eval_steps": 8, "eval_episodes": 4, "report_to": "TensorBoard"}
    trained = weights(train(config := configure(steps=12, **settings)))
    metrics = read_metrics(config.out)
    assert mean_of("kernel/mean_reward", metrics[-3:]) > mean_of("kernel/mean_reward", metrics[:3]) + 1.5
    assert all(0 < entry["time/wait_share"] < 1 for entry in metrics)

    scores = {entry["step"]: entry["eval_reward"] for entry in read_metrics(config.out / "eval")}
    assert list(scores) == [0, 8, 12]
    best_step = max(scores, key=scores.get)
    assert best_step > 0
    best = weights(config.out / f"checkpoint-{best_step}")
    assert torch.equal(weights(config.out / "best"), best)
    assert torch.equal(best, trained) == (best_step == 12)
    played = list(read_run(config.out / "eval"))
    assert {split_of(episode.task_id) for episode in played} == {SPLIT_EVAL}
    assert scores == pytest.approx({n: fmean(sum(e.rewards) for e in played if e.step == n) for n in scores})

    # From here on it is always wrong, and in another place.
    moved = config.out.rename(tmp_path / "moved")
    worse = configure(("wrong",), out=moved, resume=True, steps=13, **settings)
    train(worse)
    last = read_metrics(moved / "eval")[-1]
    assert (last["step"], last["eval_reward"], last["eval_best_step"]) == (13, 0, best_step)
    assert torch.equal(weights(moved / "best"), best)
    curves = EventAccumulator(str(moved / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("train/kernel/correct_pct")] == [*range(1, 14)]
    assert [point.step for point in curves.Scalars("eval/reward")] == [0, 8, 12, 13]

    # A score of one turn can't be compared with one of two.
    train(replace(worse, max_turns=1))
    assert read_metrics(moved / "eval")[-1]["eval_best_step"] == 13
    assert torch.equal(weights(moved / "best-1"), best)
    assert [len(e.turns) for e in read_run(moved / "eval") if e.step == 13] == [1] * (len(played) // 3)


def test_countdown_rewards_rise_from_a_model_that_guesses_the_operator(configure, address, tmp_path):
    tasks = {"3,8=24": "8 {} 3", "2,7=9": "7 {} 2", "4,9=5": "9 {} 4"}
    with EnvClient(address) as env:
        prompts = [env.reset(task, environment="countdown").text for task in tasks]
    guesses = [
        Episode(prompt=prompt, turns=(LoggedTurn(f"<answer>{expression.format(operator)}</answer>"),))
        for prompt, expression in zip(prompts, tasks.values(), strict=True)
        for operator in "+-*/"
    ]
    expressions = [expression.format(operator) for expression in tasks.values() for operator in "+-*/"]
    name = build_tiny_model(tmp_path / "guesser", [*prompts, *expressions, "<answer>", "</answer>"])
    chat = load_chat(name)
    examples = to_examples(guesses, chat, "stream", 100, learn=lambda turn: True)
    arguments = TrainingArguments(
        name,
        max_steps=100,
        per_device_train_batch_size=12,
        learning_rate=0.01,
        use_cpu=True,
        save_strategy="no",
    )
    warm_start = sft_trainer(load_model(name, chat), chat, examples, arguments)
    warm_start.train()
    warm_start.save_model()

    settings = {"steps": 20, "max_turns": 1, "tasks_per_step": 3, "group_size": 16, "batch_size": 48}
    config = configure(
        None,
        {"optim": "sgd"},
        model=name,
        environment="countdown",
        task_ids=(*tasks,),
        learning_rate=0.15,
        **settings,
    )
    train(replace(config, max_reply_tokens=5))
    metrics = read_metrics(config.out)
    # Guessing earns 0.325.
    assert mean_of("reward", metrics[:2]) < 0.45
    assert mean_of("reward", metrics[-3:]) > 0.7


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(configure, tiny, tmp_path, lora_rank):
    whole = configure(steps=3, max_turns=1, lora_rank=lora_rank, learning_rate=0.01)
    # Validating changes nothing either.
    halves = replace(whole, out=tmp_path / "halves", eval_steps=2, eval_episodes=1)
    train(replace(halves, steps=1))
    # What a kill in the middle of saving leaves.
    (halves.out / "checkpoint-2").mkdir()
    resumed = weights(train(replace(halves, resume=True)))

    assert torch.equal(resumed, weights(train(whole)))
    assert not torch.allclose(resumed, weights(tiny.name), atol=1e-3)
    assert [e.rewards for e in read_run(halves.out)] == [e.rewards for e in read_run(whole.out)]
    assert (whole.out / "model" / "adapter_config.json").exists() == bool(lora_rank)
    # A finished run has nothing left to do.
    assert torch.equal(resumed, weights(train(replace(halves, resume=True))))


def test_a_resumed_run_takes_a_new_learning_rate_and_save_interval(configure):
    train(config := configure(max_turns=1, learning_rate=0.01))
    train(replace(config, resume=True, steps=3, learning_rate=0.002, save_steps=1))
    rates = [entry["learning_rate"] for entry in read_metrics(config.out)]
    assert rates == pytest.approx([0.01, 0.002, 0.002])
    assert sorted(checkpoints(config.out)) == [2, 3]


def test_an_adapter_loads_from_any_folder_and_trains_on_as_full_weights(
    configure, tiny, tmp_path, monkeypatch
):
    monkeypatch.chdir(Path(tiny.name).parent)
    adapter = train(configure(model=Path(tiny.name).name, max_turns=1, lora_rank=2, learning_rate=0.01))
    monkeypatch.chdir(tmp_path)
    config = configure(model=str(adapter), out=tmp_path / "full", max_turns=1, learning_rate=0.01)
    trained = train(replace(config, trl=config.trl | {"beta": 0.1}))
    assert not torch.allclose(weights(trained), weights(adapter), atol=1e-3)
    # The reference model has the adapter too.
    assert read_metrics(config.out)[0]["kl"] == pytest.approx(0, abs=1e-9)

    settings = adapter / "adapter_config.json"
    settings.write_text(settings.read_text().replace(tiny.name, str(tmp_path / "lost")))
    with pytest.raises(SetupError, match=r"is based on .*lost, which is gone"):
        weights(adapter)


@pytest.fixture
def decisive(tiny, tmp_path):
    """The tiny model with a larger output layer. LoRA leaves that frozen, and can't steer a faint one."""
    chat = load_chat(tiny.name)
    model = load_model(tiny.name, chat)
    model.lm_head.weight.data *= 30
    for part in model, chat.processor:
        part.save_pretrained(tmp_path / "decisive")
    return str(tmp_path / "decisive")


@pytest.fixture
def logged_run(tiny, address, tmp_path):
    with EnvClient(address) as env, EpisodeWriter(tmp_path / "baseline" / "episodes.jsonl") as writer:
        for task in tiny.tasks:
            for reply in (tiny.replies[name] for name in ("wrong", "slow", "fast")):
                first = env.reset(task, max_turns=1)
                turn = LoggedTurn.from_observation(env.step(first, reply), reply)
                writer.write(Episode.from_reset(first, "kernel").with_turn(turn))
    return tmp_path / "baseline"


@pytest.mark.parametrize("lora_rank", [0, 8])
def test_a_warm_start_teaches_the_best_logged_episodes_and_its_run_can_move(
    configure, tiny, decisive, address, logged_run, lora_rank
):
    settings = {"warm_start_per_task": 1, "warm_start_epochs": 40, "warm_start_learning_rate": 0.01}
    config = configure(model=decisive, warm_start=logged_run, max_turns=1, lora_rank=lora_rank, **settings)
    train(config)
    moved = config.out.rename(config.out.with_name("moved"))
    # Another run has taken its place.
    shutil.copytree(tiny.name, config.out / "warm-start")
    name = str(moved / "model")
    model = LocalModel.load(name, load_chat(name), max_new_tokens=4, temperature=0)
    episodes = play_model(model, address, tiny.tasks, PlayOptions(max_turns=1))
    assert [episode.best_speedup for episode in episodes] == [4, 4]


def test_a_prompt_that_does_not_fit_counts_against_a_model_that_is_evaluated(tiny, address):
    model = LocalModel.load(tiny.name, load_chat(tiny.name), max_new_tokens=8190)
    summary = summarize(play_model(model, address, tiny.tasks, PlayOptions()))
    assert (summary.errors, summary.correct_pct, summary.out_of_context_pct) == (0, 0, 100)


@pytest.mark.parametrize("environment", ["kernel", "sql", "countdown", "examples.own_environment:Guess"])
def test_the_command_starts_its_services_and_trains_on_any_environment(tiny, tmp_path, environment):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("steps: 9\ntasks_per_step: 1\ngroup_size: 2\nmax_reply_tokens: 2\nmax_turns: 2\n")
    flags = ["--model", tiny.name, "--out", tmp_path, "--environment", environment, "--evaluator", "mock"]
    result = CliRunner().invoke(app, ["train", *map(str, [recipe, *flags]), "--set", "steps=1"])
    assert result.exit_code == 0, result.output
    assert result.stdout.splitlines()[-1] == str(tmp_path / "model")
    assert [(e.environment, len(e.turns), e.error) for e in read_run(tmp_path)] == [
        (environment, 2, None)
    ] * 2
    assert read_metrics(tmp_path)[0][f"{environment}/correct_pct"] == 0
    summary = summarize(read_run(tmp_path))
    assert [judge.backend for judge in summary.judges] == (["mock"] if environment == "kernel" else [])
    assert 4 <= summary.usage.completion_tokens <= 8 < summary.usage.prompt_tokens


@pytest.mark.parametrize("recipe", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.name)
def test_trl_takes_each_recipes_settings(recipe):
    config = read_config(recipe, {"generation": "transformers"})
    check_settings(config, on_cpu=True)
    assert config.out.name == recipe.stem


def test_the_learning_benchmark_shows_more_correct_and_quicker_kernels(tmp_path):
    flags = ["--mock", "--steps=20", "--budget-s=280", f"--out={tmp_path}"]
    subprocess.run([sys.executable, "-m", "benchmarks.learning", *flags], cwd=ROOT, check=True)
    headline = json.loads((tmp_path / "learning.json").read_text())["headline"]
    for name in ("correct_pct", "median_speedup"):
        before, after = headline[f"{name}_before"], headline[f"{name}_after"]
        assert after["mean"] - before["mean"] > 2 * max(before["sd"], after["sd"])
    assert (tmp_path / "learning.png").read_bytes().startswith(b"\x89PNG")


def test_the_notebook_runs_with_a_tiny_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks" / "train_grpo.ipynb", as_version=4)
    [index] = [i for i, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", ())]
    model = build_tiny_model(tmp_path / "tiny", width=16)
    smaller = (
        f"config = replace(config, model={model!r}, steps=2, group_size=2, tasks_per_step=1, batch_size=2)"
    )
    notebook.cells.insert(index + 1, nbformat.v4.new_code_cell(smaller))
    NotebookClient(notebook, timeout=280, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "[random] <answer>" in printed
    assert "[trained]" in printed
    assert any("image/png" in output.get("data", ()) for output in outputs)
