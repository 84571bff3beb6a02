import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest
import typer
from grpc import StatusCode
from typer.testing import CliRunner

from env_service.kernel_tasks.catalog import starter_solution
from kernel_env.connection import Credentials
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.evaluator_client import EvaluatorClient
from kernel_env.local import ServiceOptions, env_address, local_services
from kernel_env_cli import failures
from kernel_env_cli.main import app
from kernel_env_cli.services import with_service_flags
from tests.platform.helpers import COMMAND, ROOT, fails_with, has_ended, request_for, wait_until

TASK = "starter/relu"
MOCK = ServiceOptions(evaluator="mock")
FREE_PORTS = ["--port=0", "--evaluator-port=0"]


def scrape(url):
    return build_opener(ProxyHandler({})).open(url).read().decode()


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_sigterm_lets_the_step_under_way_finish_and_the_logs_are_json(tmp_path):
    (tmp_path / "script").write_text('{"delay_s": 2, "speedup": 2}')
    flags = [*FREE_PORTS, "--metrics-port=0", "--evaluator=mock", f"--mock-script={tmp_path}/script"]
    with subprocess.Popen(
        [*COMMAND, "serve", *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            addresses = dict(server.stdout.readline().split() for _ in range(3))
            with EnvClient(addresses["env"], retry_for_s=0) as env, env.session() as session:
                step = session.step(env.reset(TASK), starter_solution(TASK))
                wait_until(lambda: step.done() or "evaluations_running 1.0" in scrape(addresses["metrics"]))
                server.send_signal(signal.SIGTERM)
                assert step.result().reward == pytest.approx(1.3)
                assert server.wait() == 0
        finally:
            server.kill()
        logs = [json.loads(line) for line in server.stderr]
    assert [line["event"] for line in logs] == ["ready", "backend", "draining"]
    assert (logs[1]["level"], logs[1]["backend"]) == ("info", "mock")


def test_a_pool_logs_that_it_waits_and_warns_of_a_back_end_that_nobody_named():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*COMMAND, "serve", *FREE_PORTS, f"--evaluator=127.0.0.1:{port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            logs = (line for line in map(json.loads, server.stderr) if line["event"] == "backend")
            assert next(logs).items() >= {"backend": "pool", "pool": f"127.0.0.1:{port}"}.items()
            with local_services(MOCK, "--no-env", f"--evaluator-port={port}"):
                assert next(logs).items() >= {"backend": "mock", "level": "warning"}.items()
        finally:
            server.kill()


def test_bad_input_leaves_both_services_running():
    with (
        local_services(MOCK) as services,
        EnvClient(services.env) as env,
        EvaluatorClient(services.evaluator) as evaluator,
    ):
        with fails_with(StatusCode.NOT_FOUND, "nope"):
            env.reset("nope")
        with fails_with(StatusCode.NOT_FOUND):
            env.get_state("nope")
        observation = env.reset(TASK, max_turns=4)
        for code in ("", "#" * 300_000, "\0\1 not Python"):
            observation = env.step(observation, code)
            assert (observation.text.split()[0], observation.reward) == ("stage=format", 0)
        last = env.step(observation, starter_solution(TASK))
        assert last.correct
        with fails_with(StatusCode.FAILED_PRECONDITION):
            env.step(last, "x")
        assert evaluator.evaluate(request_for()).correct


def test_the_env_service_plays_over_tls_through_an_evaluator_that_needs_the_token(certificate, monkeypatch):
    cert, key = certificate
    monkeypatch.setenv("KERNEL_ENV_TOKEN", "right")
    monkeypatch.setenv("KERNEL_ENV_TLS_CA", str(cert))
    tls = [f"--tls-cert={cert}", f"--tls-key={key}"]
    with (
        local_services(MOCK, "--no-env", *tls) as behind,
        local_services(ServiceOptions(evaluator=behind.evaluator), *tls) as front,
    ):
        assert not behind.env
        with EnvClient(front.env) as env, env.session() as session:
            assert session.step(env.reset(TASK), starter_solution(TASK)).result().correct
        stranger = EnvClient(front.env, Credentials("wrong", cert))
        with stranger, stranger.session() as session, fails_with(StatusCode.UNAUTHENTICATED):
            session.reset(TASK).result()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--port={port}", "port {port} is already in use"),
        ("--evaluator-port={port}", "port {port} is already in use"),
        ("--metrics-port={port}", "port {port} is already in use"),
        ("--host=192.0.2.1", "needs a token"),
        ("--tasks=nowhere", "no tasks in nowhere"),
        ("--gpus=first", "--gpus takes indices"),
        ("--environment=chess", "unknown environment"),
        ("--evaluator=mock --rubric=nope", "nope"),
        ("--evaluator=moc", "not an address"),
        ("--evaluator=none --environment=kernel", "needs an evaluator"),
        ("--evaluator=interpreter --gpus=0", "uses no GPU"),
        ("--evaluator=interpreter,127.0.0.1:1", "interpreter, mock or addresses"),
        ("--mock-script=x", "needs --evaluator mock"),
    ],
)
def test_what_cannot_start_says_why_in_one_line(taken_port, flags, words):
    result = CliRunner().invoke(app, ["serve", *FREE_PORTS, *flags.format(port=taken_port).split()])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert words.format(port=taken_port) in result.stderr


