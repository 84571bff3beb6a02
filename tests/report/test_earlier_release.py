"""Run folders that commit bb642f3 wrote, against a scripted endpoint, the mock and an untrained model."""

import json
import shutil
from pathlib import Path

import pytest

from trainer.episode_log import keep_episodes, log_paths, read_run
from trainer.summary import summarize


@pytest.fixture
def earlier(tmp_path):
    return shutil.copytree(Path(__file__).with_name("earlier_release"), tmp_path / "earlier")


def holds(new, old):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(holds(new[name], value) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("name", ["kernel", "countdown", "training"])
def test_a_log_is_read_and_written_again_with_nothing_lost(earlier, cli, name):
    [log] = log_paths(earlier / name)
    before = [*map(json.loads, log.read_text().splitlines())]
    cli("report", earlier / name)
    keep_episodes(log, lambda episode: True)
    assert len(before) == 2 and holds([*map(json.loads, log.read_text().splitlines())], before)


@pytest.mark.parametrize("name", ["kernel", "countdown"])
def test_the_figures_are_the_ones_that_it_wrote(earlier, name):
    written = json.loads((earlier / name / "summary.json").read_text())
    assert holds(vars(summarize(read_run(earlier / name))) | {"format_version": 1}, written)


def test_its_report_says_what_judged_and_drops_the_address_that_was_logged(earlier, cli):
    shown = cli("report", earlier / "kernel") + (earlier / "kernel" / "report.html").read_text()
    assert "the mock evaluator (nothing was run); policy strict; baseline eager" in shown
    assert "the endpoint answered 400: refused" in shown and "127.0.0.1" not in shown


def test_it_resumes(earlier, cli, endpoint):
    before = list(read_run(earlier / "countdown"))
    flags = ["--environment", "countdown", "--difficulty", "easy", "--episodes", 3, "--model", "fake"]
    assert "kept: 2; left: 1" in cli(
        "baseline", *flags, "--base-url", endpoint.url, "--out", earlier / "countdown"
    )
    assert list(read_run(earlier / "countdown"))[:2] == before


def test_its_export_has_no_digests_so_a_file_that_differs_is_left_alone(earlier, cli):
    (earlier / "export" / "kernel_starter_relu.py").write_text("edited")
    cli("report", earlier / "kernel", "--export", earlier / "export", status=1)
    assert (earlier / "export" / "kernel_starter_relu.py").read_text() == "edited"
    index = json.loads((earlier / "export" / "index.json").read_text())["kernels"]
    assert [entry.get("episode_has_error") for entry in index] == [True, None]


def test_its_bare_kernels_give_way_to_packages_with_the_task_from_the_prompt(earlier, cli):
    cli("report", earlier / "kernel", "--export", earlier / "export")
    assert not list((earlier / "export").glob("*.py"))
    task = (earlier / "export" / "kernel_starter_relu" / "original.py").read_text()
    assert task.startswith("import torch") and task.endswith("def get_init_inputs():\n    return []\n")
    index = json.loads((earlier / "export" / "index.json").read_text())["kernels"]
    assert [entry["file"] for entry in index] == [f"kernel_starter_{n}/kernel.py" for n in ("gelu", "relu")]
