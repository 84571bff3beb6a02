"""Runs the services in a process of their own, for as long as a `with` block or its program lasts."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_env.backends import backend_name, judged_by
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.service_options import ServiceOptions

__all__ = ["LocalServices", "ServiceOptions", "env_address", "evaluator_address", "local_services"]

_STOP_TIMEOUT_S = 60


@dataclass(frozen=True)
class LocalServices:
    """The addresses of running services, and their process. One that is not served has an empty address."""

    env: str
    evaluator: str
    metrics: str
    process: subprocess.Popen[bytes]


@contextmanager
def local_services(options: ServiceOptions | None = None, *flags: str) -> Iterator[LocalServices]:
    """Starts `kernel-env serve` on free loopback ports, and yields once it is ready.

    `flags` are further arguments for it, such as "--no-env". If it can't start, `SetupError` says why.
    """
    process, report_fd = _start([*(options or ServiceOptions()).flags(), *flags])
    try:
        with os.fdopen(report_fd) as pipe:
            line = pipe.readline()
        if not line:
            raise SetupError(f"the services ended with status {process.wait()} before they were ready")
        report = json.loads(line)
        if "error" in report:
            raise SetupError(report["error"])
        yield LocalServices(process=process, **report)
    finally:
        _stop(process)


@contextmanager
def env_address(address: str | None, options: ServiceOptions) -> Iterator[str]:
    """Yields `address`, or else that of an env service that is started with `options`.

    A running service can't take options, so they are refused and not ignored. They may only name the
    environment, and the interpreter or the mock if that is what judges there.
    """
    if address:
        _check_running_service(address, options)
        yield address
    else:
        with local_services(options) as services:
            yield services.env


@contextmanager
def evaluator_address(options: ServiceOptions) -> Iterator[str]:
    """Yields the one address in the options, or else that of an evaluator that is started with them."""
    if len(options.evaluators) == len(options.evaluator_addresses) == 1:
        yield options.evaluator_addresses[0]
    else:
        with local_services(options, "--no-env") as services:
            yield services.evaluator


def _check_running_service(address: str, options: ServiceOptions) -> None:
    naming = {f"--evaluator={options.stand_in}", "--gpus=none"} if options.stand_in else set()
    given = replace(options, environment=(), evaluator=options.evaluators).flags()
    if flags := sorted({flag.partition("=")[0] for flag in given if flag.lower() not in naming}):
        raise SetupError(
            f"{', '.join(flags)} can't change the running service at {address}: give that to kernel-env serve"
        )
    if options.stand_in:
        with EnvClient(address) as client:
            found = client.describe_environment(next(iter(options.environments), ""))
        if found.HasField("evaluator") and backend_name(found.evaluator.backend) != options.stand_in:
            raise SetupError(
                f"--evaluator {options.stand_in} can't change the running service at {address}, "
                f"which judges with {judged_by(found.evaluator)}"
            )


def _start(flags: Sequence[str]) -> tuple[subprocess.Popen[bytes], int]:
    read_fd, write_fd = os.pipe()
    # -P: a `trainer.py` or `random.py` in the user's folder must not stand in for a package.
    command = [sys.executable, "-P", "-m", "kernel_env_cli", "serve", "--port=0", "--evaluator-port=0"]
    command += [
        "--log-level=warning",
        "--drain-s=0",
        f"--parent-pid={os.getpid()}",
        f"--report-fd={write_fd}",
    ]
    try:
        # In a session of its own, so that Ctrl-C reaches the caller, who may still need the services.
        process = subprocess.Popen(
            [*command, *flags],
            env=_child_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[write_fd],
            start_new_session=True,
        )
    finally:
        os.close(write_fd)
    return process, read_fd


def _child_environment() -> dict[str, str]:
    """Lets the child find this very copy of the package, also in a checkout that is not installed."""
    root = Path(__file__).parents[1]
    if not (root / "pyproject.toml").exists():
        return dict(os.environ)
    paths = filter(None, [str(root), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
