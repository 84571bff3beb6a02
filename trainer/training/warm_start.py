"""Supervised fine-tuning on logged episodes, so that GRPO starts from a model that is sometimes right."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

from kernel_env.errors import SetupError
from trainer.chat import ChatFormat
from trainer.rl.contexts import FEEDBACK, ContextKind, new_context
from trainer.run.episodes import Episode, LoggedTurn

Example = dict[str, list[int]]
_IGNORED = -100


def best_episodes(episodes: Iterable[Episode], per_task: int) -> list[Episode]:
    """For each task, the correct episodes with the highest reward, each cut after its best turn."""
    kept: dict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        correct = [index for index, turn in enumerate(episode.turns) if turn.correct]
        if episode.error or not correct:
            continue
        cut = replace(episode, turns=episode.turns[: max(correct, key=episode.rewards.__getitem__) + 1])
        rivals = kept[episode.environment, episode.task_id]
        if all(_replies(cut) != _replies(rival) for rival in rivals):
            rivals[:] = heapq.nlargest(per_task, [*rivals, cut], key=_merit)
    return [episode for rivals in kept.values() for episode in rivals]


def earned_reward(turn: LoggedTurn) -> bool:
    """Whether a turn is worth imitating."""
    return turn.correct or (turn.reward > 0 and not turn.truncated)


def to_examples(
    episodes: Iterable[Episode],
    chat: ChatFormat,
    context: ContextKind,
    window: int,
    learn: Callable[[LoggedTurn], bool] = earned_reward,
) -> list[Example]:
    """The episodes as GRPO would hold them. Turns that `learn` refuses are context, and get no loss."""
    return [row for rows in examples_by_task(episodes, chat, context, window, learn).values() for row in rows]


def examples_by_task(
    episodes: Iterable[Episode],
    chat: ChatFormat,
    context: ContextKind,
    window: int,
    learn: Callable[[LoggedTurn], bool] = earned_reward,
) -> dict[str, list[Example]]:
    """As `to_examples`, under each task's id."""
    examples = defaultdict(list)
    for episode in episodes:
        for row in _examples(episode, chat, context, window, learn):
            examples[episode.task_id].append(row)
    if not examples:
        raise SetupError(f"the warm start has no correct episode that fits in {window} tokens")
    return dict(examples)


def sft_trainer(
    model: Any, chat: ChatFormat, examples: list[Example], arguments: TrainingArguments
) -> Trainer:
    """A plain transformers trainer for supervised fine-tuning on the examples."""
    chat.tokenizer.pad_token = chat.tokenizer.pad_token or chat.tokenizer.decode([chat.end_of_turn_id])
    return Trainer(
        model,
        arguments,
        data_collator=DataCollatorForSeq2Seq(chat.tokenizer, label_pad_token_id=_IGNORED),
        train_dataset=examples,
        processing_class=chat.processor,
    )


def _examples(
    episode: Episode, chat: ChatFormat, kind: ContextKind, window: int, learn: Callable[[LoggedTurn], bool]
) -> Iterator[Example]:
    replies = [chat.reply_ids(_as_sampled(turn)) for turn in episode.turns]
    context = new_context(kind, chat, window - max(map(len, replies), default=0))
    for played, reply in enumerate(replies):
        if context.next_prompt(replace(episode, turns=episode.turns[:played])) is None:
            return
        context.add_reply(reply)
    for sample in context.samples:
        labels = [
            token if turn != FEEDBACK and learn(episode.turns[turn]) else _IGNORED
            for token, turn in zip(sample.completion_ids, sample.turns, strict=True)
        ]
        if set(labels) != {_IGNORED}:
            ids = sample.prompt_ids + sample.completion_ids
            yield {"input_ids": ids, "labels": [_IGNORED] * len(sample.prompt_ids) + labels}


def _merit(episode: Episode) -> tuple[float, int]:
    """With no stated discount each turn is a whole attempt, so only the best one counts."""
    return episode.rewards[-1] if episode.discount is None else episode.discounted_return, -len(episode.turns)


def _as_sampled(turn: LoggedTurn) -> str:
    return f"<think>\n{turn.reasoning}\n</think>\n\n{turn.completion}" if turn.reasoning else turn.completion


def _replies(episode: Episode) -> list[str]:
    return [turn.completion for turn in episode.turns]