@pytest.mark.parametrize(
    ("version", "words"), [((3, 14), "ray is not installed"), ((3, 15), "ray has no build for Python 3.15")]
)
def test_asking_for_ray_without_it_says_why(monkeypatch, version, words):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv(failures.TRACEBACK_VARIABLE, "1")
    monkeypatch.delitem(sys.modules, "evaluator_service.cluster", raising=False)
    monkeypatch.setattr(failures, "sys", SimpleNamespace(**vars(sys) | {"version_info": version}))
    with pytest.raises(ModuleNotFoundError) as missing:
        app(["serve", *FREE_PORTS, "--ray=auto"], standalone_mode=False)
    assert words in failures.describe(missing.value)


def test_every_service_option_survives_the_trip_through_the_command_line():
    options = ServiceOptions(
        ["sql", "kernel"],
        [Path("a b"), Path("c")],
        ["mock"],
        Path("s"),
        "any",
        "compile",
        "kevin",
        True,
        "0,1",
        3,
        True,
    )
    options, received, command = replace(options, store=Path("-x")), [], typer.Typer()

    @command.command()
    @with_service_flags()
    def take(services: ServiceOptions):
        received.append(services)

    assert CliRunner().invoke(command, options.flags()).exit_code == 0
    assert received == [options]


def test_the_launcher_raises_the_reason_that_the_services_gave():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        options = ServiceOptions(evaluator=f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SetupError, match="no evaluator is available"), local_services(options):
            pass


def test_launched_services_outlive_the_thread_that_started_them():
    launcher = local_services(ServiceOptions("countdown"))
    with ThreadPoolExecutor(1) as thread:
        services = thread.submit(launcher.__enter__).result()
    try:
        with EnvClient(services.env) as env:
            assert "numbers" in env.reset(seed=0).text
        assert not services.evaluator
    finally:
        launcher.__exit__(None, None, None)
    assert services.process.returncode == 0


def test_launched_services_end_when_their_program_is_killed():
    program = (
        "import os; from kernel_env.local import *\n"
        "with local_services(ServiceOptions('countdown')) as s:\n"
        "    print(s.process.pid, flush=True); os.kill(os.getpid(), 9)"
    )
    pid = int(subprocess.run([sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE).stdout)
    assert wait_until(lambda: has_ended(pid))


def test_flags_that_a_running_service_would_ignore_are_refused():
    with (
        pytest.raises(SetupError, match="--rubric"),
        env_address("127.0.0.1:1", ServiceOptions(rubric="kevin")),
    ):
        pass


def test_help_imports_nothing_slow():
    program = "import sys, kernel_env_cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert not {"grpc", "torch", "triton", "ray", "structlog", "transformers", "pydantic"} & set(modules)
