"""Which turns of an episode get the credit for its rewards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from trainer.run.episodes import Episode, episode_return

CreditKind = Literal["discounted", "best", "future", "leave-one-out"]

# For each rollout of one task, a number a turn. A rollout that a fault ended has no turns.
Group = Sequence[Sequence[float]]

# As in TRL's own advantages.
_EPSILON = 1e-4


def future_advantages(returns: Group) -> Group:
    """As in Kevin: each turn's return, standardised over all the turns of the group."""
    every = [value for rollout in returns for value in rollout]
    mean, spread = (fmean(every), stdev(every)) if len(every) > 1 else (0.0, 0.0)
    return [[(value - mean) / (spread + _EPSILON) if spread else 0.0 for value in row] for row in returns]


def leave_one_out_advantages(returns: Group) -> Group:
    """As in Dr. Kernel: N/(N-1) x (return - mean), among the N rollouts that played the turn."""

    def advantage(turn: int, value: float) -> float:
        peers = [rollout[turn] for rollout in returns if len(rollout) > turn]
        # Written as differences, so that equal returns give exactly 0.
        return sum(value - peer for peer in peers) / max(len(peers) - 1, 1)

    return [[advantage(turn, value) for turn, value in enumerate(rollout)] for rollout in returns]


@dataclass(frozen=True)
class TurnCredit:
    """A way to give each turn an advantage of its own."""

    advantages: Callable[[Group], Group]
    # The value in the method's paper. It is used where neither the user nor the environment gives one.
    gamma: float

    def returns(self, episode: Episode, gamma: float | None = None) -> list[float]:
        """For each turn, the discounted reward from there on."""
        rewards, gamma = [] if episode.error else episode.rewards, episode.gamma(gamma, self.gamma)
        return [episode_return(rewards[turn:], gamma=gamma) for turn in range(len(rewards))]


TURN_CREDITS = {
    "future": TurnCredit(future_advantages, gamma=0.4),
    "leave-one-out": TurnCredit(leave_one_out_advantages, gamma=1.0),
}
