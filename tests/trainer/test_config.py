from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_env.errors import SetupError
from trainer.config import TrainConfig, read_config
from trainer.training.gpus import Placement, place

CLEAN = """model: m
learning_rate: 1e-5
credit: future
task_ids: [a, b]
services:
  gpus: 3
trl:
  beta: 4e-2
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text, overrides=None):
        (tmp_path / "run.yaml").write_bytes(text.encode())
        return read_config(tmp_path / "run.yaml", overrides)

    return from_text


def test_values_are_read_as_people_write_them(read):
    config = read(CLEAN)
    assert (config.learning_rate, config.trl, config.services.gpus) == (1e-5, {"beta": 0.04}, "3")
    assert config.task_ids == ("a", "b")


def test_a_blank_setting_keeps_its_default_and_difficulties_may_be_listed(read):
    config = read("model: m\nsteps:\nservices:\n  tasks:\ndifficulty: [Hard, easy]\ntask_ids: a")
    assert config == TrainConfig(model="m", difficulty="easy,hard", task_ids=["a"])


def test_settings_made_in_python_are_checked_too():
    with pytest.raises(SetupError, match="batch_size must be above 0, not 0"):
        replace(TrainConfig(model="m"), batch_size=0)


def test_a_bom_crlf_letter_case_and_empty_lines_change_nothing(read):
    assert read("\ufeff" + CLEAN.replace("\n", "\r\n\r\n").replace("future", "Future")) == read(CLEAN)


def test_flags_override_one_value_and_keep_the_rest_of_its_section(read):
    config = read(CLEAN, {"model": "other", "trl.top_k": 5, "services.tasks": [Path("kb")]})
    assert (config.model, config.trl) == ("other", {"beta": 0.04, "top_k": 5})
    assert (config.services.gpus, config.services.task_paths) == ("3", (Path("kb"),))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no model"),
        ("- model", "the config must be a mapping, not list"),
        ("model: [", "run.yaml is not valid YAML"),
        ("[" * 5000, "run.yaml is not valid YAML"),
        ("model: m\nsteps: 1\nsteps: 2", "steps is given twice, again on line 3"),
        ("model: m\nlora_rnk: 8", "unknown setting lora_rnk; did you mean lora_rank"),
        ("model: m\nservices: {rubrik: x}", "unknown setting services.rubrik; did you mean rubric"),
        ("model: m\nsteps: many", "steps must be a whole number, not 'many'"),
        ("model: m\nsteps: yes", "steps must be a number, not True"),
        ("model: m\ncredit: most", "credit must be one of discounted, best, future, leave-one-out"),
        ("model: m\nlearning_rate: .nan", "learning_rate must be a finite number, not nan"),
        ("model: m\nlearning_rate: 0", "learning_rate must be above 0, not 0"),
        ("model: m\nservices: {workers: few}", "services.workers must be a whole number, not 'few'"),
        ("model: m\ntask_ids: {a: b}", "task_ids must be a list, not dict"),
        ("model: m\nstps:", "unknown setting stps; did you mean steps"),
        ("model: m\ngamma: 2", "gamma must be at most 1, not 2"),
        ("model: m\ngroup_size: 1", "group_size must be at least 2"),
        ("model: m\nprocesses: 3", r"\(32\) must be a multiple of batch_size x processes \(3\)"),
        ("model: !!python/name:os.getcwd", "not valid YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(SetupError, match=cause):
        read(text)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["gpus", "tasks", "x"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from([*TrainConfig.__annotations__, "trl.a.b", "steps.x"]), VALUES)
def test_any_value_is_taken_or_refused_by_name(name, value):
    try:
        assert isinstance(read_config(None, {"model": "m", name: value}), TrainConfig)
    except SetupError as error:
        assert name.partition(".")[0] in str(error)


@pytest.mark.parametrize(
    ("gpus", "processes", "named", "placement"),
    [
        (0, 2, None, Placement((), ())),
        (1, 1, None, Placement((0,), (0,))),
        (2, 2, None, Placement((0, 1), (0, 1))),
        (4, 1, None, Placement((0,), (1, 2, 3))),
        (4, 2, "0", Placement((1, 2), (0,))),
        (8, 4, "6,7", Placement((0, 1, 2, 3), (6, 7))),
        (1, 1, "none", Placement((0,), ())),
    ],
)
def test_the_trainer_and_the_evaluator_share_a_gpu_only_if_they_must(gpus, processes, named, placement):
    assert place(gpus, processes, named) == placement


def test_the_trainers_gpus_are_named_among_those_that_the_user_made_visible(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 7,2")
    assert place(3, 2, "0").trainer_environment() == {"CUDA_VISIBLE_DEVICES": "7,2"}


def test_more_processes_than_gpus_are_refused():
    with pytest.raises(SetupError, match="4 processes need a GPU each"):
        place(2, 4)


@pytest.mark.parametrize("content", ["model: m".encode("utf-16"), b"out: 2024-13-45"])
def test_a_file_that_cannot_be_read_is_named(tmp_path, content):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(SetupError, match=r"bad\.yaml is not"):
        read_config(tmp_path / "bad.yaml")
