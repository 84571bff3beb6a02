"""Plays a local model as training would, without changing it."""

from collections.abc import Sequence
from dataclasses import replace

from transformers import set_seed

from kernel_env.env_client import EnvClient
from trainer.models import LocalModel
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
            lambda prompts: (model.generate(prompts), None),
            model.window - model.max_new_tokens,
        )
    # A prompt that does not fit is an error in training, which can't use it. In a score, the model fails.
    played = [rollout.episode for rollout in rollouts]
    return [replace(episode, error=None) if episode.out_of_context else episode for episode in played]
