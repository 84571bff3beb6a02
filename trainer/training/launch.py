"""Runs a phase of training in processes that `accelerate launch` starts."""

import fcntl
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import BinaryIO

import torch.distributed as distributed
import yaml

from kernel_env.logs import configure_logging
from kernel_env.wire import LOOPBACK
from trainer.config import TrainConfig
from trainer.rl.guards import TrainingStopped
from trainer.training.phases import Phase

_JOB, _CAUSE, _FINISHED = "job", "cause", "finished"
_STOP_TIMEOUT_S = 30


def launch(phase: Phase, config: TrainConfig, variables: dict[str, str]) -> None:
    """Runs the phase to its end. If a guard stops it in those processes, `TrainingStopped` is raised here."""
    settings = {
        "compute_environment": "LOCAL_MACHINE",
        # MULTI_GPU selects torch's own launcher, which serves the CPU too; MULTI_CPU needs MPI.
        "distributed_type": "MULTI_GPU" if config.processes > 1 else "NO",
        "main_process_port": _free_port(),
        **config.accelerate,
        "num_processes": config.processes,
    }
    # A `trainer.py` in the user's folder must not stand in for this package.
    environment = os.environ | variables | {"PYTHONSAFEPATH": "1"}
    with tempfile.TemporaryDirectory(prefix="kernel-env-train-") as scratch:
        folder = Path(scratch)
        (folder / "accelerate.yaml").write_text(yaml.safe_dump(settings))
        (folder / _JOB).write_bytes(pickle.dumps((phase, config)))
        command = [
            sys.executable,
            "-m",
            "accelerate.commands.launch",
            f"--config_file={folder}/accelerate.yaml",
        ]
        status = _run([*command, "--module", f"{__package__}.worker", scratch], environment, folder / _JOB)
        if (folder / _CAUSE).exists():
            raise TrainingStopped((folder / _CAUSE).read_text())
        if status and not (folder / _FINISHED).exists():
            raise ChildProcessError(f"the training processes ended with status {status}; see their output")


def _run(command: list[str], environment: dict[str, str], job: Path) -> int:
    """The workers go on only while this process holds the job's lock, so they end however it does."""
    with job.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # In a session of its own, or Ctrl-C would draw a traceback from every process.
        launcher = subprocess.Popen(command, env=environment, start_new_session=True)
        try:
            return launcher.wait()
        finally:
            lock.close()
            try:
                launcher.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                launcher.terminate()
                launcher.wait()


def _end_with_parent(job: BinaryIO) -> None:
    fcntl.flock(job, fcntl.LOCK_SH)
    os._exit(0)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def work(folder: Path) -> None:
    """What each of the processes does: runs the phase that `launch` left in `folder`."""
    job = (folder / _JOB).open("rb")
    threading.Thread(target=_end_with_parent, args=[job], daemon=True).start()
    phase, config = pickle.load(job)
    configure_logging()
    try:
        phase(config)
    except TrainingStopped as stop:
        (folder / _CAUSE).write_text(str(stop))
    if distributed.is_initialized():
        # torch's threads can abort a process as it exits, and the launcher then kills the rest.
        # So none exits until all have saved, and what happens after that is no failure.
        distributed.barrier()
        (folder / _FINISHED).touch()
        distributed.destroy_process_group()
