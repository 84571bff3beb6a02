"""The service's handle on one life of a fork server."""

import asyncio
import contextlib
import itertools
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from evaluator_service.sandbox import scratch
from evaluator_service.sandbox.child import Child, describe_exit
from evaluator_service.sandbox.confinement import Confinement
from evaluator_service.sandbox.control import FORK_REQUEST, REPORT, Event, Settings
from evaluator_service.sandbox.environment import server_environment
from evaluator_service.sandbox.errors import ChildEnded, SandboxFault
from evaluator_service.sandbox.output import output_pipe
from evaluator_service.sandbox.processes import activity_of, kill_group

# Well below what fills the control socket.
_FORKS_IN_FLIGHT = 32
_START_TIMEOUT_S = 600.0
_FORK_TIMEOUT_S = 120.0


class ServerHandle:
    def __init__(self, module: str, confinement: Confinement | None, env: Mapping[str, str]) -> None:
        self._module = module
        self._loop = asyncio.get_running_loop()
        self._root = scratch.ScratchRoot()
        try:
            self._launch(confinement, env)
        except OSError:
            self._root.close()
            raise
        self._children: dict[int, Child] = {}
        self._cleanups: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count()
        self._fork_slots = asyncio.Semaphore(_FORKS_IN_FLIGHT)
        self._warm_or_dead = asyncio.Event()
        self.warm = False
        self.alive = True
        # Gives the cause of the end, once every child is gone and every folder removed.
        self.finished = self._loop.create_task(self._supervise())

    @property
    def pid(self) -> int:
        return self._process.pid

    async def until_warm(self) -> None:
        try:
            async with asyncio.timeout(_START_TIMEOUT_S):
                await self._warm_or_dead.wait()
        except TimeoutError:
            self.kill()
            raise SandboxFault(f"the fork server of {self._module} did not finish its warm-up") from None
        if not self.alive:
            raise SandboxFault(await asyncio.shield(self.finished))

    async def fork(self) -> Child:
        """Returns a child that is confined and has run nothing foreign."""
        async with self._fork_slots:
            await self.until_warm()
            try:
                child = self._request_fork()
            except OSError as error:
                raise SandboxFault(f"a worker process could not be started: {error}") from None
            try:
                await child.until_confined(_FORK_TIMEOUT_S)
            except ChildEnded as ended:
                raise SandboxFault(f"a worker process could not be set up: {ended}") from None
            except TimeoutError:
                self.kill()
                raise SandboxFault(f"the fork server of {self._module} stopped answering") from None
            except asyncio.CancelledError:
                child.start_killing()
                raise
        return child

    def kill(self) -> None:
        if self.alive:
            kill_group(self.pid)

    def _launch(self, confinement: Confinement | None, env: Mapping[str, str]) -> None:
        folder = self._root.path / "server"
        folder.mkdir()
        python_path = tuple(
            Path(p).resolve() for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p
        )
        home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 - `Path.home` may raise.
        settings = Settings(self._module, confinement, self._root.path, os.getpid(), home, python_path)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.send(pickle.dumps(settings))
        self._control.setblocking(False)
        with theirs, output_pipe() as (self._output, output_fd):
            self._process = subprocess.Popen(
                # The last argument only tells the processes apart in `ps`.
                [
                    sys.executable,
                    "-uP",
                    "-m",
                    "evaluator_service.sandbox.warm_process",
                    str(theirs.fileno()),
                    self._module,
                ],
                stdin=subprocess.DEVNULL,
                stdout=output_fd,
                stderr=output_fd,
                pass_fds=[theirs.fileno()],
                cwd=folder,
                env=server_environment(confinement, folder, env),
                process_group=0,  # Ctrl-C is for the service, which then ends its workers in order.
            )

    def _request_fork(self) -> Child:
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with theirs, output_pipe() as (output, output_fd):
            socket.send_fds(self._control, [FORK_REQUEST.pack(number)], [theirs.fileno(), output_fd])
        child = self._children[number] = Child(ours, output, self._root.path / str(number))
        self._cleanups.add(child.cleaned_up)
        child.cleaned_up.add_done_callback(self._cleanups.remove)
        return child

    async def _supervise(self) -> str:
        try:
            with contextlib.suppress(ConnectionError):
                while report := await self._loop.sock_recv(self._control, REPORT.size):
                    self._handle(*REPORT.unpack(report))
        finally:
            self.alive = False
            self._warm_or_dead.set()
            self._control.close()
        for child in self._children.values():
            child.start_killing()
        code = await asyncio.to_thread(self._process.wait)
        self._output.close()
        cause = (
            f"the fork server of {self._module} ended: {describe_exit(code)}\n{self._output.text()}".rstrip()
        )
        for child in self._children.values():
            while child.pid and activity_of(child.pid).alive:
                await asyncio.sleep(0.005)
            child.on_ended(cause)
        await asyncio.gather(*self._cleanups)
        await asyncio.to_thread(self._root.close)
        return cause

    def _handle(self, event: int, number: int, value: int) -> None:
        match event:
            case Event.WARM:
                self.warm = True
                self._warm_or_dead.set()
            case Event.FORKED:
                self._children[number].on_forked(value)
            case Event.FORK_FAILED:
                self._children.pop(number).on_ended(f"fork failed: {os.strerror(value)}")
            case Event.ENDED:
                self._children.pop(number).on_ended(value)
