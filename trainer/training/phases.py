"""The two phases of a run, as each of its processes carries them out: the warm start, then GRPO."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import structlog
import torch
from peft import get_peft_model
from transformers import PrinterCallback, Trainer, TrainerCallback, set_seed

from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from trainer import run_folder
from trainer.chat import ChatFormat
from trainer.config import TrainConfig
from trainer.episode_log import read_run
from trainer.grpo import EpisodeTrainer
from trainer.models import MERGED_MODEL, adapter_base, load_chat, load_config, load_model
from trainer.rl.compiled_sampler import CompiledSampler
from trainer.rollout_func import make_rollout_func, prompt_room, task_dataset
from trainer.rollouts import PlayOptions
from trainer.run.episodes import Episode
from trainer.run.trained_tasks import note_warm_start
from trainer.training import arguments
from trainer.training.draws import drawable
from trainer.training.flat_tasks import FlatTasks
from trainer.training.reporting import log_in_run_folder, wandb_run
from trainer.training.solutions import Solutions, play_solutions
from trainer.training.validation import ValidatedTrainer
from trainer.training.warm_start import Example, best_episodes, examples_by_task, sft_trainer

Phase = Callable[[TrainConfig], None]

log = structlog.get_logger()

_SHOWN = ("loss", "reward", "correct_pct", "median_speedup", "errors", "step_s", "wait_share")


def warm_start_lessons(config: TrainConfig) -> list[Episode] | Solutions:
    """What `config.warm_start` names: a batch of solutions, or the best episodes of each task in logs."""
    assert config.warm_start is not None
    if solutions := Solutions.read(config.warm_start):
        return solutions
    logged = (each for each in read_run(config.warm_start) if each.environment in ("", config.environment))
    if not (best := best_episodes(logged, config.warm_start_per_task)):
        raise SetupError(f"{config.warm_start} has no correct {config.environment} episode")
    return best


def warm_start_examples(
    config: TrainConfig, chat: ChatFormat, lessons: list[Episode] | Solutions
) -> dict[str, list[Example]]:
    """The examples by task id. Solutions are judged first, and only those that pass are learned."""
    assert config.env
    with EnvClient(config.env, retry_for_s=config.retry_for_s) as client:
        if isinstance(lessons, Solutions):
            best = _passing_solutions(config, client, lessons)
        else:
            fit = _fit_to_learn(config, client, {episode.task_id for episode in lessons})
            best = [episode for episode in lessons if episode.task_id in fit]
    window = prompt_room(load_config(config.model), config.max_context_tokens, 0)
    return examples_by_task(best, chat, config.context, window)


def _passing_solutions(config: TrainConfig, client: EnvClient, solutions: Solutions) -> list[Episode]:
    by_id = solutions.by_id(client, config.environment)
    fit = _fit_to_learn(config, client, set(by_id))
    options = PlayOptions(environment=config.environment, max_turns=config.max_turns)
    played = play_solutions(client, options, {task: codes for task, codes in by_id.items() if task in fit})
    if not (best := best_episodes(played, config.warm_start_per_task)):
        raise SetupError(f"no solution in {config.warm_start} passes: `kernel-env evaluate --batch` says why")
    return best


def _fit_to_learn(config: TrainConfig, client: EnvClient, solved: set[str]) -> set[str]:
    """Leaves out the tasks that GRPO would not draw, such as the eval split's."""
    fit = drawable(client, config.environment, solved - {*config.task_ids}) | {*config.task_ids}
    why = "in the eval split, flawed, or not among the service's tasks"
    if not solved & fit:
        raise SetupError(
            f"every task that {config.warm_start} solved, such as {min(solved)!r}, is {why}: "
            "give the --tasks that it was made for, or name tasks in task_ids"
        )
    if left_out := solved - fit:
        log.info(f"the warm start leaves out tasks that are {why}", left_out=len(left_out), of=len(solved))
    return fit


