"""What `train` refuses, before any weights load."""

import shutil
import socket
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from transformers import PreTrainedModel
from typer.testing import CliRunner

from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.task_choice import TaskChoice
from kernel_env_cli.main import app
from trainer.run.judge import Judge
from trainer.run.record import hold
from trainer.run_folder import check_folder
from trainer.tiny_model import build_tiny_model
from trainer.training import arguments, train
from trainer.training.draws import with_chosen_tasks


@pytest.fixture
def refusal(tiny, address, tmp_path, monkeypatch):
    monkeypatch.setattr(
        PreTrainedModel, "from_pretrained", lambda *_, **__: pytest.fail("weights were loaded")
    )

    def run(*flags, evaluator=("--evaluator", "mock")):
        usual = ["--model", tiny.name, "--out", str(tmp_path / "run"), "--env", address]
        result = CliRunner().invoke(app, ["train", *usual, *evaluator, *flags])
        assert result.exit_code == 2
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("missing.yaml", "missing.yaml: No such file"),
        ("--set steps", "--set takes NAME=VALUE"),
        ("--set trl.bta=1", "unknown setting trl.bta; did you mean beta"),
        ("--set trl.max_steps=1", "use steps"),
        ("--set trl.lr_scheduler_type=sideways", "TRL refuses the settings"),
        ("--set trl.beta=high", "trl.beta must be a number"),
        ("--set trl.loss_type=nonsense", "loss_type"),
        ("--set task_ids=[starter/relu,nope]", "no task 'nope'"),
        ("--set max_reply_tokens=8192", "don't fit in a window of 8192"),
        ("--match nothing", "the filters leave none"),
        ("--task starter/relu --sample 2", "either task_ids"),
        ("--precision bf16 --backward", "--backward, --precision can't change the running service"),
        ("--set report_to=tensorbored", "tensorboard, trackio, wandb, not 'tensorbored'"),
        ("--set trl.report_to=[wand]", "not 'wand'"),
        ("--set trl.eval_steps=5", "use eval_steps"),
        ("--set compiled_sampling=true --set accelerate.distributed_type=FSDP", "needs the whole model"),
        ("--environment chess", "chess"),
        ("--rubric kevin", "--rubric can't change the running service"),
        ("--warm-start /dev/null/none", "no such file or folder"),
        ("--model /dev/null/none", "no such folder"),
    ],
)
def test_a_bad_setting_is_refused_before_any_weights_load(refusal, flags, cause):
    assert cause in refusal(*flags.split())


@pytest.mark.parametrize(
    ("python", "cause"), [((3, 14), "vllm, which is not installed"), ((3, 15), "no build for Python 3.15")]
)
def test_asking_for_a_missing_vllm_says_why_and_how_to_get_it(refusal, monkeypatch, python, cause):
    monkeypatch.setattr(arguments, "find_spec", lambda name: None)
    monkeypatch.setattr(arguments, "sys", SimpleNamespace(version_info=python))
    said = refusal("--set", "generation=vllm")
    assert cause in said and "pip install '.[train,vllm]'" in said


@pytest.mark.parametrize("service", ["tensorboard", "wandb"])
def test_a_missing_service_to_report_to_names_its_extra(refusal, monkeypatch, service):
    monkeypatch.setattr(f"transformers.integrations.integration_utils.is_{service}_available", lambda: False)
    assert f"pip install '.[{service}]'" in refusal("--set", f"report_to={service}")


def test_wandb_without_a_login_is_refused(refusal, monkeypatch):
    # A stand-in, since the real one is only ever run offline here.
    online = SimpleNamespace(settings=SimpleNamespace(mode="online"))
    wandb = SimpleNamespace(setup=lambda: online, login=lambda prompt: False)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr("transformers.integrations.integration_utils.is_wandb_available", lambda: True)
    assert "run `wandb login`" in refusal("--set", "report_to=wandb")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("top_p=0.9", "need `top_k > 0`"),
        ("min_p=0.1", "need `top_k > 0`"),
        ("generation_kwargs.top_k=5", "can't correct for a top_k"),
        ("generation_kwargs.seed=5", "gives a whole group the same reply"),
    ],
)
def test_sampling_that_would_go_wrong_under_vllm_is_refused(refusal, monkeypatch, setting, cause):
    monkeypatch.setattr(arguments, "find_spec", lambda name: True)
    assert cause in refusal("--set", "generation=vllm", "--set", f"trl.{setting}")


def test_validation_is_refused_when_no_task_of_the_eval_split_is_left(refusal, address):
    with EnvClient(address) as env:
        named = [f"--task={task.id}" for task in env.list_tasks("kernel", split="eval")]
    for flags in (named, ["--match=starter/relu"]):
        assert "no task to validate on" in refusal(*flags, "--set", "eval_steps=1")


def test_a_running_mock_is_refused_unless_it_is_the_one_asked_for(refusal, tmp_path):
    assert "give --evaluator mock" in refusal(evaluator=())
    assert "judges with the mock" in refusal(evaluator=("--evaluator", "interpreter"))
    assert not (tmp_path / "run").exists()


def test_an_unreachable_service_is_refused_before_any_weights_load(refusal):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"can't reach {address}" in refusal("--env", address, "--set", "retry_for_s=0", evaluator=())


def test_a_model_without_a_chat_template_is_refused_before_any_weights_load(refusal, tmp_path):
    name = build_tiny_model(tmp_path / "base")
    (tmp_path / "base" / "chat_template.jinja").unlink()
    assert "has no chat template" in refusal("--model", name)


def test_match_and_sample_choose_what_the_tasks_command_would_list(configure, address):
    with EnvClient(address) as env:
        listed = TaskChoice(split="train", match="norm", sample=2, seed=3).of(env.list_tasks())
        chosen = with_chosen_tasks(configure(task_ids=(), match="NORM", sample=2, seed=3), env)
    assert len(listed) == 2 and set(chosen.task_ids) == {task.id for task in listed}


def test_an_earlier_run_is_never_overwritten(refusal, tmp_path):
    (tmp_path / "run" / "checkpoint-5").mkdir(parents=True)
    assert "holds an earlier run: give --resume" in refusal()


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("README.md", [], "training would overwrite"),
        ("episodes.jsonl", ["--resume"], "holds a run of kernel-env baseline"),
        ("best", ["--set", "eval_steps=1"], "validation would overwrite"),
        ("eval", ["--set", "eval_steps=1"], "training would overwrite"),
        ("model", ["--resume"], "no train.json to compare with"),
    ],
)
def test_a_folder_with_other_work_in_it_is_refused(refusal, tmp_path, name, flags, cause):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    assert cause in refusal(*flags)
    assert [(path.name, path.read_text()) for path in (tmp_path / "run").iterdir()] == [(name, "mine")]


def test_a_run_resumes_only_as_what_it_was_and_only_from_a_checkpoint(configure, tmp_path):
    train(config := configure(max_turns=1, resume=True))
    for change in ({"environment": "sql"}, {"lora_rank": 2}, {"model": "m"}, {"warm_start": tmp_path}):
        with pytest.raises(SetupError, match=f"other settings .{min(change)} was"):
            train(replace(config, steps=2, **change))
    for name, value in {"precision": "bf16", "backward": True}.items():
        with pytest.raises(SetupError, match=f"other settings .{name} was"):
            check_folder(config, Judge("mock", **{name: value}))
    with hold(config.out), pytest.raises(SetupError, match="another run is writing"):
        train(config)
    shutil.rmtree(config.out / "checkpoint-1")
    with pytest.raises(SetupError, match="no checkpoint left"):
        train(config)
