import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from evaluator_service.sandbox import confinement, scratch
from evaluator_service.sandbox.confinement import Confinement, SandboxUnavailable, layers_in_force
from evaluator_service.sandbox.fork_server import ChildEnded, Ending, ForkServer, SandboxFault
from evaluator_service.sandbox.processes import activity_of

MODULE = "tests.sandbox.obedient"
CONFINED = Confinement(memory_bytes=2**28)
SPIN = "while True: pass"
SLEEP = "import signal; signal.pause()"


@pytest.fixture(scope="module")
def wait():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module")
def server(wait):
    started = wait(ForkServer(MODULE, CONFINED, env={"GIVEN": "yes"}, spares=2).__aenter__())
    yield started
    wait(started.__aexit__())


async def run(server, code, cpu_s=30, wall_s=60):
    return await server.run(code.encode(), cpu_s=cpu_s, wall_s=wall_s, max_reply_bytes=2**24)


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := condition()):
            await asyncio.sleep(0.01)
    return found


async def start(server, code, **limits):
    """Starts a run, and gives its task and its child's process id once the code is running."""
    root = Path(os.readlink(f"/proc/{server.pid}/cwd")).parent  # noqa: PTH115
    mark = os.urandom(8).hex()
    task = asyncio.create_task(run(server, f"open(f'{{os.getpid()}}.{mark}', 'w')\n{code}", **limits))
    (file,) = await until(lambda: [n for _, _, names in os.walk(root) for n in names if n.endswith(mark)])
    return task, int(file.partition(".")[0])


def test_large_frames_travel_both_ways(wait, server):
    text = os.urandom(2**21).hex()
    assert wait(run(server, f"reply = '{text}'")).reply == text.encode()


def test_many_runs_at_once_each_get_their_own_reply(wait, server):
    async def all_at_once():
        return await asyncio.gather(*(run(server, f"reply = {n}") for n in range(100)))

    assert [int(outcome.reply) for outcome in wait(all_at_once())] == list(range(100))


def test_a_child_inherits_the_given_environment_and_nothing_of_other_children(wait, server):
    other = wait(server.spawn())
    wait(run(server, "os.left_behind = 1"))
    code = """
def is_open(fd):
    try: return bool(os.fstat(fd))
    except OSError: return False
reply = os.environ['GIVEN'], hasattr(os, 'left_behind'), sum(map(is_open, range(3, 1024)))"""
    assert wait(run(server, code)).reply == b"('yes', False, 1)"
    wait(other.kill())


@pytest.mark.parametrize(
    ("code", "ending", "detail"),
    [
        ("os._exit(0)", Ending.DIED, "exited with status 0 without a result"),
        ("raise SystemExit(137)", Ending.DIED, "exited with status 137 without a result"),
        ("import ctypes; ctypes.string_at(0)", Ending.DIED, "killed by SIGSEGV"),
        ("os.abort()", Ending.DIED, "killed by SIGABRT"),
        ("os.write(channel._fd, b'abc'); os._exit(0)", Ending.DIED, "exited with status 0 without a result"),
        ("reply = bytes(2**24 + 1)", Ending.OVERSIZED, "sent 16,777,217 bytes, over the limit of 16,777,216"),
        ("while True: print('x' * 9999)", Ending.OVERSIZED, "printed more than 16 MiB"),
    ],
)
def test_what_a_child_brings_on_itself_is_an_outcome(wait, server, code, ending, detail):
    outcome = wait(run(server, code))
    assert (outcome.ending, outcome.detail, outcome.reply) == (ending, detail, b"")
    assert len(outcome.output) <= 8192


def test_the_output_is_the_end_of_both_streams(wait, server):
    outcome = wait(run(server, "print('x' * 99999); os.write(2, b'last \\xff')"))
    assert outcome.output.endswith("x\nlast \ufffd")


@pytest.mark.parametrize(
    ("code", "limit", "detail"),
    [
        (SPIN, "cpu_s", "used more than 0.2 s of CPU time"),
        (SLEEP, "wall_s", "did not finish within 0.2 s"),
        (f"os.closerange(0, 1024); {SLEEP}", "wall_s", "did not finish within 0.2 s"),
    ],
)
def test_a_child_that_never_answers_times_out(wait, server, code, limit, detail):
    outcome = wait(run(server, code, **{limit: 0.2}))
    assert (outcome.ending, outcome.detail) == (Ending.TIMED_OUT, detail)


def test_waiting_for_a_core_costs_a_child_nothing(wait, server):
    async def crowd_one_core():
        everywhere = os.sched_getaffinity(server.pid)
        os.sched_setaffinity(server.pid, {min(everywhere)})
        work = "import time\nwhile time.process_time() < 0.1: pass"
        outcomes = await asyncio.gather(*(run(server, work, cpu_s=0.5, wall_s=0.5) for _ in range(12)))
        os.sched_setaffinity(server.pid, everywhere)
        return outcomes

    assert {outcome.ending for outcome in wait(crowd_one_core())} == {Ending.REPLIED}


