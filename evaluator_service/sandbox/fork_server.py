"""Forks confined children from a warm process, and keeps that process alive. Imports no torch."""

import asyncio
import collections
import contextlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Self

from evaluator_service.sandbox import scratch
from evaluator_service.sandbox.child import Child
from evaluator_service.sandbox.confinement import Confinement, layers_in_force
from evaluator_service.sandbox.errors import ChildEnded, SandboxFault
from evaluator_service.sandbox.one_use import Ending, Limits, Outcome, use_once
from evaluator_service.sandbox.server_handle import ServerHandle

__all__ = ["Child", "ChildEnded", "Ending", "ForkServer", "Outcome", "SandboxFault"]

# Lets the spare that was just taken get a core before the fork that replaces it does.
_REFILL_DELAY_S = 0.003


class ForkServer:
    """`module` has `warm_up()`, which runs once, and `serve(channel)`, which runs in each child.

    Without a confinement, the children are trusted and inherit the service's environment.
    `spares` children are forked and confined ahead of need.
    """

    def __init__(
        self,
        module: str,
        confinement: Confinement | None,
        *,
        env: Mapping[str, str] = MappingProxyType({}),
        spares: int = 0,
    ) -> None:
        self._module = module
        self._confinement = confinement
        self._env = env
        self._spare_count = spares
        self._spares: collections.deque[Child] = collections.deque()
        self._refill: asyncio.Task[None] | None = None
        self._server: ServerHandle | None = None
        self._unfinished: set[asyncio.Task[str]] = set()
        self._open = False

    async def __aenter__(self) -> Self:
        if self._confinement:
            layers_in_force(self._confinement.allow_weak)
        await asyncio.to_thread(scratch.remove_stale_roots)
        self._open = True
        try:
            await self._live_server().until_warm()
        except BaseException:
            await self.__aexit__()
            raise
        self._start_refill()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        if self._refill:
            self._refill.cancel()
        if self._server:
            self._server.kill()
        await asyncio.shield(asyncio.gather(*self._unfinished))

    @property
    def pid(self) -> int:
        return self._live_server().pid

    async def spawn(self) -> Child:
        server = self._live_server()
        try:
            while self._spares:
                if not (spare := self._spares.popleft()).ended:
                    return spare
            return await server.fork()
        finally:
            self._start_refill()

    async def run(self, request: bytes, *, cpu_s: float, wall_s: float, max_reply_bytes: int) -> Outcome:
        """One frame in and one frame out, with a child that is never used again."""
        starts_programs = not self._confinement or self._confinement.may_execute or self._confinement.gpu
        limits = Limits(cpu_s, wall_s, max_reply_bytes)
        child = await self.spawn()
        disk = child.folder.parents[1]
        try:
            outcome = await use_once(child, request, limits, starts_programs=starts_programs)
            if scratch.disk_is_full(disk):
                await child.kill()  # If that frees the disk, the child filled it itself.
                if scratch.disk_is_full(disk):
                    raise SandboxFault(f"the disk that holds {disk} is full")
        except OSError as error:
            raise SandboxFault(f"a worker process could not be watched: {error}") from None
        return outcome

    def _live_server(self) -> ServerHandle:
        if not self._open:
            raise SandboxFault(f"the fork server of {self._module} is closed")
        if not (self._server and self._server.alive):
            self._spares.clear()
            try:
                self._server = ServerHandle(self._module, self._confinement, self._env)
            except OSError as error:
                raise SandboxFault(f"the fork server of {self._module} could not start: {error}") from None
            self._unfinished.add(self._server.finished)
            self._server.finished.add_done_callback(self._on_server_finished)
        return self._server

    def _on_server_finished(self, finished: asyncio.Task[str]) -> None:
        self._unfinished.remove(finished)
        # One that died in its warm-up is tried again by the next caller, not in a loop.
        if self._server and self._server.warm and not finished.cancelled():
            with contextlib.suppress(SandboxFault):
                self._live_server()
                self._start_refill()

    def _start_refill(self) -> None:
        if self._open and self._spare_count and (self._refill is None or self._refill.done()):
            self._refill = asyncio.create_task(self._fork_spares())

    async def _fork_spares(self) -> None:
        await asyncio.sleep(_REFILL_DELAY_S)
        with contextlib.suppress(SandboxFault):  # A caller who finds no spare meets the fault itself.
            while len(self._spares) < self._spare_count:
                self._spares.append(await self._live_server().fork())
