import json
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.episode_log import EpisodeWriter
from trainer.report.kernels import file_names
from trainer.run.episodes import Episode, LoggedTurn

Solved = partial(Episode, task_source="class Model: ...")


def kernel(code, speedup, **fields):
    return LoggedTurn(**{"code": code, "speedup": speedup, "stage": "timed", "correct": True} | fields)


def test_the_fastest_really_correct_kernel_of_each_task_is_exported_as_it_was_judged(cli, out):
    wrong = kernel("wrong", 9.0, correct=False, stage="correctness")
    with EpisodeWriter(out / "episodes.jsonl") as log:
        log.write(
            Solved("a", task_id="level1/x", turns=(kernel("slow", 1.0), kernel("é = 1\r\n", 2.0), wrong))
        )
        log.write(Solved("b", task_id="level1/x", turns=(kernel("made up", 5.0, gpu_id="mock"),)))
        log.write(Solved("c", task_id="../../up", turns=(kernel("untimed", None, stage="checked"),)))
        log.write(Solved("d", task_id="unsolved", turns=(wrong,)))
    cli("report", out, "--export", out / "best")
    files = {path.parent.name: path.read_bytes() for path in out.rglob("kernel.py")}
    assert files == {"kernel_level1_x": "é = 1\r\n".encode(), "kernel__up": b"untimed"}
    index = json.loads((out / "best" / "index.json").read_text())["kernels"]
    assert [(entry["task_id"], entry["episode_id"], entry["turn_number"]) for entry in index] == [
        ("../../up", "c", 1),
        ("level1/x", "a", 2),
    ]


def test_an_export_does_not_overwrite_a_users_own_index(cli, out):
    with EpisodeWriter(out / "episodes.jsonl") as log:
        log.write(Solved("a", task_id="x", turns=(kernel("code", 1.0),)))
    (out / "index.json").write_text("[1]")
    assert "index.json was not written by kernel-env" in cli("report", out, "--export", out, status=2)
    assert (out / "index.json").read_text() == "[1]"


def test_an_export_replaces_its_own_files_but_none_that_was_edited(cli, out, tmp_path):
    def export(speedup, status=0):
        with EpisodeWriter(out / "episodes.jsonl") as log:
            for task in "abcd":
                log.write(Solved(task, task_id=task, turns=(kernel(f"at {speedup}", speedup),)))
        return cli("report", out, "--export", best, status=status)

    best = tmp_path / "best"
    export(1)
    (best / "kernel_a" / "guard.py").write_text("edited")
    (best / "kernel_b").rename(best / "mine")
    (best / "kernel_b").symlink_to("mine")
    index = json.loads((best / "index.json").read_text())
    index["kernels"][2]["note"] = index["note"] = "mine"
    (best / "index.json").write_text(json.dumps(index))
    for speedup in (2, 3):
        assert "kernel_a/guard.py alone" in export(speedup, status=1)
    kernels = [(best / f"kernel_{task}" / "kernel.py").read_text() for task in "abcd"]
    assert kernels == ["at 1", "at 1", "at 3", "at 3"]
    assert (best / "kernel_a" / "guard.py").read_text() == "edited"
    index = json.loads((best / "index.json").read_text())
    assert [entry["speedup"] for entry in index["kernels"]] == [1, 1, 3, 3]
    assert index["kernels"][2]["note"] == index["note"] == "mine"


def test_a_kernel_whose_task_is_not_in_the_log_is_not_exported_bare(cli, out):
    with EpisodeWriter(out / "episodes.jsonl") as log:
        log.write(Episode("a", task_id="x", prompt="Make it fast.", turns=(kernel("code", 1.0),)))
    assert "does not hold the task's source" in cli("report", out, "--export", out / "best", status=1)
    assert not list(out.rglob("*.py"))


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sets(st.text("aA_/.\\ \0é", max_size=4) | st.text().map(lambda text: "a" * 300 + text)))
def test_any_task_ids_get_distinct_importable_file_names(task_ids):
    names = file_names(task_ids).values()
    assert len({name.lower() for name in names}) == len(task_ids)
    assert all(
        name.isascii() and name.removesuffix(".py").isidentifier() and len(name) < 130 for name in names
    )


def test_a_run_that_cannot_be_reported_is_refused_with_its_cause(cli, tmp_path):
    assert "does not exist" in cli("report", tmp_path / "nowhere", status=2)
    assert "has no episodes.jsonl" in cli("report", tmp_path, status=2)
    for name in ("sql", "kernel"):
        with EpisodeWriter(tmp_path / name / "episodes.jsonl") as log:
            assert "no finished episode" in cli("report", tmp_path / name, status=2)
            log.write(Episode(environment=name))
    assert "different environments" in cli("report", tmp_path / "sql", tmp_path / "kernel", status=2)
    assert ".html" in cli("report", tmp_path / "sql", "--out", tmp_path / "sql" / "episodes.jsonl", status=2)


def test_a_log_beside_another_tools_run_json_is_still_reported(cli, out):
    with EpisodeWriter(out / "episodes.jsonl") as log:
        log.write(Episode("a", task_id="level1/x", turns=(kernel("code", 2.0),)))
    (out / "run.json").write_text('{"model": "theirs"}')
    assert "2.00x" in cli("report", out)
