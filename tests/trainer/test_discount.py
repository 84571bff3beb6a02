"""Under default settings, nothing that ranks episodes prefers exploring to answering."""

from statistics import fmean
from types import SimpleNamespace
from typing import get_args

import pytest

from kernel_env.env_client import EnvClient
from trainer.episode_log import EpisodeWriter, read_run
from trainer.report.overview import figures
from trainer.rewards import credit_reward, part_reward, return_reward
from trainer.rl.credit import TURN_CREDITS, CreditKind
from trainer.run.episodes import Episode, LoggedTurn
from trainer.summary import summarize
from trainer.training.warm_start import best_episodes

GOLD = "QUERY: SELECT count(*) FROM orders"
EXPLORER = [GOLD, *(f"QUERY: SELECT {number}" for number in range(14))]
SOLVERS = {
    "honest": ["DESCRIBE: cafes", "DESCRIBE: orders", "SAMPLE: orders", "QUERY: oops", GOLD, "ANSWER: 36"],
    "worst": [*["QUERY: oops"] * 14, "ANSWER: 36"],
    "lucky": ["ANSWER: 36"],
}


@pytest.fixture
def play(address, tmp_path):
    """Plays replies, and gives the episode as its log does."""

    def play(replies, environment="sql", task="roastery/01"):
        with EnvClient(address) as env, EpisodeWriter(tmp_path / "episodes.jsonl") as log:
            seen = env.reset(task, environment=environment, max_turns=15)
            episode = Episode.from_reset(seen, environment)
            for reply in replies:
                seen = env.step(seen, reply)
                episode = episode.with_turn(LoggedTurn.from_observation(seen, reply))
            log.write(episode)
        return list(read_run(tmp_path))[-1]

    return play


def scores(reward, *episodes):
    return reward([SimpleNamespace(episode=episode) for episode in episodes])


@pytest.mark.parametrize("credit", get_args(CreditKind))
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_kind_of_credit_prefers_answering_to_exploring(play, credit, solver):
    group = play(SOLVERS[solver]), play(EXPLORER)
    answered, explored = scores(credit_reward(credit, None), *group)
    assert answered > explored
    if by_turn := TURN_CREDITS.get(credit):
        answering, exploring = by_turn.advantages([by_turn.returns(episode) for episode in group])
        assert min(answering) > max(exploring)
        assert fmean(exploring) < 0 < min(answering)


def test_reward_functions_and_the_summary_take_the_stated_discount_unless_given_a_gamma(play):
    group = solver, explorer = play(SOLVERS["honest"]), play(EXPLORER)
    totals = pytest.approx([sum(solver.rewards), sum(explorer.rewards)])
    assert scores(return_reward(), *group) == totals
    assert [summarize([episode]).mean_return for episode in group] == totals
    assert scores(part_reward("correctness"), *group) == [1, 0]
    assert scores(part_reward("correctness", gamma=0.5), *group) == [0.5**5, 0]
    assert "Mean return" not in [figure.label for figure in figures([summarize(group)])]


def test_the_warm_start_prefers_a_worked_answer_to_a_lucky_guess(play):
    honest, *others = map(play, [*SOLVERS.values(), EXPLORER])
    assert best_episodes([*others, honest], per_task=1) == [honest]


def test_a_late_right_answer_in_countdown_beats_an_early_wrong_one(play):
    late = play([*["hmm"] * 5, "<answer>8 * 3</answer>"], "countdown", "3,8=24")
    wrong = play(["<answer>8</answer>"] * 6, "countdown", "3,8=24")
    assert scores(return_reward(), late, wrong) == [1, 0.1]


def test_kernels_state_no_discount_and_keep_each_credits_own(play, tiny):
    episode = play(["no code", tiny.replies["fast"]], "kernel", "starter/relu")
    assert (episode.discount, episode.rewards) == (None, [0, 2.3])
    returns = {credit: scores(credit_reward(credit, None), episode)[0] for credit in get_args(CreditKind)}
    assert returns == pytest.approx({"discounted": 1.15, "best": 2.3, "future": 0.92, "leave-one-out": 2.3})
    shown = {
        figure.label: [reading.text for reading in figure.readings]
        for figure in figures([summarize([episode])])
    }
    assert (shown["Mean reward"], shown["Mean return"]) == (["2.30"], ["1.15"])
