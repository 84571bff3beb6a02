"""Plays a local model as training would, without changing it."""

from collections.abc import Sequence

from transformers import set_seed

from kernel_env.env_client import EnvClient
from trainer.models import LocalModel
from trainer.rl.contexts import Sampled
from trainer.rollouts import BatchPlayer, PlayOptions, Task
from trainer.run.episodes import Episode


def play_model(
    model: LocalModel, address: str, tasks: Sequence[Task], options: PlayOptions, seed: int = 0
) -> list[Episode]:
    """An episode for each task, all in one batch. It takes turns on the GPU with the evaluator."""
    set_seed(seed)
    with EnvClient(address) as client:
        rollouts = BatchPlayer(client, options).play(
            tasks,
            model.chat,
            lambda prompts, _: [Sampled(ids) for ids in model.generate(prompts)],
            model.window - model.max_new_tokens,
        )
    return [rollout.as_scored() for rollout in rollouts]
