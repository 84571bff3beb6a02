import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_env.v1.env_pb2 import Observation, RewardPart
from kernel_env.v1.kernel_pb2 import KernelObservation
from kernel_env.v1.verdict_pb2 import STAGE_TIMED, Verdict
from trainer.episode_log import EpisodeLogError, EpisodeWriter, keep_episodes, read_episodes, read_run
from trainer.run.episodes import Episode, LoggedTurn, episode_return
from trainer.run.judge import Judge

TIMED = Observation(
    text="stage=timed",
    reward=1.3,
    reward_parts=[RewardPart(name="correct", score=0.3), RewardPart(name="speedup", score=1.0)],
    correct=True,
    kernel=KernelObservation(
        verdict=Verdict(stage=STAGE_TIMED, correct=True, speedup=2.0, candidate_ms=0.5, gpu_id="mock"),
        code="pass",
        code_sha="abc",
    ),
)


def episode(name="a", **fields):
    start = Episode.from_reset(
        Observation(episode_id=name, task_id="level1/x", text="Go"), "kernel", **fields
    )
    return start.with_turn(LoggedTurn.from_observation(TIMED, "```python\npass\n```"))


def write(path, *episodes):
    with EpisodeWriter(path) as writer:
        for each in episodes:
            writer.write(each)
    return path


def test_returns_are_discounted_or_best_and_zero_without_turns():
    assert episode_return([0, 0.3, 1.3]) == pytest.approx(0.475)
    assert episode_return([0, 1.3, 0.3], "best") == 1.3
    assert episode_return([]) == episode_return([], "best") == 0
    with pytest.raises(ValueError, match="'mean'"):
        episode_return([1], "mean")


def test_a_kernel_episode_is_a_line_with_history_and_turns(tmp_path):
    line = json.loads(write(tmp_path / "log", episode(step=7)).read_text())
    assert (line["format_version"], line["episode_id"], line["step"], line["prompt"]) == (1, "a", 7, "Go")
    [turn] = line["turns"]
    assert (turn["reward"], turn["feedback"], turn["stage"]) == (1.3, "stage=timed", "timed")
    assert (turn["correct"], turn["speedup"], turn["truncated"]) == (True, 2.0, False)
    assert turn["reward_parts"] == {"correct": 0.3, "speedup": 1.0}
    assert turn["detail"]["verdict"]["candidate_ms"] == 0.5
    assert [(entry["turn"], entry["stage"], entry["code_sha"]) for entry in line["history"]] == [
        (1, "timed", "abc")
    ]


def test_a_verdict_from_another_back_end_than_the_runs_is_an_error_and_no_reward():
    played = Episode(judge=Judge("gpu")).with_turn(LoggedTurn.from_observation(TIMED, "code"))
    assert (played.turns, played.error) == ((), "the evaluator changed from gpu to mock mid-run")


def test_a_turn_without_a_verdict_has_no_stage(tmp_path):
    turn = LoggedTurn.from_observation(Observation(text="No tag."), "hm", truncated=True)
    [written] = json.loads(write(tmp_path / "log", Episode(turns=(turn,))).read_text())["turns"]
    assert written["truncated"] and "stage" not in written


def test_a_users_own_observation_is_recorded_even_without_its_schema():
    observation = Observation(reward=1.0, custom={"type_url": "type.googleapis.com/my.Maze", "value": b"\b1"})
    turn = LoggedTurn.from_observation(observation, "left")
    assert (turn.reward, turn.detail) == (1.0, {"@type": "type.googleapis.com/my.Maze"})


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(text=st.text(st.characters()), reward=st.floats(allow_nan=False, allow_infinity=False))
def test_any_text_comes_back_unchanged(tmp_path_factory, text, reward):
    played = episode().with_turn(LoggedTurn(completion=text, feedback=text, reward=reward)).with_error(text)
    assert list(read_episodes(write(tmp_path_factory.mktemp("log") / "log", played))) == [played]


def test_a_log_cut_anywhere_keeps_its_whole_lines_and_takes_more(tmp_path):
    path = write(tmp_path / "log", episode("a"), episode("b"))
    whole = path.read_bytes()
    first_end = whole.index(b"\n")
    for size in [*range(0, len(whole), 97), first_end, first_end + 1, len(whole) - 1]:
        path.write_bytes(whole[:size])
        kept = ["a", "b"][: (size >= first_end) + (size >= len(whole) - 1)]
        assert [each.episode_id for each in read_episodes(path)] == kept
        assert [each.episode_id for each in read_episodes(write(path, episode("c")))] == [*kept, "c"]


def test_a_torn_line_longer_than_one_read_is_dropped(tmp_path):
    path = write(tmp_path / "log", episode("a"), Episode(prompt="x" * 300_000))
    path.write_bytes(path.read_bytes()[:-500])
    assert list(read_episodes(write(path, episode("b")))) == [episode("a"), episode("b")]


def test_a_bom_crlf_and_empty_lines_change_nothing(tmp_path):
    path = write(tmp_path / "log", episode("a"), episode("b"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert list(read_episodes(path)) == [episode("a"), episode("b")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"turns": [', "Expecting"),
        ("[1]", "not an episode"),
        ('{"format_version": 2, "turns": []}', "needs a newer"),
        ('{"turns": [{"reward": "high"}]}', "`turns.0.reward` must be a number, not 'high'"),
        ('{"turns": [{"text": "another tool"}]}', "not a turn"),
        ('{"turns": [{"reward": 0, "correct": "no"}]}', "correct` must be true or false"),
        ('{"turns": [], "discount": 2}', "`discount` must be at most 1"),
        ('{"turns": [{"reward": NaN}]}', "finite"),
        ('{"turns": [{"reward": 0, "stage": "<b>"}]}', "unknown stage"),
    ],
)
def test_damage_before_the_end_names_its_line_and_cause(tmp_path, line, cause):
    path = write(tmp_path / "log", episode())
    path.write_text(path.read_text() + line + "\n")
    with pytest.raises(EpisodeLogError, match=f"line 2: .*{cause}"):
        list(read_episodes(path))


def test_a_log_with_bare_cr_line_ends_is_refused_and_not_taken_for_a_torn_line(tmp_path):
    path = write(tmp_path / "log", episode("a"), episode("b"))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(EpisodeLogError, match="line 1"):
        list(read_episodes(path))


def test_a_run_is_all_its_ranks_and_can_be_trimmed(tmp_path):
    with pytest.raises(EpisodeLogError, match="has no episodes"):
        list(read_run(tmp_path))
    write(tmp_path / "rollouts-rank0.jsonl", episode("a", step=1))
    second = write(tmp_path / "rollouts-rank1.jsonl", episode("b", step=1), episode("c", step=2))
    keep_episodes(second, lambda each: each.step < 2)
    assert [each.episode_id for each in read_run(tmp_path)] == ["a", "b"]
