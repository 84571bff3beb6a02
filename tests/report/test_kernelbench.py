"""A score on KernelBench's terms, beside ours."""

import json

import pytest

from env_service.kernel_tasks.catalog import starter_solution
from trainer.episode_log import EpisodeWriter
from trainer.run.episodes import Episode, KernelBenchResult, LoggedTurn
from trainer.run.judge import Judge
from trainer.summary import summarize

JUDGE = Judge("gpu", kernelbench=True)


def played(task_id, theirs, ours, refusal=""):
    """Each side's speedup, or None for a wrong kernel."""
    stage = None if refusal else "timed" if ours else "correctness"
    result = KernelBenchResult(bool(theirs), theirs)
    turn = LoggedTurn(stage=stage, correct=bool(ours), speedup=ours, kernelbench=result, refusal=refusal)
    return Episode(task_id=task_id, environment="kernel", judge=JUDGE).with_turn(turn)


EPISODES = [
    played("level1/matmul", 1.0, 0.25),
    played("level1/relu", 2.0, None),
    played("level1/tf32", None, 1.0),
    played("level1/wrong", None, None),
    played("level2/zeros", 32.0, None, refusal="its output does not depend on its inputs"),
    Episode(task_id="level2/huge", environment="kernel", judge=JUDGE, error="it does not fit"),
]


def test_every_task_is_in_the_denominator_of_both_scores():
    both = summarize(EPISODES, unplayed=2).kernelbench
    assert (both.episodes, both.missing, both.refused, both.only_theirs, both.only_ours) == (8, 3, 1, 2, 1)
    assert (both.theirs.correct_pct, both.ours.correct_pct) == (37.5, 25)
    assert both.theirs.fast_p == {
        "0": 3 / 8,
        "0.5": 3 / 8,
        "0.8": 3 / 8,
        "1": 2 / 8,
        "1.5": 2 / 8,
        "2": 1 / 8,
    }
    assert both.ours.fast_p == {"0": 2 / 8, "0.5": 1 / 8, "0.8": 1 / 8, "1": 0, "1.5": 0, "2": 0}
    assert (both.theirs.geomean_speedup, both.ours.geomean_speedup) == pytest.approx((4, 0.5))
    assert not both.by_level
    assert summarize(EPISODES).kernelbench.by_level["level2"].theirs.correct_pct == 50
    assert summarize([Episode(judge=Judge("gpu"))]).kernelbench is None


def test_a_comparison_drops_no_task_from_them(cli, tmp_path):
    for name, episodes in {"all": EPISODES, "few": EPISODES[:2]}.items():
        with EpisodeWriter(tmp_path / name / "episodes.jsonl") as log:
            for episode in episodes:
                log.write(episode)
    printed = " ".join(cli("report", tmp_path / "all", tmp_path / "few").split())
    table = "all, all tasks: 6 episodes, incomplete On the terms of KernelBench kernel-env Correct 50.0%"
    assert table in printed and "Geomean speedup 4.00x 0.50x" in printed
    assert "all, level1: 4 episodes" in (tmp_path / "all" / "comparison.html").read_text()


def test_an_episode_has_one_attempt_and_a_reply_that_is_cut_off_is_wrong(cli, endpoint, out, lines):
    cut_off = {"message": {"content": "import"}, "finish_reason": "length"}
    endpoint.answer = lambda request: starter_solution("starter/relu") if request.number == 1 else cut_off
    flags = ["--base-url", endpoint.url, "--model", "fake", "--out", out, "--evaluator", "mock"]
    cli("baseline", *flags, "--task", "starter/relu", "--samples", 2, "--protocol", "KernelBench")
    assert [len(line["turns"]) for line in lines()] == [1, 1]
    assert {(line["judge"]["policy"], line["judge"]["precision"]) for line in lines()} == {("any", "fp32")}
    both = json.loads((out / "summary.json").read_text())["kernelbench"]
    assert (both["theirs"]["correct_pct"], both["theirs"]["fast_p"]["0.8"], both["missing"]) == (50, 0.5, 0)


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-turns", 2],
        ["--policy", "strict"],
        ["--baseline", "compile"],
        ["--backward"],
        ["--environment", "sql"],
    ],
)
def test_flags_that_contradict_the_protocol_are_refused(cli, out, flags):
    printed = cli("baseline", "--model", "x", "--out", out, "--protocol", "kernelbench", *flags, status=2)
    assert flags[0] in printed and not out.exists()
