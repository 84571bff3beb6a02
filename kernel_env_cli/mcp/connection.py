"""The evaluator behind the tools, which starts when a tool first needs it."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.local import evaluator_address
from kernel_env.service_options import ServiceOptions
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests


@dataclass(frozen=True)
class Connection:
    """A running evaluator."""

    evaluator: AsyncEvaluatorClient
    verdicts: VerdictRequests


class LazyConnection:
    """An agent starts its servers with every session, and one that judges no kernel should hold no GPU."""

    def __init__(self, services: ServiceOptions) -> None:
        self._services = services
        self._stack = AsyncExitStack()
        self._opening: asyncio.Task[Connection] | None = None

    async def get(self) -> Connection:
        """Starts the evaluator if need be. After a start that failed, the next call tries again."""
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = asyncio.create_task(self._open())
        # Other calls may be waiting for the same start, so a cancelled call must not end it.
        return await asyncio.shield(self._opening)

    async def close(self) -> None:
        """Stops the evaluator, if it was started here."""
        if self._opening:
            await asyncio.gather(self._opening, return_exceptions=True)
        await self._stack.aclose()

    async def _open(self) -> Connection:
        address = await asyncio.to_thread(self._stack.enter_context, evaluator_address(self._services))
        evaluator = await self._stack.enter_async_context(AsyncEvaluatorClient(address))
        return Connection(evaluator, VerdictRequests(evaluator, audit=True))
