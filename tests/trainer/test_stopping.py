"""What is left running when training is stopped."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support import ROOT, eventually

# A Ctrl-C that arrives just as gRPC waits for a closing channel's calls to end.
CTRL_C_WHILE_CLOSING = """
import gc, signal, sys, threading
from kernel_env.env_client import EnvClient
from trainer.rollouts import BatchPlayer, PlayOptions

def wait(condition, timeout=None, original=threading.Condition.wait):
    if sys._getframe(1).f_code.co_name == "_close":
        threading.Condition.wait = original
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    return original(condition, timeout)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Condition.wait = wait
try:
    while True:
        BatchPlayer(EnvClient(sys.argv[1]), PlayOptions()).play(["no such task"], None, None, 1)
except KeyboardInterrupt:
    # The traceback keeps the channel until its reader has ended, as in a command that is shutting down.
    for thread in threading.enumerate():
        if thread.name == "env-session":
            thread.join()
gc.collect()
"""


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_ctrl_c_at_the_end_of_a_batch_does_not_hang_the_process(address):
    command = [sys.executable, "-c", CTRL_C_WHILE_CLOSING, address]
    assert subprocess.run(command, cwd=ROOT, timeout=120).returncode == 0


@pytest.mark.parametrize(
    ("stop", "status", "launched_by"),
    [
        (signal.SIGINT, 130, "--processes=2"),
        (signal.SIGKILL, -signal.SIGKILL, "--set=accelerate.debug=false"),
    ],
)
def test_the_training_processes_end_with_the_command(tiny, address, tmp_path, stop, status, launched_by):
    out, log = tmp_path / "run", tmp_path / "log"
    command = [sys.executable, "-m", "kernel_env_cli", "train", f"--model={tiny.name}", f"--out={out}"]
    command += [f"--env={address}", "--environment=countdown", launched_by, "--steps=100000"]
    command += ["--set=max_reply_tokens=2", "--set=tasks_per_step=1", "--set=trl.use_cpu=true"]
    with log.open("w") as errors, psutil.Popen(command, cwd=ROOT, stderr=errors) as run:
        started = [run]
        try:
            eventually((out / "rollouts-rank0.jsonl").exists)
            started += run.children(recursive=True)
            run.send_signal(stop)
            assert run.wait(120) == status
            eventually(lambda: not any(map(is_running, started)))
        finally:
            for process in filter(is_running, started):
                process.kill()
    assert "Traceback" not in log.read_text()
    assert ("--resume" in log.read_text()) == (stop == signal.SIGINT)
