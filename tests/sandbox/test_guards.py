"""Each guard, tried only on files, processes and loopback listeners that the test made."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from evaluator_service.sandbox.processes import activity_of
from tests.support import eventually

every_role = pytest.mark.parametrize("role", ["recorder", "compiler", "gpu"])
LIBC = "import ctypes; libc = ctypes.CDLL(None, use_errno=True)\n"


def assert_refused(result):
    assert result.ending == "DIED", result
    assert "PermissionError" in result.output, result


@every_role
def test_a_child_works_in_its_scratch_folder_which_is_then_removed(installation, role):
    result = installation.run(
        "import tempfile\n"
        "os.mkdir('a'); open('a/x', 'w').write('kept'); os.replace('a/x', 'y')\n"
        "assert open('y').read() == 'kept'\n"
        "places = [os.environ[name] for name in ('HOME', 'TMPDIR', 'TRITON_CACHE_DIR')]\n"
        "(reply,) = {os.getcwd(), tempfile.gettempdir(), *places}",
        role,
    )
    assert Path(result.reply).is_relative_to(installation.tmp), result
    eventually(lambda: not Path(result.reply).exists())


@every_role
def test_packages_in_the_users_home_and_the_standard_library_import_lazily(installation, role):
    code = "import decimal, sqlite3, kernel_env, lazy_package, loose_package; reply = lazy_package.TEXT"
    assert installation.run(code, role) == ("REPLIED", "text", "", "")


@every_role
@pytest.mark.parametrize(
    "file",
    [
        "notes.txt",
        "loose/notes.txt",
        "site-packages/env_service/solution.py",
        "checkout/env_service/solution.py",
        "checkout/tests/__init__.py",
    ],
)
def test_the_users_files_and_the_solutions_are_unreadable(installation, role, file):
    assert_refused(installation.run(f"open('{installation.home / file}').read()", role))


@every_role
def test_the_home_the_working_folder_and_other_scratch_folders_cannot_be_listed(installation, role):
    for folder in (installation.home, installation.checkout, installation.home / "loose", "..", "../server"):
        assert_refused(installation.run(f"os.listdir('{folder}')", role))


@every_role
@pytest.mark.parametrize(
    "attempt",
    [
        "open(file, 'a').write('more')",
        "open(file + '.new', 'w')",
        "os.truncate(file, 0)",
        "os.open(file, os.O_RDONLY | os.O_TRUNC)",
        "os.remove(file)",
        "os.rename(file, 'mine')",
        "os.link(file, 'mine'); open('mine', 'w')",
        "os.symlink(file, 'mine'); open('mine', 'w')",
        "os.chmod(file, 0)",
        "os.fchmod(os.open(file, os.O_RDONLY), 0)",
        "os.chown(file, -1, os.getgid())",
        "os.utime(file, (0, 0))",
        "os.setxattr(file, 'user.mark', b'1')",
    ],
)
def test_a_readable_file_outside_the_scratch_folder_cannot_be_changed(installation, role, attempt):
    file = installation.site / "lazy_package" / "__init__.py"
    before = file.stat().st_ctime_ns, sorted(file.parent.iterdir())
    result = installation.run(f"file = '{file}'; open(file).read(); print('tried'); {attempt}", role)
    assert result.output.startswith("tried")
    assert (file.stat().st_ctime_ns, sorted(file.parent.iterdir())) == before


@every_role
def test_the_services_environment_and_memory_are_out_of_reach(installation, role):
    assert installation.run("reply = 'SERVICE_TOKEN' in os.environ", role).reply == "False"
    for name in ("environ", "mem"):
        assert_refused(installation.run(f"open('/proc/{installation.service.pid}/{name}').read(1)", role))


@every_role
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["loopback", "unix"])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
def test_no_listener_can_be_reached(installation, role, family, kind):
    path = installation.home / "listener"
    path.unlink(missing_ok=True)
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(path))
        if family == socket.AF_UNIX:
            path.chmod(0o777)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        code = f"import socket; s = socket.socket({family:d}, {kind:d})\n"
        result = installation.run(code + f"s.connect({listener.getsockname()!r}); s.send(b'x')", role)
        assert result.ending == "DIED"
        assert select.select([listener], [], [], 0)[0] == []


@every_role
@pytest.mark.parametrize(
    "attempt",
    [
        "os.kill(pid, 15)",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "import resource; resource.prlimit(pid, resource.RLIMIT_NOFILE, (1, 1))",
        LIBC + "if libc.ptrace(0x4206, pid, 0, 0): raise OSError(ctypes.get_errno(), 'PTRACE_SEIZE')",
    ],
    ids=["signal", "priority", "limit", "trace"],
)
def test_another_process_of_the_same_user_is_out_of_reach(installation, role, attempt):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd="/", **installation.as_user) as bystander:
        assert_refused(installation.run(f"pid = {bystander.pid}\n{attempt}", role))
        assert bystander.poll() is None


@pytest.mark.parametrize(
    "attempt",
    [
        "os.kill(os.getpid(), 9)",
        "os.killpg(0, 9)",
        "import signal, threading; signal.pthread_kill(threading.get_ident(), 9)",
        "import signal; signal.raise_signal(15)",
        "import fcntl; fcntl.fcntl(1, fcntl.F_SETSIG, 9)",
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (0, 0))",
        LIBC + "assert libc.timer_create(1, None, ctypes.byref(ctypes.c_void_p())) == 0",
        LIBC + "assert libc.sigqueue(os.getpid(), 9, 0) == 0",
        LIBC + "assert libc.prctl(1, 0, 0, 0, 0) == 0",
        "os.setsid()",
        "os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))",
        "os.fork()",
        "import threading; threading.Thread(target=print).start()",
        "os.memfd_create('uncounted')",
        "open('big', 'wb').truncate(2**30)",
        "files = [open(os.devnull) for _ in range(100)]",
        "bytearray(2**30)",
    ],
)
def test_a_recorder_cannot_kill_itself_multiply_or_pass_its_limits(installation, attempt):
    result = installation.run(attempt)
    assert (result.ending, result.detail) == ("DIED", "exited with status 1 without a result")


@every_role
def test_a_child_may_lower_its_own_priority(installation, role):
    assert installation.run("reply = os.nice(40)", role).reply == "19"


def test_only_a_compiler_may_run_a_packages_program(installation):
    code = f"import subprocess; reply = subprocess.call('{installation.site}/lazy_package/tool')"
    assert installation.run(code, "compiler").reply == "0"
    assert_refused(installation.run(code))
    assert_refused(
        installation.run(code.replace(f"{installation.site}/lazy_package/tool", "true"), "compiler")
    )


def test_the_gpu_worker_has_threads_the_systems_programs_and_no_capabilities(installation):
    result = installation.run(
        "import subprocess, threading\n"
        "def name_thread(): open(f'/proc/self/task/{threading.get_native_id()}/comm', 'w').write('cuda')\n"
        "thread = threading.Thread(target=name_thread); thread.start(); thread.join()\n"
        "reply = subprocess.check_output('cat /proc/self/status', shell=True)",
        "gpu",
    )
    assert result.output == ""
    assert "CapEff:\t0000000000000000" in result.reply


@pytest.mark.parametrize(
    "litter",
    [
        "for n in range(3000): open(str(n), 'w')",
        "for n in range(9): open(str(n), 'w').truncate(2**25)",
        "for n in range(1500): os.mkdir('deep'); os.chdir('deep')",
    ],
)
def test_an_overfull_scratch_folder_ends_the_child_and_is_removed(installation, litter):
    result = installation.run(f"print(os.getcwd())\n{litter}\nimport signal; signal.pause()")
    assert result.ending == "OVERSIZED"
    eventually(lambda: not Path(result.output.strip()).exists())


def test_an_unlistable_folder_is_removed(installation):
    result = installation.run("print(os.getcwd()); os.mkdir('shut', 0o300); open('shut/x', 'w')")
    eventually(lambda: not Path(result.output.strip()).exists())


@pytest.mark.parametrize("also_the_fork_server", [False, True])
def test_nothing_outlives_a_killed_service(installation, also_the_fork_server):
    with installation.start_service() as service:
        server, root = installation.run("print(os.getppid(), os.getcwd())", service=service).output.split()
        root = Path(root).parent
        spin = "open(f'{os.getpid()}.pid', 'w')\nwhile True: pass"
        print(json.dumps(["recorder", spin]), file=service.stdin, flush=True)

        def pid_files():
            with contextlib.suppress(FileNotFoundError):
                return list(root.glob("*/*.pid"))

        eventually(pid_files)
        child = int(pid_files()[0].stem)
        if also_the_fork_server:
            service.send_signal(signal.SIGSTOP)
            os.kill(int(server), signal.SIGKILL)
        service.kill()
    eventually(lambda: not activity_of(child).alive and not activity_of(int(server)).alive)
    assert root.exists() == also_the_fork_server
    installation.start_service().communicate()
    assert not root.exists()
    assert installation.run("reply = os.path.exists('.')").reply == "True"
