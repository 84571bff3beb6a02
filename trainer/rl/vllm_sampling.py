"""Makes vLLM's sampling follow the run's seed, and refuses settings under which it would train wrongly."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from kernel_env.errors import SetupError
from trainer.rl import trl_api
from trainer.rl.randomness import seed_sampling

_FILTERS = ("top_k", "top_p", "min_p")
# Each request holds a thread until its reply is whole.
_MAX_REQUESTS = 512


def check_arguments(arguments: Any) -> None:
    """Takes a `GRPOConfig` of a run in which vLLM generates."""
    passed_on = arguments.generation_kwargs or {}
    if "seed" in passed_on:
        raise SetupError("a seed in generation_kwargs gives a whole group the same reply: use `seed`")
    if arguments.vllm_importance_sampling_correction and (
        hidden := [name for name in (*_FILTERS, "temperature") if name in passed_on]
    ):
        raise SetupError(f"TRL can't correct for a {hidden[0]} in generation_kwargs: set it outside of them")


def check_trainer(trainer: Any) -> None:
    """Training must normalise over the same tokens as vLLM did, or its ratios to vLLM's are too small."""
    check_arguments(trainer.args)
    # TRL refuses a top_p or a min_p that comes without a top_k.
    if not (trainer.args.top_k > 0 and trainer.args.vllm_importance_sampling_correction):
        return
    if not isinstance(trainer, trl_api.TokenAdvantageTrainer):
        raise SetupError("with vLLM, top_k, top_p and min_p need trainer.grpo.EpisodeTrainer")
    if not trl_api.has_sampling_mask(trainer):
        raise SetupError("top_k, top_p and min_p need a vLLM server started with --return-sampling-mask")


def follow_seed(trainer: Any) -> None:
    """Has vLLM draw from this process's random state, which the run's seed sets and a checkpoint keeps."""
    # A colocated engine does so already, but it has just reset that state from a seed of TRL's choosing.
    seed_sampling(trainer)
    if trainer.args.vllm_mode == "server" and trainer.accelerator.is_main_process:
        client = trainer.vllm_generation.vllm_client
        client.generate = partial(_generate_with_seeds, client.generate)


def _generate_with_seeds(
    generate: Callable[..., dict[str, Any]], prompts: list[Any], generation_kwargs: Any, **options: Any
) -> dict[str, Any]:
    """A request has one seed, under which equal prompts get equal replies. So each prompt is a request."""

    def request(prompt: Any, seed: int) -> dict[str, Any]:
        return generate(prompts=[prompt], generation_kwargs=generation_kwargs | {"seed": seed}, **options)

    with ThreadPoolExecutor(_MAX_REQUESTS) as threads:
        answers = list(threads.map(request, prompts, [random.getrandbits(62) for _ in prompts]))
    return {
        name: None if first is None else [row for answer in answers for row in answer[name]]
        for name, first in answers[0].items()
    }
