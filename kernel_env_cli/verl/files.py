"""Writes the files of `kernel-env verl`. Needs the `parquet` extra, and not verl."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from kernel_env.backends import judged_by
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.playable import first_observations
from kernel_env.task_choice import TaskChoice, split_name
from kernel_env_cli.progress import progress_bar
from kernel_env_verl.rows import as_row

_LOOP_FILE = "agent_loop.yaml"
_LOOP_ENTRY = """\
- name: kernel_env
  _target_: kernel_env_verl.agent_loop.EpisodeLoop
  settings:
    address: {address}
"""


def write_files(out: Path, address: str, environment: str, max_turns: int | None, choice: TaskChoice) -> None:
    """Writes a table for each split that has tasks. An `agent_loop.yaml` that is there already is kept."""
    if taken := [path for name in ("train", "eval") if (path := out / f"{name}.parquet").exists()]:
        raise SetupError(f"{taken[0]} exists: remove it, or give another --out")
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    with EnvClient(address) as env:
        judge = env.describe_environment(environment)
        tasks = choice.of(env.list_tasks(environment))
        out.mkdir(parents=True, exist_ok=True)
        resets = first_observations(env, tasks, environment, max_turns)
        with progress_bar("Reading prompts", len(tasks)) as advance:
            for index, (task, first) in enumerate(zip(tasks, resets, strict=True)):
                if first is not None:
                    rows[split_name(task.split)].append(as_row(first, judge, index))
                advance()
    if left_out := len(tasks) - sum(map(len, rows.values())):
        why = "flawed, or not runnable there; `kernel-env tasks audit` says why"
        if not rows:
            raise SetupError(f"all {left_out:,} tasks are {why}")
        print(f"Left out {left_out:,} of {len(tasks):,} tasks as {why}.", file=sys.stderr)
    if judge.HasField("evaluator"):
        print(f"The prompts are for {judged_by(judge.evaluator)}.", file=sys.stderr)
    for name, table in rows.items():
        path = out / f"{name}.parquet"
        parquet.write_table(pyarrow.Table.from_pylist(table), path)
        print(f"{path}: {len(table):,} tasks")
    if not (out / _LOOP_FILE).exists():
        # A JSON string is also one in YAML.
        (out / _LOOP_FILE).write_text(_LOOP_ENTRY.format(address=json.dumps(address)))
