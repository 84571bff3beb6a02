import asyncio
import json
import re
import threading
from collections import Counter
from importlib.resources import files

import pytest

from env_service.kernel_tasks.catalog import starter_solution
from trainer.episode_log import read_run
from trainer.scoring.connection import Connection
from trainer.scoring.endpoint import EndpointModel
from trainer.scoring.run import open_run
from trainer.scoring.settings import Settings

RELU = starter_solution("starter/relu")
KERNEL = ("--environment", "kernel", "--task", "starter/relu")


def fenced(mark):
    return f"```python\n{RELU}# {mark}\n```"


def test_a_kernel_episode_is_logged_turn_by_turn_and_its_best_kernel_exported(
    baseline, endpoint, lines, cli, out
):
    cut_off = {"message": {"content": "```python\nimport to"}, "finish_reason": "length"}
    endpoint.answer = lambda request: [cut_off, fenced("broken"), fenced("fast")][request.turn - 1]
    baseline(*KERNEL, "--max-turns", 3)
    [episode] = lines()
    assert episode["episode_id"] and episode["error"] is None
    assert [(t["stage"], t["correct"], t["speedup"], t["truncated"]) for t in episode["turns"]] == [
        ("format", False, None, True),
        ("compile", False, None, False),
        ("timed", True, 2.0, False),
    ]
    assert [turn["reward"] for turn in episode["turns"]] == pytest.approx([0, 0, 1.3])
    assert [entry["stage"] for entry in episode["history"]] == ["format", "compile", "timed"]
    assert "cut off before the module was complete" in episode["turns"][0]["feedback"]
    sent = [message["content"] for message in endpoint.requests[-1].body["messages"]]
    assert sent[::2] == [episode["prompt"], *(turn["feedback"] for turn in episode["turns"][:2])]
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["correct_pct"], summary["correct_turn1_pct"], summary["median_speedup"]) == (100, 0, 2.0)

    cli("report", out, "--export", out / "kernels")
    assert (out / "kernels" / "kernel_starter_relu" / "kernel.py").read_text().strip() == RELU + "# fast"
    assert (out / "kernels" / "kernel_starter_relu" / "original.py").read_text() == episode["task_source"]
    assert "mock evaluator" in (out / "report.html").read_text()


def test_a_sql_model_explores_then_answers(baseline, endpoint, lines, cli, out):
    questions = json.loads((files("env_service.sql") / "data" / "questions.json").read_text())

    def answer(request):
        question = next(each for each in questions if each["question_text"] in request.prompt)
        return [f"QUERY: {question['gold_sql']}", f"ANSWER: {json.dumps(question['gold_answer'])}"][
            request.turn - 1
        ]

    endpoint.answer = answer
    assert "100.0%" in baseline("--environment", "SQL", "--difficulty", "easy", "--episodes", 3)
    assert [[turn["correct"] for turn in episode["turns"]] for episode in lines()] == [[False, True]] * 3
    assert "stage" not in lines()[0]["turns"][0]
    assert "100.0%" in cli("report", out)
    assert "fast_p" not in (out / "report.html").read_text()


def test_a_users_own_environment_is_played_by_its_import_path(cli, endpoint, lines, out):
    endpoint.answer = lambda request: "0"
    flags = ["--base-url", endpoint.url, "--model", "fake", "--episodes", 1, "--max-turns", 2]
    cli("baseline", "--environment", "examples.own_environment:Guess", "--out", out, *flags)
    assert [turn["reward"] for turn in lines()[0]["turns"]] == [0, -0.1]


def test_each_task_gets_its_samples_and_the_seed_fixes_the_tasks(baseline, lines, out):
    baseline("--episodes", 6, "--samples", 3)
    tasks = [episode["task_id"] for episode in lines()]
    assert list(Counter(tasks).values()) == [3, 3]
    assert {episode["turns"][0]["reward"] for episode in lines()} == {0.1}
    for seed, same in ((0, True), (1, False)):
        baseline("--episodes", 2, "--seed", seed, "--out", out / str(seed))
        assert ({episode.task_id for episode in read_run(out / str(seed))} == set(tasks)) is same


