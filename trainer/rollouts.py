"""Plays a batch of episodes in step: one generate call a turn, then all of that turn's verdicts at once."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import get_args

from kernel_env.env_client import EnvClient, Session
from kernel_env.errors import SetupError, StatusError
from kernel_env.v1.env_pb2 import Observation, Reply
from trainer.chat import ChatFormat
from trainer.models import gpu_in_use, release_gpu
from trainer.rl.contexts import Context, ContextKind, Sample, Sampled, empty_sample, new_context
from trainer.rl.ranks import from_all_ranks
from trainer.run.episodes import Episode, LoggedTurn, Usage
from trainer.run.service import ServedEnvironment

# A task id, or a seed that picks a task.
Task = str | int
# From prompts to replies. A sampler that can do so also hands each reply's row and ids, as soon as it ends,
# to the second argument, unless that is None.
Generate = Callable[[list[list[int]], Callable[[int, list[int]], object] | None], list[Sampled]]


@dataclass(frozen=True, kw_only=True)
class PlayOptions:
    """Which episodes to start, and how to hold them as tokens."""

    environment: str = "kernel"
    split: str = "train"
    difficulty: str = ""
    # None is the environment's default.
    max_turns: int | None = None
    context: ContextKind = "stream"

    def __post_init__(self) -> None:
        if self.context not in get_args(ContextKind):
            raise SetupError(f"context must be stream or turns, not {self.context!r}")


@dataclass
class Rollout:
    """An episode with its tokens."""

    episode: Episode = field(repr=False)
    context: Context = field(repr=False)
    # None once there is nothing more to play.
    observation: Observation | None = field(default=None, repr=False)
    fault: StatusError | None = None

    def take(self, answer: Future[Observation]) -> Observation | None:
        """The service's answer. If that is a fault, it ends the episode and gives None."""
        try:
            observation = answer.result()
        except StatusError as error:
            self.fail(error)
            return None
        self.observation = None if observation.done else observation
        return observation

    def fail(self, error: StatusError) -> None:
        """Ends the episode unscored."""
        self.episode, self.observation, self.fault = self.episode.with_error(str(error)), None, error

    def next_prompt(self) -> list[int] | None:
        """None if the episode is over, or has filled the window."""
        if self.observation is None or self.episode.error:
            return None
        if (prompt := self.context.next_prompt(self.episode)) is None:
            error = None if self.episode.turns else "the prompt and a reply don't fit in the model's window"
            self.episode, self.observation = replace(self.episode, out_of_context=True, error=error), None
        return prompt

    def as_scored(self) -> Episode:
        """The episode for a score, where a prompt that does not fit is the model's failure, not an error."""
        return replace(self.episode, error=None) if self.episode.out_of_context else self.episode

    @property
    def samples(self) -> list[Sample]:
        """An episode that a fault ended keeps one empty row, since TRL finds groups by position."""
        return [empty_sample()] if self.episode.error else self.context.samples


class BatchPlayer:
    """Every rank must call `play` together. No rank uses a GPU while the evaluator may be timing on it."""

    def __init__(self, client: EnvClient, options: PlayOptions) -> None:
        self.options = options
        # All the time that this player has waited for the env service.
        self.waited_s = 0.0
        self.client = client
        self._served: ServedEnvironment | None = None

    def play(
        self,
        tasks: Sequence[Task],
        chat: ChatFormat,
        generate: Generate,
        max_prompt_tokens: int,
        step: int | None = None,
        *,
        judge_early: bool = False,
    ) -> list[Rollout]:
        """Plays one episode on each task, to its end. `step` is the training step, for the log.

        With `judge_early`, a reply is sent as soon as it ends, if the evaluator has GPUs of its own.
        """
        options = self.options
        rollouts = [
            Rollout(
                Episode(environment=options.environment, task_id=str(task), step=step),
                new_context(options.context, chat, max_prompt_tokens),
            )
            for task in tasks
        ]
        try:
            self._served = self._served or ServedEnvironment.ask(self.client, options.environment)
        except StatusError as error:
            for rollout in rollouts:
                rollout.fail(error)
        judge_early = judge_early and self._evaluator_is_apart()
        with self.client.session() as session:
            # With no task to start, this rank still takes part in each wait of the others.
            answers = self._wait_for(start_episode(session, task, options) for task in tasks if self._served)
            for rollout, answer in zip(rollouts, answers, strict=False):
                assert self._served
                if observation := rollout.take(answer):
                    rollout.episode = Episode.from_reset(observation, options.environment, step=step)
                rollout.episode = self._served.label(rollout.episode)
            while self._play_turn(session, rollouts, chat, generate, judge_early):
                pass
        return rollouts

    def _evaluator_is_apart(self) -> bool:
        """Whether no rank uses one of its GPUs. Without an evaluator, nothing says what is used."""
        ours = from_all_ranks([gpu_in_use()])
        try:
            described = self.client.describe_environment(self.options.environment)
        except StatusError:
            return False
        return described.HasField("evaluator") and all(gpu.id not in ours for gpu in described.evaluator.gpus)

    def _play_turn(
        self, session: Session, rollouts: list[Rollout], chat: ChatFormat, generate: Generate, early: bool
    ) -> bool:
        live = [(rollout, prompt) for rollout in rollouts if (prompt := rollout.next_prompt())]
        if not from_all_ranks([True] if live else []):
            return False
        sent: dict[int, tuple[Reply, Future[Observation]]] = {}

        def send(row: int, ids: list[int]) -> Future[Observation]:
            if row not in sent:
                last, reply = live[row][0].observation, chat.reply(ids)
                assert last is not None
                sent[row] = reply, session.step(last, reply.text, truncated=reply.truncated)
            return sent[row][1]

        # Sharded weights and vLLM's server need every rank in each call, also one with nothing left to play.
        prompts = [prompt for _, prompt in live] or [[chat.end_of_turn_id]]
        sampled = generate(prompts, send if early and live else None)[: len(live)]
        replies = [chat.until_stop(each.ids) for each in sampled]
        answers = self._wait_for(send(row, ids) for row, ids in enumerate(replies))
        for row, ((rollout, prompt), each, ids) in enumerate(zip(live, sampled, replies, strict=True)):
            rollout.context.add_reply(ids, each.logprobs, each.choices)
            if observation := rollout.take(answers[row]):
                reply, usage = sent[row][0], Usage(len(prompt), len(ids))
                turn = LoggedTurn.from_observation(
                    observation, reply.text, truncated=reply.truncated, usage=usage
                )
                rollout.episode = rollout.episode.with_turn(turn)
        return True

    def _wait_for(self, calls: Iterable[Future[Observation]]) -> list[Future[Observation]]:
        """`calls` is lazy, so that nothing is sent until every rank has left its GPU."""
        release_gpu()
        from_all_ranks([])
        started = time.perf_counter()
        answers = list(calls)
        for answer in answers:
            answer.exception()
        from_all_ranks([])
        self.waited_s += time.perf_counter() - started
        return answers


def start_episode(session: Session, task: Task, options: PlayOptions) -> Future[Observation]:
    """Resets the named task, or the one that a seed draws."""
    return session.reset(
        task if isinstance(task, str) else None,
        seed=task if isinstance(task, int) else None,
        environment=options.environment,
        split=options.split,
        difficulty=options.difficulty,
        max_turns=options.max_turns,
    )
