"""TRL reward functions that read the episodes of `make_rollout_func`."""

from collections.abc import Callable

from kernel_env.errors import SetupError
from trainer.rl.credit import TURN_CREDITS, CreditKind
from trainer.rollouts import Rollout
from trainer.run.episodes import Episode, ReturnKind, episode_return

RewardFunc = Callable[..., list[float | None]]


def return_reward(kind: ReturnKind = "discounted", gamma: float | None = None) -> RewardFunc:
    """The episode's return. `gamma` is by default the environment's discount, else 0.5."""
    return _reward_func(f"{kind}_return", lambda e: episode_return(e.rewards, kind, e.gamma(gamma)))


def part_reward(name: str, kind: ReturnKind = "discounted", gamma: float | None = None) -> RewardFunc:
    """As `return_reward`, of one part of the environment's rubric, such as "progress"."""

    def score(episode: Episode) -> float:
        parts = {part for turn in episode.turns for part in turn.reward_parts}
        if name not in parts:
            raise SetupError(f"the rubric has no part {name!r}, only {', '.join(sorted(parts))}")
        scores = [turn.reward_parts.get(name, 0.0) for turn in episode.turns]
        return episode_return(scores, kind, episode.gamma(gamma))

    return _reward_func(name, score)


def credit_reward(credit: CreditKind, gamma: float | None) -> RewardFunc:
    """The return that goes with a kind of credit. Where turns get their own, it is only logged."""
    if by_turn := TURN_CREDITS.get(credit):
        return _reward_func("discounted_return", lambda episode: sum(by_turn.returns(episode, gamma)[:1]))
    return return_reward("best" if credit == "best" else "discounted", gamma)


def _reward_func(name: str, score: Callable[[Episode], float]) -> RewardFunc:
    def reward(rollouts: list[Rollout], **_: object) -> list[float | None]:
        # TRL leaves a row whose reward is None out of its group's mean.
        return [None if rollout.episode.error else score(rollout.episode) for rollout in rollouts]

    reward.__name__ = name
    return reward
