from dataclasses import replace

import pytest

from trainer.chat import ChatFormat, assistant, user
from trainer.rl.contexts import TokenStream, TurnSamples
from trainer.run.episodes import Episode, LoggedTurn
from trainer.training.warm_start import best_episodes, to_examples


@pytest.fixture
def chat(tiny):
    return ChatFormat(tiny.tokenizer)


def episode(*turns, **fields):
    return Episode(prompt="task", turns=turns, **fields)


@pytest.mark.parametrize("context", [TokenStream, TurnSamples])
def test_the_environments_system_message_goes_first(chat, context):
    shown = [{"role": "system", "content": "Be quick."}, user("task")]
    assert context(chat, 1000).next_prompt(episode(system="Be quick.")) == chat.prompt_ids(shown)


def test_a_sample_a_turn_drops_earlier_thinking(chat):
    played = episode(LoggedTurn("<think>long</think>\n\none", "fb1"), LoggedTurn("<think>never ends", "fb2"))
    shown = [user("task"), assistant("one"), user("fb1"), assistant(""), user("fb2")]
    assert TurnSamples(chat, 1000).next_prompt(played) == chat.prompt_ids(shown)


def test_a_sample_a_turn_drops_the_oldest_turns_to_fit_but_never_the_last(chat):
    played = episode(LoggedTurn("one", "fb1"), LoggedTurn("two", "fb2"))
    shortest = chat.prompt_ids([user("task"), assistant("two"), user("fb2")])
    assert TurnSamples(chat, len(shortest)).next_prompt(played) == shortest
    assert TurnSamples(chat, len(shortest) - 1).next_prompt(played) is None


def test_the_warm_start_takes_each_tasks_best_distinct_episodes_up_to_their_best_turn():
    wrong, slow, fast = (
        LoggedTurn("w"),
        LoggedTurn("s", reward=0.1, correct=True),
        LoggedTurn("f", reward=2.3, correct=True),
    )
    logged = [
        episode(slow, task_id="a"),
        episode(wrong, fast, slow, task_id="a"),
        episode(fast, task_id="a"),
        episode(fast, wrong, task_id="a"),
        episode(slow, task_id="b"),
        episode(wrong, task_id="c"),
        episode(fast, task_id="d", error="UNAVAILABLE"),
    ]
    chosen = [(e.task_id, e.turns) for e in best_episodes(logged, per_task=2)]
    assert chosen == [("a", (fast,)), ("a", (wrong, fast)), ("b", (slow,))]


@pytest.mark.parametrize("context", ["stream", "turns"])
def test_the_warm_start_learns_only_the_replies_that_earned_a_reward(chat, context):
    right = LoggedTurn("right", "done", reward=1, correct=True)
    played = episode(LoggedTurn("broken", "fb"), replace(right, reasoning="why"))
    [example] = to_examples([played], chat, context, window=100)
    learned = [token for token in example["labels"] if token >= 0]
    assert chat.tokenizer.decode(learned) == "<think>\nwhy\n</think>\n\nright<|im_end|>"
    assert example["input_ids"] == chat.prompt_ids(played.messages()[:3]) + learned
