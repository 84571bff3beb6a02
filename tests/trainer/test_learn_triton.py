import pytest

from benchmarks.learn_triton import changes, divide_tasks, example, pair_by_task
from env_service.splits import split_of
from kernel_env.v1.env_pb2 import SPLIT_EVAL, SPLIT_TRAIN
from trainer.run.episodes import Episode, LoggedTurn


def scored(**speedups):
    """An episode for each task. A speedup of None is a wrong kernel."""
    return [
        Episode(
            task_id=task,
            turns=(
                LoggedTurn(
                    code=f"x = {speedup}", correct=bool(speedup), speedup=speedup, reward=speedup or 0
                ),
            ),
        )
        for task, speedup in speedups.items()
    ]


def test_no_stage_sees_the_operators_of_anothers_task():
    taught, played, unseen = divide_tasks(pairs=30, grpo=10, scored=15, seed=1)
    assert (len(taught), len(played)) == (30, 10)
    assert len({task.draft.names for task in taught + played + unseen}) == 40 + len(unseen) >= 55
    assert {split_of(task.id) for task in taught + played} == {SPLIT_TRAIN}
    assert {split_of(task.id) for task in unseen} == {SPLIT_EVAL}


def test_giving_up_on_a_slow_task_is_no_gain_in_speed_and_a_fault_is_no_failure():
    before = scored(a=1.0, b=3.0, slow=0.1, lost=1.0)
    after = [*scored(slow=None, b=6.0, a=2.0), Episode(task_id="lost", error="the evaluator is down")]
    found = changes(pair_by_task(before, after))
    assert found["speedup_factor"] == {
        "mean": pytest.approx(2),
        "interval": pytest.approx([2, 2]),
        "tasks": 2,
    }
    assert found["correct_points"]["mean"] == pytest.approx(-100 / 3)
    assert found["correct_points"]["interval"][0] < 0 < found["correct_points"]["interval"][1]


def test_the_example_is_the_median_gain():
    before, after = scored(a=1.0, b=None, c=1.0, d=1.0), scored(a=9.0, b=2.0, c=1.5, d=None)
    text = example(pair_by_task(before, after))
    assert text.startswith("# b\n\nThe reward rose on 3 of 4 tasks.")
    assert text.index("x = None") < text.index("## After GRPO") < text.index("x = 2.0")
