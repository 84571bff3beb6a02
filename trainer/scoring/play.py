"""Plays many episodes over one Rollout stream. No episode waits for another."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

from grpc import StatusCode

from kernel_env.env_calls import new_episode_id
from kernel_env.env_client import AsyncSession
from kernel_env.errors import SetupError, StatusError
from kernel_env.replies import strip_thinking
from trainer.run.episodes import Episode, LoggedTurn
from trainer.scoring.model import Messages, Model, ModelDown, ModelError, WindowFull
from trainer.scoring.settings import Settings

# An outage is a failure that is likely to meet the next episode too, after the client has retried it.
MAX_OUTAGES_IN_A_ROW = 5
# Some APIs refuse an empty message.
_NO_ANSWER = "(no answer)"


async def play_episodes(
    session: AsyncSession,
    model: Model,
    settings: Settings,
    planned: Iterable[tuple[int, str]],
    concurrency: int,
    on_episode: Callable[[Episode], None],
    label: Callable[[Episode], Episode],
) -> None:
    """Plays each (index, task id), and calls back as each ends. One that fails gets an `error`.

    `label` adds what the run knows about an episode before it starts, such as its judge.
    If the model or the service stays down, it lets the episodes under way end, and raises `SetupError`.
    """
    waiting = iter(planned)
    outages = 0
    lasting: Exception | None = None

    async def work() -> None:
        nonlocal outages, lasting
        for index, task_id in waiting:
            with model.episode():
                episode, fault = await _play(session, model, settings, label, index, task_id)
            on_episode(episode)
            outages = outages + _is_outage(fault) if fault else 0
            if outages >= MAX_OUTAGES_IN_A_ROW:
                lasting = lasting or fault
            if lasting:
                return

    async with asyncio.TaskGroup() as workers:
        for _ in range(concurrency):
            workers.create_task(work())
    if lasting:
        raise SetupError(
            f"stopped, ready to resume, after {MAX_OUTAGES_IN_A_ROW} episodes in a row failed: {lasting}"
        )


async def _play(
    session: AsyncSession,
    model: Model,
    settings: Settings,
    label: Callable[[Episode], Episode],
    index: int,
    task_id: str,
) -> tuple[Episode, Exception | None]:
    episode = label(Episode(new_episode_id(), settings.environment, task_id, index=index))
    try:
        seen = await session.reset(
            task_id,
            environment=settings.environment,
            max_turns=settings.max_turns,
            episode_id=episode.episode_id,
        )
        episode = label(Episode.from_reset(seen, settings.environment, index=index))
        while not seen.done and episode.error is None:
            reply = await model.complete(_conversation(episode))
            seen = await session.step(seen, reply.text, truncated=reply.truncated)
            turn = LoggedTurn.from_observation(
                seen,
                reply.text,
                truncated=reply.truncated,
                reasoning=reply.reasoning,
                finish_reason=reply.finish_reason,
                tool_calls=reply.tool_calls,
                usage=reply.usage,
            )
            episode = episode.with_turn(turn)
    except WindowFull:
        # Leaving such episodes out would flatter a model that is wordy, or has a small window.
        return replace(episode, out_of_context=True), None
    except (ModelError, StatusError) as fault:
        return episode.with_error(str(fault)), fault
    return episode, None


def _conversation(episode: Episode) -> Messages:
    """Without earlier thinking, as reasoning models expect."""
    return [
        message | {"content": strip_thinking(message["content"]).strip() or _NO_ANSWER}
        if message["role"] == "assistant"
        else message
        for message in episode.messages()
    ]


def _is_outage(fault: Exception) -> bool:
    if isinstance(fault, StatusError):
        return fault.retryable or fault.code is StatusCode.CANCELLED
    return isinstance(fault, ModelDown)
