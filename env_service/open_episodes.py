"""The episodes in memory, and a lock on each."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from grpc import StatusCode

from env_service import metrics
from env_service.options import EnvOptions
from env_service.store import Episode, Store
from kernel_env.errors import StatusError

# A state can hold a client's own task, so the number of episodes alone does not bound their memory.
MAX_STATE_BYTES = 256 * 1024**2


class OpenEpisodes:
    """A bounded cache of the store's unfinished episodes, so one may leave it at any time."""

    def __init__(self, store: Store, options: EnvOptions) -> None:
        self._store = store
        self._options = options
        # With the time of its last use, the oldest first.
        self._episodes: OrderedDict[str, tuple[Episode, float]] = OrderedDict()
        # The episodes that a call is working on, each with an event once another call waits.
        self._held: dict[str, asyncio.Event | None] = {}
        self._starting = 0
        self._state_bytes = 0

    @asynccontextmanager
    async def hold(self, episode_id: str) -> AsyncIterator[None]:
        """One call at a time works on an episode, so a repeat waits for the first and finds its answer."""
        while episode_id in self._held:
            released = self._held[episode_id] = self._held[episode_id] or asyncio.Event()
            await released.wait()
        self._held[episode_id] = None
        try:
            yield
        finally:
            if awaited := self._held.pop(episode_id):
                awaited.set()

    @asynccontextmanager
    async def room_for_another(self) -> AsyncIterator[None]:
        """Keeps a place for an episode while it starts."""
        self.drop_idle()
        if len(self._episodes) + self._starting >= self._options.max_open_episodes:
            raise StatusError(
                StatusCode.RESOURCE_EXHAUSTED,
                f"the limit of {self._options.max_open_episodes:,} open episodes is reached; "
                f"an episode stops counting when it ends, or after {self._options.idle_s:g} s unused",
            )
        self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1

    async def get(self, episode_id: str) -> Episode:
        """The episode, from memory or else from the store. NOT_FOUND if neither has it."""
        if episode_id in self._episodes:
            return self._episodes[episode_id][0]
        episode = await self._store.episode(episode_id)
        if episode is None:
            raise StatusError(StatusCode.NOT_FOUND, f"no episode {episode_id[:200]!r}")
        metrics.RELOADS.inc()
        return episode

    def put(self, episode: Episode) -> None:
        """Notes an episode's latest turn, once that is stored. A finished episode leaves memory."""
        self._forget(episode.id)
        if not episode.done:
            self._episodes[episode.id] = episode, time.monotonic()
            self._state_bytes += len(episode.state)
        # A step on an episode from the store is never refused, so at the limit the oldest leaves memory.
        while len(self._episodes) > self._options.max_open_episodes or self._state_bytes > MAX_STATE_BYTES:
            self._forget(next(iter(self._episodes)))
        metrics.OPEN_EPISODES.set(len(self._episodes))

    def drop_idle(self) -> None:
        """Frees the memory of episodes unused for `idle_s`. They stay in the store."""
        oldest_kept = time.monotonic() - self._options.idle_s
        while self._episodes and next(iter(self._episodes.values()))[1] < oldest_kept:
            self._forget(next(iter(self._episodes)))
        metrics.OPEN_EPISODES.set(len(self._episodes))

    async def delete_unused(self, since: float) -> None:
        """Deletes from the store the episodes last played before then, but none that a call holds."""
        while unused := [each for each in await self._store.unused_since(since) if each not in self._held]:
            released = asyncio.Event()
            for episode_id in unused:
                self._held[episode_id] = released
                self._forget(episode_id)
            try:
                await self._store.delete(unused)
            finally:
                for episode_id in unused:
                    del self._held[episode_id]
                released.set()

    def _forget(self, episode_id: str) -> None:
        if kept := self._episodes.pop(episode_id, None):
            self._state_bytes -= len(kept[0].state)