def test_no_episode_waits_for_another_and_each_is_announced_once_it_is_on_disk(env, endpoint, out):
    others_ended = threading.Event()
    finished = []

    def answer(request):
        assert request.number > 1 or others_ended.wait(60)
        return "no tag"

    def on_episode(episode):
        finished.append(episode)
        assert list(read_run(out)) == finished
        if len(finished) == 7:
            others_ended.set()

    endpoint.answer = answer
    settings = Settings("fake", "countdown", max_turns=2)
    with open_run(env, settings, out, episodes=8) as run:
        model = EndpointModel(Connection(endpoint.url, retries=0), settings)
        summary = asyncio.run(run.play(model, 2, on_episode))
    assert (summary.episodes, summary.errors, len(finished)) == (8, 0, 8)
    assert finished[-1].prompt == endpoint.requests[0].prompt


def test_an_unknown_task_has_an_error_and_no_turns_and_the_rest_go_on(baseline, endpoint, lines):
    endpoint.answer = lambda request: fenced("fast")
    output = baseline("--task", "level9/nothing", *KERNEL, "--max-turns", 1, "--concurrency", 1, status=1)
    failed, played = lines()
    assert "NOT_FOUND" in failed["error"] and failed["turns"] == []
    assert played["turns"][0]["correct"]
    assert "level9/nothing is not scored" in output and "100.0%" in output


def test_unscored_episodes_mark_the_figures_and_the_exit_status(baseline, endpoint, out, cli):
    endpoint.answer = lambda request: (400, {}) if request.number <= 7 else fenced("fast")
    output = baseline(*KERNEL, "--max-turns", 1, "--episodes", 20, status=1)
    assert re.search(r"^Correct +100.0% .*incomplete", output, re.MULTILINE)
    for text in (output, cli("report", out)):
        assert "Incomplete: 7 of 20 episodes" in text and "from 65.0% to 100.0%" in text
    assert json.loads((out / "summary.json").read_text())["complete"] is False
    assert "ncomplete" not in baseline(*KERNEL, "--max-turns", 1, "--episodes", 20)


def test_the_summary_says_what_judged_and_has_each_level(baseline, endpoint, out):
    endpoint.answer = lambda request: "no code"
    output = baseline("--environment", "kernel", "--level", 2, "--level", 3, "--max-turns", 1)
    summary = json.loads((out / "summary.json").read_text())
    [judge] = summary["judges"]
    assert (judge["backend"], judge["baseline"]) == ("mock", "eager") and judge["policy"]
    assert (
        f"judged by the mock evaluator (nothing was run); policy {judge['policy']}; baseline eager" in output
    )
    assert list(summary["by_level"]) == ["level2", "level3"]
    assert sum(level["episodes"] for level in summary["by_level"].values()) == summary["episodes"]


def test_an_evaluator_fault_is_an_error_and_not_a_reward(baseline, endpoint, lines):
    endpoint.answer = lambda request: fenced("unsupported")
    baseline(*KERNEL, status=2)
    assert [(episode["error"].split(":")[0], episode["turns"]) for episode in lines()] == [
        ("UNIMPLEMENTED", [])
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--environment", "chess"), "chess"),
        (("--split", "test"), "train or eval"),
        (("--difficulty", "impossible"), "the difficulties are easy, hard, medium"),
        (("--max-turns", 999), "the limit is 256"),
        (("--episodes", 0), "--episodes"),
        (("--extra-body", "[1]"), "give an object"),
        (("--extra-body", '{"messages": []}'), "can't set messages"),
        (("--extra-body", '{"stream": true}'), "can't set stream"),
        (("--base-url", "localhost:8000"), "http://"),
        (("--base-url", ""), "http://"),
        (("--api-key-env", "NO_SUCH_VARIABLE"), "no environment variable"),
        (("--rubric", "kevin"), "can't change the running service"),
    ],
)
def test_bad_input_is_refused_with_its_cause_before_anything_is_written(baseline, out, flags, cause):
    assert cause in baseline(*flags, status=2)
    assert not out.exists()
