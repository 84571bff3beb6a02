"""What every client of the env service shares: how a call is made up, and when it is tried again."""

import random
import secrets
import time
from abc import ABC, abstractmethod

from google.protobuf.message import Message
from grpc import StatusCode

from kernel_env.details import set_detail
from kernel_env.errors import StatusError
from kernel_env.task_choice import Difficulties, join_difficulties
from kernel_env.v1.env_pb2 import (
    SPLIT_UNSPECIFIED,
    Action,
    EpisodeState,
    Observation,
    ResetRequest,
    RolloutRequest,
    Split,
    StepRequest,
)
from kernel_env.wire import MAX_REQUEST_BYTES

RETRY_FOR_S = 300.0
# An address that has never answered is more likely wrong than restarting.
FIRST_CONTACT_S = 5.0
_LONGEST_PAUSE_S = 2.0
_ENVELOPE_BYTES = 64

# "train", "eval", a `Split`, or None for the call's default.
type SplitName = str | Split.ValueType | None


def new_episode_id() -> str:
    """Unguessable, and in order of time, which keeps the store's writes close together."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def split_named(split: SplitName) -> Split.ValueType:
    """The `Split` that a caller means."""
    if not isinstance(split, str):
        return split or SPLIT_UNSPECIFIED
    if split.lower() not in ("train", "eval"):
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"unknown split {split!r}: use train or eval")
    return Split.Value(f"SPLIT_{split.upper()}")


class Player[Answer](ABC):
    """Resets and steps. A subclass gives the observation itself, a future of it, or a coroutine."""

    def reset(
        self,
        task_id: str | None = None,
        *,
        seed: int | None = None,
        task_source: str | None = None,
        environment: str = "",
        split: SplitName = None,
        difficulty: Difficulties = "",
        max_turns: int | None = None,
        episode_id: str | None = None,
        only_if_drawable: bool = False,
    ) -> Answer:
        """Starts an episode on the named task, on the one that the seed picks, or on a random one.

        `task_source` is a kernel task of the caller's own, as Python in KernelBench's format.
        """
        if task_id is not None and seed is not None:
            raise StatusError(StatusCode.INVALID_ARGUMENT, "give a task id or a seed, not both")
        if task_source is not None and (task_id, seed) != (None, None):
            raise StatusError(StatusCode.INVALID_ARGUMENT, "a task source takes no task id and no seed")
        request = ResetRequest(
            environment=environment,
            split=split_named(split),
            difficulty=join_difficulties(difficulty),
            max_turns=max_turns or 0,
            episode_id=episode_id or new_episode_id(),
            only_if_drawable=only_if_drawable,
        )
        if task_id is not None:
            request.task_id = task_id
        elif seed is not None:
            request.seed = seed
        elif task_source is not None:
            request.task_source = task_source
        return self._play(RolloutRequest(reset=request))

    def step(
        self, last: Observation | EpisodeState, action: str | Message, *, truncated: bool = False
    ) -> Answer:
        """Plays the turn after `last`.

        `action` is the model's raw reply, with `truncated` if the token limit cut it off, or a typed action.
        """
        call = RolloutRequest(step=StepRequest(episode_id=last.episode_id, turn=last.turn + 1))
        if isinstance(action, str):
            # Protobuf refuses lone surrogates, which a JSON reply can hold.
            call.step.action.reply.text = action.encode(errors="replace").decode()
        elif isinstance(action, Action):
            call.step.action.CopyFrom(action)
        else:
            set_detail(call.step.action, action)
        if truncated:
            if not call.step.action.HasField("reply"):
                raise StatusError(
                    StatusCode.INVALID_ARGUMENT, "only a reply can be truncated, not a typed action"
                )
            call.step.action.reply.truncated = True
        return self._play(call)

    @abstractmethod
    def _play(self, call: RolloutRequest) -> Answer: ...


def checked_size(call: RolloutRequest) -> int:
    """The call's size. One over the limit is refused here, since at the service it would end the stream."""
    size = call.ByteSize() + _ENVELOPE_BYTES
    if size > MAX_REQUEST_BYTES:
        raise StatusError(
            StatusCode.INVALID_ARGUMENT,
            f"the request is {size:,} bytes, and the limit is {MAX_REQUEST_BYTES:,}",
        )
    return size


class RetryPolicy:
    """How long one client keeps trying."""

    def __init__(self, retry_for_s: float | None) -> None:
        self._retry_for_s = retry_for_s
        self.has_had_answer = False

    def patience_s(self, error: StatusError) -> float:
        """For how long a call that fails with this error is tried again."""
        # A service that stops cancels the calls that outlast its drain.
        if not (error.retryable or error.code is StatusCode.CANCELLED):
            return 0.0
        if self._retry_for_s is not None:
            return self._retry_for_s
        never_reached = not self.has_had_answer and error.message.startswith("can't reach")
        return FIRST_CONTACT_S if never_reached else RETRY_FOR_S


class Backoff:
    """The pauses between the tries of one call."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._first_fault: float | None = None
        self._pause_s = 0.025

    def pause_after(self, error: StatusError) -> float:
        """Seconds until the next try. Raises the error if there is to be none."""
        now = time.monotonic()
        if self._first_fault is None:
            self._first_fault = now
        left_s = self._first_fault + self._policy.patience_s(error) - now
        if left_s <= 0:
            raise error from None
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return min(random.uniform(self._pause_s / 2, self._pause_s), left_s)
