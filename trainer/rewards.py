"""TRL reward functions that read the episodes of `make_rollout_func`."""

from collections.abc import Callable

from kernel_env.errors import SetupError
from trainer.episodes import DEFAULT_GAMMA, Episode, ReturnKind, episode_return
from trainer.rollouts import Rollout

RewardFunc = Callable[..., list[float | None]]


def return_reward(kind: ReturnKind = "discounted", gamma: float = DEFAULT_GAMMA) -> RewardFunc:
    """The episode's return."""
    return _reward_func(f"{kind}_return", lambda episode: episode_return(episode.rewards, kind, gamma))


def part_reward(name: str, kind: ReturnKind = "discounted", gamma: float = 1.0) -> RewardFunc:
    """One part of the environment's rubric, such as "progress", by default summed over the turns."""

    def score(episode: Episode) -> float:
        parts = {part for turn in episode.turns for part in turn.reward_parts}
        if name not in parts:
            raise SetupError(f"the rubric has no part {name!r}, only {', '.join(sorted(parts))}")
        return episode_return([turn.reward_parts.get(name, 0.0) for turn in episode.turns], kind, gamma)

    return _reward_func(name, score)


def _reward_func(name: str, score: Callable[[Episode], float]) -> RewardFunc:
    def reward(rollouts: list[Rollout], **_: object) -> list[float | None]:
        # TRL leaves a row whose reward is None out of its group's baseline.
        return [None if rollout.episode.error else score(rollout.episode) for rollout in rollouts]

    reward.__name__ = name
    return reward