def run_warm_start(by_task: dict[str, list[Example]], config: TrainConfig) -> None:
    """Leaves whole weights in the run's folder, which vLLM and a reference model can load too."""
    chat = load_chat(config.model, config.chat_template_kwargs)
    settings = arguments.warm_start_arguments(config)
    set_seed(config.seed)
    model = load_model(config.model, chat, arguments.weights_dtype(config))
    lora = arguments.lora_config(config)
    examples = [example for rows in by_task.values() for example in rows]
    trainer = sft_trainer(get_peft_model(model, lora) if lora else model, chat, examples, settings)
    _log_briefly(trainer, "warm start")
    trainer.train()
    unfinished = config.out / f".{run_folder.WARM_MODEL}"
    saved = unfinished / "adapter" if lora else unfinished
    trainer.save_model(str(saved))
    if trainer.is_world_process_zero():
        if lora:
            _save_merged(str(saved), chat, config, unfinished)
            shutil.rmtree(saved)
        note_warm_start(unfinished, config.environment, by_task)
        unfinished.rename(config.out / run_folder.WARM_MODEL)


def starting_model(config: TrainConfig) -> str:
    """The whole weights that GRPO starts from. vLLM and TRL's reference model can't load an adapter."""
    if config.warm_start:
        return str(config.out / run_folder.WARM_MODEL)
    merged = config.out / MERGED_MODEL
    return str(merged) if merged.exists() else config.model


def merge_adapter(config: TrainConfig) -> None:
    """If GRPO would start from an adapter, saves it in the run's folder as whole weights."""
    if adapter_base(starting_model(config)):
        unfinished = config.out / f".{MERGED_MODEL}"
        _save_merged(config.model, load_chat(config.model), config, unfinished)
        unfinished.rename(config.out / MERGED_MODEL)


def _save_merged(adapter: str, chat: ChatFormat, config: TrainConfig, folder: Path) -> None:
    load_model(adapter, chat, arguments.weights_dtype(config)).save_pretrained(folder)
    chat.processor.save_pretrained(folder)


def grpo_trainer(config: TrainConfig, held_out: Sequence[str] = ()) -> EpisodeTrainer:
    """A trainer that plays against the running service at `config.env`, and validates on `held_out`."""
    assert config.env
    name = starting_model(config)
    settings = arguments.grpo_arguments(config)
    chat = load_chat(name, config.chat_template_kwargs)
    tasks = config.steps * max(
        config.tasks_per_step, (settings.generation_batch_size or 0) // config.group_size
    )
    rollout_func = make_rollout_func(
        config.env,
        config.environment,
        difficulty=config.difficulty,
        max_turns=config.max_turns,
        context=config.context,
        max_context_tokens=config.max_context_tokens,
        mask_truncated_turns=config.mask_truncated_turns,
        retry_for_s=config.retry_for_s,
    )
    trainer = (partial(ValidatedTrainer, config, held_out) if held_out else EpisodeTrainer)(
        load_model(name, chat, arguments.weights_dtype(config)),
        args=settings,
        processing_class=chat.processor,
        train_dataset=task_dataset(tasks, config.task_ids, config.seed),
        peft_config=arguments.lora_config(config),
        callbacks=[run_folder.MetricsFile(config.out, "loss"), run_folder.ChangedSettings()],
        credit=config.credit,
        gamma=config.gamma,
        rollout_func=rollout_func,
    )
    if config.skip_flat_after:
        rollout_func.chooser = FlatTasks(config, rollout_func.player)
    if arguments.samples_compiled(config):
        copy = load_model(name, chat, torch.bfloat16 if settings.bf16 else torch.float32)
        rollout_func.sampler = CompiledSampler(copy.to(settings.device), trainer.generation_kwargs)
    log_in_run_folder(trainer)
    _log_briefly(trainer, "step")
    return trainer


def run_grpo(config: TrainConfig, held_out: Sequence[str] = ()) -> None:
    """Trains from the last checkpoint, if there is one, and saves the final weights."""
    trainer = grpo_trainer(config, held_out)
    checkpoint = run_folder.checkpoints(config.out).get(run_folder.last_step(config.out))
    with wandb_run(trainer):
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model(str(config.out / run_folder.FINAL_MODEL))


def _log_briefly(trainer: Trainer, event: str) -> None:
    class BriefLog(TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            entry = {name.rpartition("/")[2]: value for name, value in state.log_history[-1].items()}
            if state.is_world_process_zero and "loss" in entry:
                shown = {name: round(entry[name], 4) for name in _SHOWN if entry.get(name) is not None}
                log.info(event, step=f"{state.global_step}/{state.max_steps}", **shown)

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(BriefLog())