def test_a_running_programs_cpu_time_counts_and_it_ends_with_the_child(wait):
    async def scenario():
        async with ForkServer(MODULE, Confinement(2**28, may_execute=True)) as compiler:
            return await run(compiler, f"if os.fork(): os.wait()\nprint(os.getpid())\n{SPIN}", cpu_s=0.3)

    outcome = wait(scenario())
    assert outcome.detail == "used more than 0.3 s of CPU time"
    wait(until(lambda: not activity_of(int(outcome.output)).alive))


def test_cancelling_a_run_kills_its_child(wait, server):
    task, pid = wait(start(server, SLEEP))
    task.cancel()
    wait(until(lambda: not Path(f"/proc/{pid}").exists()))


@pytest.mark.parametrize("victim", ["child", "fork server"])
def test_a_kill_from_outside_is_a_fault_and_the_next_run_works(wait, server, victim):
    async def scenario():
        task, pid = await start(server, SLEEP)
        os.kill(pid if victim == "child" else server.pid, signal.SIGKILL)
        with pytest.raises(SandboxFault, match="SIGKILL"):
            await task
        assert not activity_of(pid).alive
        assert (await run(server, "reply = 1")).reply == b"1"

    wait(scenario())


def test_a_full_disk_is_a_fault(wait, server, monkeypatch):
    monkeypatch.setattr(scratch, "_MIN_FREE_BYTES", 2**62)
    with pytest.raises(SandboxFault, match="is full"):
        wait(run(server, "pass"))


def test_a_failed_set_up_of_a_child_is_a_fault(wait):
    async def scenario():
        async with ForkServer(MODULE, CONFINED) as broken:
            scratch.remove(Path(f"/proc/{broken.pid}/cwd").resolve().parent)
            with pytest.raises(SandboxFault, match="could not be set up"):
                await run(broken, "pass")

    wait(scenario())


def test_a_failed_fork_is_a_fault(wait):
    async def scenario():
        env = {"WARM_UP": "def refuse(): raise OSError(11, '')\nos.fork = refuse"}
        async with ForkServer(MODULE, CONFINED, env=env, spares=1) as broken:
            with pytest.raises(SandboxFault, match="fork failed: Resource temporarily unavailable"):
                await run(broken, "pass")

    wait(scenario())


def test_a_weak_sandbox_keeps_the_layers_that_it_has(wait):
    async def scenario():
        env = {"WARM_UP": f"import {confinement.__name__} as c; c.has_landlock = lambda: False"}
        async with ForkServer(MODULE, Confinement(2**28, allow_weak=True), env=env) as weak:
            return await run(weak, "print(len(os.listdir('../server'))); os.fork()")

    output = wait(scenario()).output
    assert output.startswith("0\n")
    assert "PermissionError" in output


def test_a_failed_warm_up_is_a_fault_that_names_the_cause(wait):
    with pytest.raises(SandboxFault, match="RuntimeError: no torch"):
        wait(ForkServer(MODULE, CONFINED, env={"WARM_UP": "raise RuntimeError('no torch')"}).__aenter__())


def test_a_trusted_child_keeps_the_environment_and_answers_many_times(wait, monkeypatch):
    monkeypatch.setenv("FROM_THE_SERVICE", "kept")

    async def scenario():
        async with ForkServer(MODULE, None) as runners:
            child = await runners.spawn()
            with pytest.raises(TimeoutError):
                await child.receive(0.01, 99)
            for _ in range(3):
                await child.send(b"print('said'); reply = os.environ['FROM_THE_SERVICE']")
                assert await child.receive(None, 99) == b"kept"
            await asyncio.gather(child.kill(), child.kill())
            assert not Path(f"/proc/{child.pid}").exists()
            await child.send(b"pass")
            with pytest.raises(ChildEnded, match="killed by SIGKILL\nsaid"):
                await child.receive(None, 99)

    wait(scenario())


def test_closing_leaves_no_process_and_no_descriptor(wait):
    async def scenario():
        before = set(Path("/proc/self/fd").iterdir())
        async with ForkServer(MODULE, CONFINED, spares=3) as brief:
            pids = [brief.pid, (await brief.spawn()).pid]
        assert not any(activity_of(pid).alive for pid in pids)
        assert len(set(Path("/proc/self/fd").iterdir())) <= len(before)

    wait(scenario())


def test_a_missing_layer_is_refused_unless_the_risk_is_accepted(monkeypatch):
    assert layers_in_force(allow_weak=False)[:2] == ["landlock", "seccomp"]
    monkeypatch.setattr(confinement, "has_landlock", lambda: False)
    with pytest.raises(SandboxUnavailable, match=r"landlock.*--allow-weak-sandbox"):
        layers_in_force(allow_weak=False)
    assert "landlock" not in layers_in_force(allow_weak=True)


def test_the_services_side_imports_no_torch():
    check = "import sys, evaluator_service.sandbox.fork_server; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
