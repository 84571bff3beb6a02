"""A whole training run: the checks, the services, and each phase in this process or in several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog
import torch

from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.local import env_address
from trainer import run_folder
from trainer.chat import ChatFormat, user
from trainer.config import TrainConfig
from trainer.models import load_chat, load_config
from trainer.rl import guards
from trainer.rollout_func import as_task, prompt_room, task_dataset
from trainer.rollouts import PlayOptions, start_episode
from trainer.run.judge import Judge
from trainer.training import arguments, phases
from trainer.training.draws import with_chosen_tasks
from trainer.training.gpus import Placement, place
from trainer.training.launch import launch
from trainer.training.validation import held_out_tasks

log = structlog.get_logger()


def train(config: TrainConfig) -> Path:
    """Trains, and returns the trained model's folder. Bad settings are refused before any weights load."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SetupError("train starts its own processes: run it once, with --processes")
    run_folder.check_folder(config)
    gpus = 0 if config.trl.get("use_cpu") else torch.cuda.device_count()
    placement = place(gpus, config.processes, config.services.gpus)
    # CUDA_VISIBLE_DEVICES is read once, so only a new process can be kept off the evaluator's GPUs.
    launched = config.processes > 1 or gpus > 1 or bool(config.accelerate)
    if config.steps:
        arguments.check_settings(config, on_cpu=launched)
    chat = load_chat(config.model, config.chat_template_kwargs)
    guards.check_decoding(chat)
    warms_up = config.warm_start and not (config.out / run_folder.WARM_MODEL).exists()
    lessons = phases.warm_start_lessons(config) if warms_up else []

    with _env_service(config, placement) as address:
        with EnvClient(address, retry_for_s=config.retry_for_s) as client:
            judge = Judge.of(client.describe_environment(config.environment))
            _refuse_unnamed_stand_in(config, judge)
            run_folder.check_folder(config, judge)
            match = config.match
            config = replace(with_chosen_tasks(config, client), env=address)
        todo: list[phases.Phase] = []
        if config.steps:
            _check_tasks(config, chat, address)
            held_out = held_out_tasks(config, match) if config.eval_steps else []
            todo.append(partial(phases.run_grpo, held_out=held_out))
        if lessons:
            todo.insert(0, partial(phases.run_warm_start, phases.warm_start_examples(config, chat, lessons)))
        with run_folder.claim(config, judge):
            run_folder.set_aside_after(config.out, run_folder.last_step(config.out))
            phases.merge_adapter(config)
            for phase in todo:
                if launched:
                    launch(phase, config, placement.trainer_environment())
                else:
                    phase(config)
    return config.out / (run_folder.FINAL_MODEL if config.steps else run_folder.WARM_MODEL)


@contextmanager
def _env_service(config: TrainConfig, placement: Placement) -> Iterator[str]:
    options = replace(config.services, environment=config.environment)
    if placement.trainer and not (config.env or options.gpus or options.evaluators):
        options = replace(options, gpus=",".join(map(str, placement.evaluator)))
        log.info("sharing the GPUs", trainer=placement.trainer, evaluator=placement.evaluator)
    with env_address(config.env, options) as address:
        yield address


def _refuse_unnamed_stand_in(config: TrainConfig, judge: Judge | None) -> None:
    """A model can fake the rewards of the interpreter and the mock, so neither is ever a silent default."""
    if judge and judge.is_stand_in and judge.backend != config.services.stand_in:
        raise SetupError(
            f"no GPU would judge the kernels, but the {judge.backend}, whose rewards a model can fake. "
            f"Use an evaluator that has a GPU or, to try things out, give --evaluator {judge.backend} "
            f"(in a config, services.evaluator: {judge.backend})"
        )


def _check_tasks(config: TrainConfig, chat: ChatFormat, address: str) -> None:
    """Starts an episode on each named task, else on the first that will be drawn."""
    options = PlayOptions(
        environment=config.environment, difficulty=config.difficulty, max_turns=config.max_turns
    )
    room = prompt_room(load_config(config.model), config.max_context_tokens, config.max_reply_tokens)
    prompts = task_dataset(len(config.task_ids) or 1, config.task_ids, config.seed)["prompt"]
    with EnvClient(address, retry_for_s=config.retry_for_s) as client, client.session() as session:
        for answer in [start_episode(session, as_task(prompt), options) for prompt in prompts]:
            observation = answer.result()
            if (tokens := len(chat.prompt_ids([user(observation.text)]))) > room:
                raise SetupError(
                    f"the prompt of {observation.task_id} ({tokens} tokens) and max_reply_tokens "
                    f"({config.max_reply_tokens}) don't fit in a window of {room + config.max_reply_tokens}"
                )
