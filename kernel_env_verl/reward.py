"""A reward function for verl's `reward.custom_reward_function`."""

from collections.abc import Mapping
from typing import Any

from kernel_env.env_client import DEFAULT_ADDRESS
from kernel_env_verl.rows import metrics_of, start_episode
from trainer.run.episodes import Episode, LoggedTurn


async def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: Mapping[str, Any],
    address: str = DEFAULT_ADDRESS,
    reward_router_address: object = None,
    reward_model_tokenizer: object = None,
) -> dict[str, float]:
    """Plays the reply as an episode's first turn. A fault of the service raises, and is never a score.

    `address` comes from `reward_kwargs`. verl passes the rest, the last two only if it has a reward model.
    """
    session, first = await start_episode(address, extra_info)
    turn = LoggedTurn.from_observation(await session.step(first, solution_str), solution_str)
    return metrics_of(Episode(turns=(turn,)), turn.reward)
