"""What needs no verl. `make test-verl` runs the rest, from check_verl.py."""

import asyncio

import pytest
import yaml
from pyarrow import parquet
from typer.testing import CliRunner

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from kernel_env.errors import SetupError
from kernel_env.task_text import shown_source
from kernel_env_cli.main import app
from kernel_env_verl.reward import compute_score
from tests.support import mock_services, status

RELU = starter_solution("starter/relu")
RULES = [{"contains": "# fault", "status": "INTERNAL"}, {"speedup": 2}]


def write(out, address, *flags):
    return CliRunner().invoke(app, ["verl", f"--out={out}", f"--env={address}", *flags])


def rows_in(out):
    return [row for path in sorted(out.glob("*.parquet")) for row in parquet.read_table(path).to_pylist()]


def score(row, reply, address):
    task_id = row["reward_model"]["ground_truth"]
    return asyncio.run(compute_score(row["data_source"], reply, task_id, row["extra_info"], address))


@pytest.fixture(scope="module")
def address():
    with mock_services(RULES) as services:
        yield services.env


@pytest.fixture
def row(address, tmp_path):
    assert write(tmp_path, address, "--match=starter/relu", "--max-turns=1").exit_code == 0
    (row,) = rows_in(tmp_path)
    return row


def test_every_task_is_written_once_and_nothing_is_overwritten(address, tmp_path):
    assert write(tmp_path, address).exit_code == 0
    rows, catalog = rows_in(tmp_path), load_catalog()
    assert sorted(row["reward_model"]["ground_truth"] for row in rows) == sorted(catalog.ids)
    assert len({row["extra_info"]["index"] for row in rows}) == len(rows)
    assert (
        shown_source(catalog.task(rows[0]["extra_info"]["task_id"]).source).strip()
        in rows[0]["prompt"][-1]["content"]
    )
    assert not any("HIDDEN_WORKLOADS" in str(row) for row in rows)
    assert yaml.safe_load((tmp_path / "agent_loop.yaml").read_text())[0]["settings"] == {"address": address}
    assert "train.parquet exists" in write(tmp_path, address, "--level=1").stderr
    assert rows_in(tmp_path) == rows


def test_a_reply_gets_the_services_reward_and_a_fault_gets_none(address, row):
    assert score(row, f"```python\n{RELU}```", address) == pytest.approx(
        {"score": 1.3, "acc": 1, "speedup": 2}
    )
    assert score(row, "no code", address) == {"score": 0, "acc": 0, "speedup": 0}
    with status("INTERNAL"):
        score(row, f"{RELU}# fault", address)


def test_another_environment_is_written_and_scored_too(address, tmp_path):
    assert write(tmp_path, address, "--environment=sql", "--match=roastery/01").exit_code == 0
    assert score(rows_in(tmp_path)[0], "ANSWER: 36", address)["acc"] == 1


def test_a_broken_task_is_left_out_and_a_changed_one_is_refused(row, tmp_path):
    (folder := tmp_path / "starter").mkdir()
    (folder / "relu.py").write_text(load_catalog().task("starter/gelu").source)
    (folder / "empty.py").write_text("")
    with mock_services(RULES, tasks=folder) as other:
        assert "Left out 1 of 2 tasks" in write(tmp_path / "new", other.env).stderr
        assert [each["extra_info"]["task_id"] for each in rows_in(tmp_path / "new")] == ["starter/relu"]
        with pytest.raises(SetupError, match="another version of starter/relu"):
            score(row, RELU, other.env)
