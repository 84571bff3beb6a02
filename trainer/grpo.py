"""TRL's `GRPOTrainer`, with credit for single turns and a sample for each turn where those are asked for."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from trainer.rewards import credit_reward
from trainer.rl import guards, trl_api, vllm_sampling
from trainer.rl.contexts import FEEDBACK
from trainer.rl.credit import TURN_CREDITS, CreditKind
from trainer.rl.ranks import from_all_ranks
from trainer.rl.trl_api import Batch
from trainer.rollout_func import RolloutFunc, in_groups
from trainer.rollouts import BatchPlayer, Rollout
from trainer.run_folder import checkpoints


class EpisodeTrainer(trl_api.TokenAdvantageTrainer):
    """Takes `GRPOTrainer`'s arguments, except the reward functions: `credit` stands in for those."""

    def __init__(
        self,
        model: Any,
        *,
        rollout_func: RolloutFunc,
        credit: CreditKind = "discounted",
        gamma: float | None = None,
        **arguments: Any,
    ) -> None:
        self._gamma = gamma
        self._turn_credit = TURN_CREDITS.get(credit)
        self._reward = credit_reward(credit, gamma)
        with warnings.catch_warnings():
            # TRL warns that the API may change, and its version is pinned.
            warnings.filterwarnings("ignore", "You are using `rollout_func`")
            super().__init__(model, self._reward, rollout_func=rollout_func, **arguments)
        if self.use_vllm:
            vllm_sampling.follow_seed(self)
        self.add_callback(_WaitClock(self, rollout_func.player))

    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().train(*args, **kwargs)
        except guards.TrainingStopped as stop:
            step, out = self.state.global_step, Path(self.args.output_dir or "")
            # Writing over a good checkpoint could only lose it.
            if not all(from_all_ranks([step in checkpoints(out)])):
                trl_api.save_checkpoint(self)
            checkpoint = out / f"checkpoint-{step}"
            raise guards.TrainingStopped(f"training stopped, and saved {checkpoint}: {stop}") from None

    def token_advantages(self, rows: list[Batch], batch: Batch) -> torch.Tensor:
        rollouts: list[Rollout] = [row["rollouts"] for row in rows]
        by_turn = self._advantages_by_turn(rollouts, batch["advantages"].tolist())
        advantages = torch.zeros(batch["completion_ids"].shape)
        samples = [
            (s, turns) for rollout, turns in zip(rollouts, by_turn, strict=True) for s in rollout.samples
        ]
        for row, (sample, turns) in enumerate(samples):
            values = [0.0 if turn == FEEDBACK else turns[turn] for turn in sample.turns]
            advantages[row, : len(values)] = torch.tensor(values)
        return advantages.to(self.accelerator.device)

    def _advantages_by_turn(self, rollouts: list[Rollout], from_trl: list[float]) -> list[Sequence[float]]:
        size = self.num_generations if trl_api.is_training(self) else self.num_generations_eval

        def groups(values: Sequence[Any]) -> list[Sequence[Any]]:
            # A group can span ranks.
            return in_groups(from_all_ranks(values), size)

        if self._turn_credit is None:
            guards.check_advantages(groups(self._reward(rollouts)), groups(from_trl))
            return [[value] * len(r.episode.turns) for r, value in zip(rollouts, from_trl, strict=True)]
        returns = groups([self._turn_credit.returns(rollout.episode, self._gamma) for rollout in rollouts])
        everyones = [row for group in returns for row in self._turn_credit.advantages(group)]
        start = self.accelerator.process_index * len(rollouts)
        return everyones[start : start + len(rollouts)]


class _WaitClock(TrainerCallback):
    """Logs the share of each step that went in waiting for the env service."""

    def __init__(self, trainer: EpisodeTrainer, player: BatchPlayer) -> None:
        self._trainer = trainer
        self._player = player

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began, self._waited_before = time.perf_counter(), self._player.waited_s

    def on_step_end(self, *_: Any, **__: Any) -> None:
        step_s, wait_s = time.perf_counter() - self._began, self._player.waited_s - self._waited_before
        trl_api.log_metrics(
            self._trainer, {"time/step_s": step_s, "time/wait_s": wait_s, "time/wait_share": wait_s / step_s}
        )
