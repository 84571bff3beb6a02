"""Every use of TRL's private API, as of TRL 1.21."""

from collections.abc import Iterator
from typing import Any

import torch
from trl.trainer.grpo_trainer import GRPOTrainer

from trainer.rl.contexts import Sampled

Batch = dict[str, Any]


def generate(trainer: GRPOTrainer, prompts: list[list[int]]) -> list[Sampled]:
    """One reply a prompt. Only vLLM gives more than its ids. Every rank must call it."""
    # With more than one generation, vLLM's server mode would take the rows for copies of one prompt.
    ids, logprobs, choices = trainer._generate_single_turn(prompts, None, 1)
    nothing = [None] * len(ids)
    return [Sampled(*row) for row in zip(ids, logprobs or nothing, choices or nothing, strict=True)]


def has_sampling_mask(trainer: GRPOTrainer) -> bool:
    """Whether vLLM says which tokens it chose each token from."""
    return bool(trainer.use_vllm and trainer.vllm_generation.return_sampling_mask)


def token_logprobs(trainer: GRPOTrainer, ids: torch.Tensor) -> torch.Tensor:
    """For every token but the first, as the loss computes them."""
    mask = torch.ones_like(ids)
    return trainer._get_per_token_logps_and_entropies(trainer.model, ids, mask, ids.size(1) - 1)[0]


def log_metrics(trainer: GRPOTrainer, metrics: dict[str, float]) -> None:
    """Adds to the next log entry, which gives the mean of each since the last."""
    for name, value in metrics.items():
        trainer._metrics["train" if is_training(trainer) else "eval"][name].append(value)


def is_training(trainer: Any) -> bool:
    """False while the trainer evaluates."""
    return trainer.model.training


def save_checkpoint(trainer: GRPOTrainer) -> None:
    """Saves one now, whatever the step."""
    trainer._save_checkpoint(trainer.model_wrapped, trial=None)


class TokenAdvantageTrainer(GRPOTrainer):
    """A `GRPOTrainer` with an advantage for each token, and any number of rows for each prompt."""

    def token_advantages(self, rows: list[Batch], batch: Batch) -> torch.Tensor:
        """Shaped as the batch's completions. `rows` are the dataset's, with the rollout's extra fields."""
        raise NotImplementedError

    def _generate(self, prompts: list[Any]) -> tuple[Any, ...]:
        # TRL takes no sampling mask from a rollout function, so ours comes among the extra fields.
        *first, _, extra_fields, images = super()._generate(prompts)
        return *first, extra_fields.pop("sampling_mask", None), extra_fields, images

    def _generate_and_score_completions(self, inputs: list[Batch]) -> Batch:
        batch = super()._generate_and_score_completions(inputs)
        return batch | {"advantages": self.token_advantages(inputs, batch)}

    def compute_loss(
        self, model: Any, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        # TRL trims each batch's completions, but not its advantages.
        inputs = inputs | {"advantages": inputs["advantages"][:, : inputs["completion_ids"].size(1)]}
        *earlier, last = self._pieces(inputs)
        total = 0.0
        for piece in earlier:
            loss = super().compute_loss(model, piece, return_outputs)
            # Each piece's backward pass runs now, so memory grows with the batch size, not the turns.
            if loss.requires_grad:
                self.accelerator.backward(loss)
            total += loss.detach()
        return super().compute_loss(model, last, return_outputs) + total

    def _pieces(self, batch: Batch) -> Iterator[Batch]:
        size = self.args.per_device_train_batch_size
        multiple = self.pad_to_multiple_of or 1
        for start in range(0, len(batch["prompt_ids"]), size):
            piece = {
                key: value[start : start + size] if value.ndim else value for key, value in batch.items()
            }
            # Prompts are padded to the longest of the whole step, and those of late turns are far longer.
            width = -(-int(piece["prompt_mask"].sum(dim=1).max()) // int(multiple)) * int(multiple)
            yield piece | {key: piece[key][:, -width:] for key in ("prompt_ids", "prompt_mask")}

    def _send_telemetry(self) -> None:
        """Turned off: by default TRL reports each run to Hugging Face."""
