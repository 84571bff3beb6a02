"""A sample of the mutation benchmark, on starter and generated tasks at the interpreter's sizes."""

import collections
import subprocess
import sys

from env_service.kernel_tasks.catalog import load_catalog


def test_no_mutant_that_is_off_by_two_percent_of_the_signal_survives(service, forked, tmp_path):
    generate = [
        sys.executable,
        "-m",
        "kernel_env_cli",
        "tasks",
        "generate",
        "--count",
        "18",
        "--out",
        tmp_path,
    ]
    subprocess.run(generate, check=True, capture_output=True)
    entries = [*list(load_catalog([]))[-14:], *load_catalog([tmp_path])]
    plans = {entry.id: service.task_plan(entry.task()).SerializeToString() for entry in entries}
    rows = forked("mutate", plans)
    fates = collections.Counter(row["fate"] for row in rows)
    assert [row for row in rows if row["fate"] == "survived"] == []
    assert fates["caught"] > 0.9 * len(rows) > 80
    assert {row["kind"] for row in rows} >= {"operator", "weight", "axis", "activation", "mean"}
