"""The fork server itself: warms up once, then only forks and reaps."""

import contextlib
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import NoReturn

from evaluator_service.sandbox import linux, scratch
from evaluator_service.sandbox.channel import Channel
from evaluator_service.sandbox.confinement import Confiner
from evaluator_service.sandbox.control import FORK_REQUEST, MAX_SETTINGS_BYTES, REPORT, Event, Settings
from evaluator_service.sandbox.processes import kill_group

_ORPHAN_CHECK_MS = 1000


class _WarmProcess:
    def __init__(self, control: socket.socket, settings: Settings) -> None:
        self._control = control
        self._settings = settings
        self._pid = os.getpid()
        self._numbers: dict[int, int] = {}
        module = importlib.import_module(settings.module)
        module.warm_up()
        self._serve: Callable[[Channel], None] = module.serve
        self._confiner = settings.confinement and Confiner(
            settings.confinement, settings.scratch_root, home=settings.home, python_path=settings.python_path
        )
        self._signals, self._signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._signal_writer, warn_on_full_buffer=False)
        sys.dont_write_bytecode = True
        gc.freeze()
        linux.use_huge_pages()

    def serve_until_service_ends(self) -> None:
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._signals, select.POLLIN)
        self._report(Event.WARM, 0, 0)
        # A copy of the service made by `fork` would keep the socket open, hence the look at the parent.
        while os.getppid() == self._settings.service_pid:
            for fd, _ in poller.poll(_ORPHAN_CHECK_MS):
                if fd == self._signals:
                    os.read(self._signals, 4096)
                    self._reap()
                    continue
                request, fds, _, _ = socket.recv_fds(self._control, FORK_REQUEST.size, 2)
                if not request:
                    return
                self._fork(*FORK_REQUEST.unpack(request), *fds)

    def kill_children(self) -> None:
        for pid in self._numbers:
            kill_group(pid)
        for pid in self._numbers:
            os.waitpid(pid, 0)

    def _report(self, event: Event, number: int, value: int) -> None:
        self._control.send(REPORT.pack(event, number, value))

    def _fork(self, number: int, channel_fd: int, output_fd: int) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._report(Event.FORK_FAILED, number, error.errno or 0)
        else:
            if pid == 0:
                self._be_child(number, channel_fd, output_fd)
            self._numbers[pid] = number
            self._report(Event.FORKED, number, pid)
        os.close(channel_fd)
        os.close(output_fd)

    def _reap(self) -> None:
        while self._numbers and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            pid = ended.si_pid
            kill_group(pid)  # Before reaping, while the id can be no one else's.
            _, status = os.waitpid(pid, 0)
            if pid in self._numbers:
                self._report(Event.ENDED, self._numbers.pop(pid), os.waitstatus_to_exitcode(status))

    def _be_child(self, number: int, channel_fd: int, output_fd: int) -> NoReturn:
        status = 1
        try:
            self._detach(output_fd)
            self._enter_sandbox(number)
            os.set_inheritable(channel_fd, False)
            channel = Channel(channel_fd)
            channel.send(b"")  # From here on, what goes wrong is the child's doing.
            self._serve(channel)
            status = 0
        except SystemExit as request:
            status = request.code & 0xFF if isinstance(request.code, int) else int(request.code is not None)
        except BaseException:  # noqa: BLE001 - nothing may unwind into the server's loop.
            traceback.print_exc()
        finally:
            os._exit(status)

    def _detach(self, output_fd: int) -> None:
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        os.setpgid(0, 0)
        linux.die_with_parent()
        if os.getppid() != self._pid:
            raise SystemExit(1)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for fd in (output_fd, self._signals, self._signal_writer, self._control.detach()):
            os.close(fd)

    def _enter_sandbox(self, number: int) -> None:
        folder = self._settings.scratch_root / str(number)
        folder.mkdir()
        os.chdir(folder)
        os.environ.update(scratch.variables_for(folder))
        tempfile.tempdir = str(folder)
        if self._confiner:
            self._confiner.confine(folder)


def main() -> NoReturn:
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    settings: Settings = pickle.loads(control.recv(MAX_SETTINGS_BYTES))
    server = _WarmProcess(control, settings)
    try:
        with contextlib.suppress(ConnectionError):
            server.serve_until_service_ends()
    finally:
        server.kill_children()
        scratch.remove(settings.scratch_root)
    os._exit(0)  # Unloading torch in order would take a second.


if __name__ == "__main__":
    main()
