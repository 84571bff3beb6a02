"""What a TRL script needs to train on an environment: a dataset of tasks and a rollout function."""

import random
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import pyarrow
import structlog
from datasets import Dataset

from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from trainer.chat import ChatFormat
from trainer.episode_log import EpisodeWriter, rollouts_path
from trainer.models import context_window
from trainer.rl import guards, trl_api, vllm_sampling
from trainer.rl.compiled_sampler import CompiledSampler
from trainer.rl.contexts import FEEDBACK, ContextKind, empty_sample
from trainer.rl.ranks import from_all_ranks
from trainer.rollouts import BatchPlayer, Generate, PlayOptions, Rollout, Task
from trainer.run.episodes import Episode
from trainer.run.judge import Judge
from trainer.summary import summarize

# In a run's folder: what was played to score the model, and not to train it.
EVAL_FOLDER = "eval"
_SEED_PREFIX = "seed:"

log = structlog.get_logger()


def task_dataset(size: int, task_ids: Sequence[str] = (), seed: int = 0) -> Dataset:
    """Rows that name the tasks in turn, else seeds by which the service draws them.

    A longer dataset begins with the shorter one, so a resumed run can be given more steps.
    """
    draws = random.Random(seed)
    prompts: list[str] = []
    while len(prompts) < size:
        prompts += draws.sample(task_ids, len(task_ids)) or [f"{_SEED_PREFIX}{draws.getrandbits(63)}"]
    # TRL hands a rollout function nothing but this column.
    table = pyarrow.table({"prompt": prompts[:size]})
    # To make a fingerprint itself, `datasets` pickles the table, which fails with some releases of pyarrow.
    return Dataset(table, fingerprint=uuid.uuid4().hex)


def make_rollout_func(
    address: str,
    environment: str = "kernel",
    *,
    max_context_tokens: int | None = None,
    mask_truncated_turns: bool = False,
    retry_for_s: float | None = None,
    **options: Any,
) -> "RolloutFunc":
    """For `GRPOTrainer(rollout_func=...)`. `options` are `split`, `difficulty`, `max_turns` and `context`."""
    client = EnvClient(address, retry_for_s=retry_for_s)
    player = BatchPlayer(client, PlayOptions(environment=environment, **options))
    return RolloutFunc(player, max_context_tokens, mask_truncated_turns)


class TaskChooser(Protocol):
    """Changes which tasks training plays. Every rank calls each method, and must get the same from it."""

    def choose(self, tasks: list[Task], trainer: Any) -> list[Task]:
        """Given the dataset's task for each group of a batch, the task that each is to play."""

    def note(self, groups: Sequence[Sequence[Episode]], trainer: Any) -> None:
        """Takes the groups that were then played."""


