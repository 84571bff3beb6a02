"""Scores the model on the eval split while it trains."""

import random
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import batched
from statistics import fmean
from typing import Any

import structlog
from transformers import TrainerCallback

from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from trainer import run_folder
from trainer.config import TrainConfig
from trainer.episode_log import EpisodeWriter, rollouts_path
from trainer.grpo import EpisodeTrainer
from trainer.rewards import credit_reward
from trainer.rl.randomness import fixed_randomness
from trainer.rl.ranks import from_all_ranks
from trainer.rollout_func import EVAL_FOLDER
from trainer.rollouts import Rollout
from trainer.run.episodes import Episode
from trainer.run.judge import Judge
from trainer.run.trained_tasks import trained_tasks
from trainer.summary import summarize
from trainer.training.best import BestWeights, Score
from trainer.training.draws import first_drawable

# The settings that a score depends on, apart from its tasks and its judge.
_CONDITIONS = (
    "max_turns",
    "credit",
    "gamma",
    "context",
    "max_reply_tokens",
    "max_context_tokens",
    "temperature",
    "chat_template_kwargs",
)

log = structlog.get_logger()


def held_out_tasks(config: TrainConfig, match: str) -> list[str]:
    """The task of each episode of a validation: sound tasks of the eval split that the model never learns."""
    assert config.env
    learned = trained_tasks(config.model) | trained_tasks(config.out)
    learned |= {(config.environment, task_id) for task_id in config.task_ids}
    with EnvClient(config.env, retry_for_s=config.retry_for_s) as client:
        listed = client.list_tasks(config.environment, split="eval", difficulty=config.difficulty)
        listed = [task for task in listed if match.lower() in task.id.lower()]
        unseen = sorted(task.id for task in listed if (config.environment, task.id) not in learned)
        # The same for every seed, so that runs can be compared.
        random.Random(0).shuffle(unseen)
        tasks = first_drawable(client, config.environment, unseen, config.eval_episodes, "eval")
    if not tasks:
        raise SetupError(
            f"there is no task to validate on: of the {len(listed)} chosen from the eval split, none is "
            "both sound and kept out of training. Give more tasks, or set eval_steps to 0"
        )
    return sorted(tasks * (config.eval_episodes // len(tasks)))


class ValidatedTrainer(EpisodeTrainer):
    """Validates before the first step, every `eval_steps` and after the last, and keeps the best weights."""

    model: Any
    args: Any

    def __init__(self, config: TrainConfig, held_out: Sequence[str], model: Any, **arguments: Any) -> None:
        super().__init__(model, **arguments)
        self._config = config
        self._held_out = held_out
        self._folder = config.out / EVAL_FOLDER
        self._episodes: Any = self.rollout_func
        self.add_callback(_ValidationMetrics(self._folder, "eval_errors"))
        self.add_callback(_Schedule(self, config.eval_steps))

    def begin_validating(self) -> None:
        """Validates the starting weights, unless a resumed run already has a score to beat."""
        self._best = BestWeights(self, self._conditions())
        step = self.state.global_step
        due = not (step and self._best.score)
        if self.is_world_process_zero():
            run_folder.set_aside_after(self._folder, step - 1 if due else step)
        from_all_ranks([])
        if due:
            self.evaluate()
            self.control.should_save = False

    def evaluate(self, *_: Any, **__: Any) -> Any:
        started, was_training = time.perf_counter(), self.model.training
        self.model.eval()
        try:
            episodes, returns = self._play()
            scored = [value for value in returns if value is not None]
            summary = summarize(episodes)
            metrics = summary.metrics(self._config.environment) | {"errors": summary.errors}
            metrics["runtime"] = time.perf_counter() - started
            # With over half of the episodes each, any two scores have some in common.
            if 2 * len(scored) > len(returns):
                metrics["reward"] = fmean(scored)
                improved = self._best.offer(Score(self.state.global_step, fmean(scored), returns))
                # So that a resumed run never goes back to before its best weights.
                self.control.should_save |= improved and self.args.save_strategy != "no"
            if self._best.score:
                metrics["best_step"] = self._best.score.step
            self._announce(metrics, episodes)
            self.log(metrics := {f"eval_{name}": value for name, value in metrics.items()})
        finally:
            self.model.train(was_training)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _play(self) -> tuple[list[Episode], list[float | None]]:
        """Every rank's episodes and their returns, in the order of the tasks. Batches are as in training."""
        rank, ranks = self.accelerator.process_index, self.accelerator.num_processes
        reward = credit_reward(self._config.credit, self._config.gamma)
        results = []
        with fixed_randomness(self), EpisodeWriter(rollouts_path(self._folder, rank)) as writer:
            for batch in batched(self._held_out, self.args.generation_batch_size):
                own = batch[rank * len(batch) // ranks : (rank + 1) * len(batch) // ranks]
                played: list[Rollout] = self._episodes.play(own, self, self.state.global_step)
                played = [replace(rollout, episode=rollout.as_scored()) for rollout in played]
                for rollout in played:
                    writer.write(rollout.episode)
                episodes = [rollout.episode.without_text() for rollout in played]
                results += from_all_ranks(list(zip(episodes, reward(played), strict=True)))
        return [episode for episode, _ in results], [value for _, value in results]

    def _announce(self, metrics: dict[str, float], episodes: list[Episode]) -> None:
        if not self.is_world_process_zero():
            return
        if errors := [episode.error for episode in episodes if episode.error]:
            log.warning(f"{len(errors)} of {len(episodes)} validation episodes failed", cause=errors[0])
        named = {name.rpartition("/")[2]: round(value, 4) for name, value in metrics.items()}
        shown = {name: named[name] for name in ("reward", "correct_pct", "best_step") if name in named}
        log.info("validation", step=self.state.global_step, **shown)

    def _conditions(self) -> dict[str, object]:
        config = self._config
        judge = Judge.of(self._episodes.player.client.describe_environment(config.environment))
        return {name: getattr(config, name) for name in _CONDITIONS} | {
            "tasks": list(self._held_out),
            "judge": judge and asdict(judge),
            "rubric": [config.services.rubric, config.services.partial_credit],
        }


class _ValidationMetrics(run_folder.MetricsFile):
    """A class of its own, since transformers warns of two callbacks of one class."""


class _Schedule(TrainerCallback):
    """Says when to validate."""

    def __init__(self, trainer: ValidatedTrainer, every: int) -> None:
        self._trainer = trainer
        self._every = every

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._trainer.begin_validating()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate = state.global_step % self._every == 0 or state.global_step >= state.max_steps
