"""Checks that stop a run which could only waste GPU time."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import structlog
import torch

from kernel_env.errors import SetupError
from trainer.chat import ChatFormat
from trainer.rl import trl_api
from trainer.rl.contexts import FEEDBACK, Sample
from trainer.rl.ranks import from_all_ranks

MAX_LOGPROB_ERROR = 1e-5
MAX_LOGPROB = 1e-6
# The mean distance of a sampler's log-probabilities from the trainer's. 16-bit rounding stays far below it.
MAX_SAMPLING_GAP = 0.2
# Training stops after this many batches in a row in which at least half of the episodes failed.
FAULTY_BATCHES = 3
# It warns after this many in a row in which every group had equal rewards.
FLAT_BATCHES = 5

_SAMPLE_REPLY = "```python\ndef f(x , y):\n    return x . t()  # a's\n\n\tpass\n```\n<answer>1 + 2</answer>"

log = structlog.get_logger()


class TrainingStopped(SetupError):
    """Training can't go on. Every rank raises it together, before the batch has changed any weight."""


def stop_if_any(problems: Sequence[str]) -> None:
    """Stops every rank if any of them has a problem. All must call it."""
    if everywhere := from_all_ranks(problems):
        raise TrainingStopped(everywhere[0])


def check_decoding(chat: ChatFormat) -> None:
    """A correct reply earns its reward only if it comes out of the tokenizer as it went in."""
    reply = chat.reply(chat.reply_ids(_SAMPLE_REPLY))
    if reply.truncated or not reply.text.endswith(_SAMPLE_REPLY):
        raise TrainingStopped(
            f"the tokenizer changes replies, so a correct one would not earn its reward: "
            f"{_SAMPLE_REPLY!r} decodes as {reply.text!r}"
        )


@torch.no_grad()
def check_logprobs(trainer: Any, chat: ChatFormat) -> None:
    """Compares the log-probabilities that TRL trains on with a plain log-softmax."""
    ids = torch.tensor([chat.reply_ids(_SAMPLE_REPLY)], device=trainer.accelerator.device)
    was_training = trainer.model.training
    trainer.model.eval()
    actual = trl_api.token_logprobs(trainer, ids).float()
    with trainer.accelerator.autocast():
        logits = trainer.model(input_ids=ids, use_cache=False).logits[:, :-1].float() / trainer.temperature
    trainer.model.train(was_training)
    expected = logits.log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    # The logits' own rounding error can exceed 1e-5 when they are large or 16-bit, so allow that much.
    exact = trainer.model.dtype == torch.float32 and trainer.accelerator.mixed_precision == "no"
    resolution = 32 * torch.finfo(torch.float32).eps if exact else 2 * torch.finfo(torch.bfloat16).eps
    allowed = max(MAX_LOGPROB_ERROR, resolution * float(logits.abs().max()))
    error, highest = float((actual - expected).abs().max()), float(actual.max())
    problem = (
        f"TRL's token log-probabilities are wrong for this model: they reach {highest:.3g}, "
        f"and differ from log-softmax by {error:.3g} where {allowed:.3g} is allowed"
    )
    stop_if_any([] if error <= allowed and highest <= MAX_LOGPROB else [problem])


@torch.no_grad()
def check_sampled_logprobs(trainer: Any, samples: Sequence[Sample]) -> None:
    """Scores one of this rank's rows again, to show that it was sampled from the policy that trains."""
    gaps = []
    if sample := next((each for each in samples if set(each.turns) != {FEEDBACK}), None):
        ids = torch.tensor([sample.prompt_ids + sample.completion_ids], device=trainer.accelerator.device)
        trained = trl_api.token_logprobs(trainer, ids)[0, -len(sample.turns) :].tolist()
        tokens = zip(sample.turns, sample.logprobs, trained, strict=True)
        gaps = [fmean(abs(sampled - scored) for turn, sampled, scored in tokens if turn != FEEDBACK)]
    if not (gaps := from_all_ranks(gaps)):
        return
    trl_api.log_metrics(trainer, {"sampling/logprob_gap": fmean(gaps)})
    if not fmean(gaps) <= MAX_SAMPLING_GAP:
        raise TrainingStopped(
            f"sampled and trained log-probabilities are {fmean(gaps):.3g} apart on average, "
            f"where {MAX_SAMPLING_GAP} is allowed: turn compiled_sampling off for this model"
        )


def check_advantages(
    returns: Sequence[Sequence[float | None]], advantages: Sequence[Sequence[float]]
) -> None:
    """Group by group, TRL's advantages must follow the episodes' returns in sign and in size."""
    scored = [value for group in returns for value in group if value is not None]
    # However `scale_rewards` is set, TRL divides by no more than this, so an advantage can't be much smaller.
    scale = max(1.0, max(scored, default=0.0) - min(scored, default=0.0))
    for group, given in zip(returns, advantages, strict=True):
        mean = fmean([value for value in group if value is not None] or [0.0])
        for value, advantage in zip(group, given, strict=True):
            lead = 0.0 if value is None else (value - mean) / scale
            if (value is None and advantage != 0) or (abs(lead) > 1e-3 and not advantage / lead > 0.9):
                raise TrainingStopped(f"TRL turned the rewards {group} into the advantages {given}")


class FaultWatch:
    """Tells a passing fault, whose episodes are left out, from a lasting one."""

    def __init__(self) -> None:
        self._faulty_batches = 0

    def check(self, errors: Sequence[str | None], *, outage: bool) -> None:
        """Takes each episode's error. An `outage` is a fault that outlasted the retries of every episode."""
        causes = Counter(error for error in errors if error)
        self._faulty_batches = self._faulty_batches + 1 if 2 * causes.total() >= len(errors) else 0
        if not causes:
            return
        lost = f"{causes.total()} of {len(errors)} episodes failed"
        cause = causes.most_common(1)[0][0]
        if outage or self._faulty_batches >= FAULTY_BATCHES:
            raise TrainingStopped(f"{lost}, and the fault lasts: {cause}")
        log.warning(f"{lost} and are left out", cause=cause)


class SignalWatch:
    """Warns when every group has equal rewards for several batches, since GRPO then has no gradient."""

    def __init__(self) -> None:
        self._flat_batches = 0

    def check(self, returns: Sequence[Sequence[float | None]]) -> None:
        """Takes one batch's returns, by group. None stands for an episode with an error."""
        flat = all(len(set(group) - {None}) < 2 for group in returns)
        self._flat_batches = self._flat_batches + 1 if flat else 0
        if flat and self._flat_batches % FLAT_BATCHES == 0:
            log.warning(
                "every group has equal rewards, so nothing is learned: "
                "try a warm start, partial credit, skip_flat_after, other tasks or a higher temperature",
                batches_in_a_row=self._flat_batches,
            )
