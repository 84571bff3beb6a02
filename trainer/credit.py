"""Which turns of an episode get the credit for its rewards."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Literal

from trainer.episodes import DEFAULT_GAMMA, episode_return

CreditKind = Literal["discounted", "best", "future", "leave-one-out"]
DEFAULT_GAMMAS = {"discounted": DEFAULT_GAMMA, "best": 1.0, "future": 0.4, "leave-one-out": 1.0}

# For each rollout of one task, a number a turn. A rollout that a fault ended has no turns.
Group = Sequence[Sequence[float]]

# As in TRL's own advantages.
_EPSILON = 1e-4


def future_advantages(rewards: Group, gamma: float) -> Group:
    """As in Kevin: each turn's discounted future reward, standardised over all the turns of the group."""
    returns = _future_returns(rewards, gamma)
    every = [value for rollout in returns for value in rollout]
    mean, spread = (fmean(every), stdev(every)) if len(every) > 1 else (0.0, 0.0)
    return [[(value - mean) / (spread + _EPSILON) if spread else 0.0 for value in row] for row in returns]


def leave_one_out_advantages(rewards: Group, gamma: float) -> Group:
    """As in Dr. Kernel: N/(N-1) x (return - mean), among the N rollouts that played the turn."""
    returns = _future_returns(rewards, gamma)

    def advantage(turn: int, value: float) -> float:
        peers = [rollout[turn] for rollout in returns if len(rollout) > turn]
        # Written as differences, so that equal returns give exactly 0.
        return sum(value - peer for peer in peers) / max(len(peers) - 1, 1)

    return [[advantage(turn, value) for turn, value in enumerate(rollout)] for rollout in returns]


TURN_ADVANTAGES: dict[str, Callable[[Group, float], Group]] = {
    "future": future_advantages,
    "leave-one-out": leave_one_out_advantages,
}


def _future_returns(rewards: Group, gamma: float) -> Group:
    return [[episode_return(row[turn:], gamma=gamma) for turn in range(len(row))] for row in rewards]
