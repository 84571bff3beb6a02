"""What a report says about tasks that were trained on, and about runs that differ."""

import json

import pytest

from kernel_env.v1.env_pb2 import DescribeEnvironmentResponse
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, GetCapabilitiesResponse
from kernel_env.v1.task_pb2 import PRECISION_BF16
from trainer.episode_log import EpisodeWriter
from trainer.report.run import load_runs
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.judge import Judge
from trainer.run.record import write_record
from trainer.run.trained_tasks import trained_tasks

TASKS = ("3,8=24", "2,7=9", "4,9=5")


def write(log, tasks, **fields):
    with EpisodeWriter(log) as writer:
        for task in tasks:
            writer.write(Episode(task, "countdown", task, turns=(LoggedTurn(correct=True),), **fields))
    return log.parent


@pytest.fixture
def training(tmp_path):
    """A run of two steps, which began from the weights of another."""
    for name, model, steps in (
        ("first", "org/model", TASKS[:1]),
        ("second", tmp_path / "first" / "model", TASKS[1:]),
    ):
        for step, task in enumerate(steps, 1):
            write(tmp_path / name / "rollouts-rank0.jsonl", [task], step=step)
        for weights in ("model", "checkpoint-1"):
            (tmp_path / name / weights).mkdir()
        write_record(tmp_path / name / "train.json", {"model": str(model)})
    return tmp_path / "second"


@pytest.mark.parametrize(
    ("weights", "seen"), [("model", TASKS), ("checkpoint-1", TASKS[:2]), ("x" * 300, ())]
)
def test_weights_have_seen_the_tasks_up_to_their_step_and_those_of_their_base(training, weights, seen):
    assert trained_tasks(training / weights) == {("countdown", task) for task in seen}


def test_scoring_a_trained_model_on_its_training_tasks_is_warned_of(baseline, cli, training, out):
    output = baseline("--model", training / "checkpoint-1", *(f"--task={task}" for task in TASKS))
    training.rename(training.with_name("moved"))
    assert json.loads((out / "summary.json").read_text())["trained_tasks"] == 2
    for text in (output, cli("report", out), (out / "report.html").read_text()):
        assert "2 of the 3 scored tasks were trained on" in text


def test_the_training_run_behind_an_endpoints_model_can_be_named(cli, training, out):
    write(out / "episodes.jsonl", [TASKS[0], "1,1=2"])
    assert "trained on" not in cli("report", out)
    assert "1 of the 2 scored tasks were trained on" in cli("report", out, "--trained-on", training)
    assert "holds no training run" in cli("report", out, "--trained-on", out, status=2)


def test_a_training_runs_own_figures_are_marked_in_a_comparison(cli, training, out):
    write(out / "episodes.jsonl", TASKS)
    assert "second: its figures come from training" in cli("report", out, training)


def test_a_task_lost_to_an_error_leaves_every_run_and_marks_the_run_that_lost_it(tmp_path):
    whole = write(tmp_path / "whole" / "episodes.jsonl", TASKS)
    write(tmp_path / "part" / "episodes.jsonl", TASKS[:2])
    part = write(tmp_path / "part" / "episodes.jsonl", TASKS[2:], error="refused")
    summaries = [run.summary for run in load_runs([whole, part]).runs]
    assert [(each.tasks, each.complete) for each in summaries] == [(2, True), (2, False)]


def test_runs_with_no_task_in_common_or_with_other_judges_say_so(cli, tmp_path):
    first = write(tmp_path / "a" / "episodes.jsonl", TASKS[:1], judge=Judge("gpu", "H100"))
    second = write(tmp_path / "b" / "episodes.jsonl", TASKS[1:], judge=Judge("gpu", "A100"))
    output = cli("report", first, second)
    assert "can't be compared" in output and "not all judged alike" in output
    assert "--precision" not in output


def test_runs_state_their_precision_and_backward_and_differ_by_them(cli, tmp_path):
    evaluator = GetCapabilitiesResponse(backend=BACKEND_GPU)
    modes = {"plain": {}, "half": {"precision": PRECISION_BF16}, "both": {"backward": True}}
    judges = {
        name: Judge.of(DescribeEnvironmentResponse(evaluator=evaluator, **modes[name])) for name in modes
    }
    assert [judge.cast for judge in judges.values()] == ["", "bf16", ""]
    plain, half, both = (write(tmp_path / n / "episodes.jsonl", TASKS, judge=judges[n]) for n in judges)
    for other, stated in ((half, "precision: bf16"), (both, "forward and backward")):
        output = cli("report", plain, other)
        assert output.count(stated) == 1 and "the same --precision and --backward" in output