class RolloutFunc:
    """Plays an episode for each prompt, and logs it. Reward functions get them as `rollouts`."""

    def __init__(self, player: BatchPlayer, max_context_tokens: int | None, mask_truncated: bool) -> None:
        self.player = player
        self.chooser: TaskChooser | None = None
        # Samples in place of the trainer.
        self.sampler: CompiledSampler | None = None
        self._max_context_tokens = max_context_tokens
        self._mask_truncated = mask_truncated
        self._chat: ChatFormat | None = None
        self._faults = guards.FaultWatch()
        self._signal = guards.SignalWatch()
        self._announced: set[Judge] = set()

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        # The prompts arrive already repeated, one for each member of a group.
        tasks = [as_task(prompt) for prompt in prompts]
        if self.chooser and trl_api.is_training(trainer):
            size, start = trainer.num_generations, trainer.accelerator.process_index * len(tasks)
            chosen = self.chooser.choose(from_all_ranks(tasks)[::size], trainer)
            tasks = [chosen[row // size] for row in range(start, start + len(tasks))]
        rollouts = self.play(tasks, trainer, step=trainer.state.global_step + 1)
        self._record(rollouts, trainer)

        rows = [(rollout.episode, sample) for rollout in rollouts for sample in rollout.samples]
        if self.sampler:
            guards.check_sampled_logprobs(trainer, [sample for _, sample in rows])
        # TRL needs as many rows on every rank, and drops those that don't divide among its batches.
        count = max(from_all_ranks([len(rows)]))
        count += -count % trainer.args.steps_per_generation if trl_api.is_training(trainer) else 0
        rows += [(Episode(), empty_sample())] * (count - len(rows))
        masked = trl_api.has_sampling_mask(trainer)
        return ({"sampling_mask": [sample.sampling_mask() for _, sample in rows]} if masked else {}) | {
            "prompt_ids": [sample.prompt_ids for _, sample in rows],
            "completion_ids": [sample.completion_ids for _, sample in rows],
            "logprobs": [sample.logprobs for _, sample in rows] if trainer.use_vllm else None,
            "env_mask": [[int(self._trains_on(e, turn)) for turn in sample.turns] for e, sample in rows],
            "rollouts": rollouts,
        }

    def play(self, tasks: Sequence[Task], trainer: Any, step: int) -> list[Rollout]:
        """Plays the trainer's model on each task, and records nothing. Every rank must call it."""
        chat = self._chat = self._chat or self._checked_chat(trainer)
        limits = [self._max_context_tokens, trainer.use_vllm and trainer.args.vllm_max_model_length]
        limit = min(filter(None, limits), default=None)
        room = prompt_room(trainer.model.config, limit, trainer.max_completion_length)
        if self.sampler:
            self.sampler.follow(trainer.model)
        generate: Generate = self.sampler or (lambda prompts, _: trl_api.generate(trainer, prompts))
        return self.player.play(tasks, chat, generate, room, step, judge_early=self.sampler is not None)

    def _trains_on(self, episode: Episode, turn: int) -> bool:
        return turn != FEEDBACK and not (self._mask_truncated and episode.turns[turn].truncated)

    def _checked_chat(self, trainer: Any) -> ChatFormat:
        if trainer.args.mask_truncated_completions:
            raise SetupError("mask_truncated_completions drops whole episodes: use mask_truncated_turns")
        if not trainer.max_completion_length:
            raise SetupError("max_completion_length must be set, to keep episodes within the model's window")
        check_backend(self.player.options.context, deepspeed=trainer.is_deepspeed_enabled)
        if self.player.options.context == "turns" and not isinstance(trainer, trl_api.TokenAdvantageTrainer):
            raise SetupError("context 'turns' gives several rows an episode: use trainer.grpo.EpisodeTrainer")
        if trainer.use_vllm:
            vllm_sampling.check_trainer(trainer)
        chat = ChatFormat(trainer.processing_class, trainer.chat_template_kwargs, trainer.eos_token_ids)
        guards.check_decoding(chat)
        guards.check_logprobs(trainer, chat)
        return chat

    def _record(self, rollouts: list[Rollout], trainer: Any) -> None:
        training = trl_api.is_training(trainer)
        folder = Path(trainer.args.output_dir, "" if training else EVAL_FOLDER)
        with EpisodeWriter(rollouts_path(folder, trainer.accelerator.process_index)) as writer:
            for rollout in rollouts:
                writer.write(rollout.episode)

        episodes = from_all_ranks([rollout.episode.without_text() for rollout in rollouts])
        retried = from_all_ranks([bool(rollout.fault and rollout.fault.retryable) for rollout in rollouts])
        self._faults.check([episode.error for episode in episodes], outage=all(retried))
        summary = summarize(episodes)
        for judge in set(summary.judges) - self._announced:
            self._announced.add(judge)
            if trainer.accelerator.is_main_process:
                (log.warning if judge.is_stand_in else log.info)(f"rewards come from {judge}")
        trl_api.log_metrics(trainer, summary.metrics(self.player.options.environment))
        if training:
            totals = [None if episode.error else episode.discounted_return for episode in episodes]
            self._signal.check(in_groups(totals, trainer.num_generations))
            if self.chooser:
                self.chooser.note(in_groups(episodes, trainer.num_generations), trainer)


def check_backend(context: ContextKind, *, deepspeed: bool) -> None:
    """Refuses a kind of context that the way of sharding can't train."""
    if context == "turns" and deepspeed:
        raise SetupError("context 'turns' needs several backward passes a batch: use FSDP, not DeepSpeed")


def prompt_room(model_config: Any, max_context_tokens: int | None, max_reply_tokens: int) -> int:
    """The longest prompt after which a whole reply still fits."""
    window = context_window(model_config)
    return min(window, max_context_tokens or window) - max_reply_tokens


def as_task(prompt: object) -> Task:
    """A row of `task_dataset`, as the task id or the seed that it stands for."""
    if not isinstance(prompt, str):
        raise SetupError("the dataset's `prompt` column must hold task ids or seeds: see task_dataset")
    return int(prompt.removeprefix(_SEED_PREFIX)) if prompt.startswith(_SEED_PREFIX) else prompt


def in_groups(values: Sequence[Any], size: int) -> list[Sequence[Any]]:
    """Splits a batch into GRPO's groups, whose members are neighbours."""
    return [values[start : start + size] for start in range(0, len(values), size)]
