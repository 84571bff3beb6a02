"""The README's first screen as it is written, and all else here that needs the real evaluator."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from kernel_env.backends import judged_by
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.local import ServiceOptions, env_address, local_services
from kernel_env.v1.verdict_pb2 import BASELINE_EAGER
from tests.evaluator.support import LAUNCH, candidate, task
from tests.platform.helpers import ROOT, cli
from tests.report.conftest import endpoint  # noqa: F401

needs_grpcurl = pytest.mark.skipif(
    not shutil.which("grpcurl"), reason="needs grpcurl, which `make test` gets from conda-forge"
)


def block(language, holding=""):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    return next(text for text in blocks if holding in text)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    options = ServiceOptions(evaluator="interpreter", workers=1, cache_dir=tmp_path_factory.mktemp("cache"))
    with local_services(options) as running:
        yield running


def test_each_make_target_first_installs_what_it_needs(tmp_path):
    targets = re.findall(r"^make (\S+)", block("sh"), re.M)
    assert {"serve", "demo", "test"} <= set(targets)
    for target in targets:
        plan = subprocess.check_output(["make", "-n", target, f"VENV={tmp_path}/new"], cwd=ROOT, text=True)
        assert f"{tmp_path}/new/bin/pip install" in plan


def test_the_demo_goes_from_a_broken_kernel_to_a_right_one(services):
    result = cli("demo", "--env", services.env)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"stage=(\w+)", result.stdout) == ["compile", "correctness", "checked"]
    assert re.findall(r"^reward (\S+)", result.stdout, re.M) == ["0.00", "0.00", "0.30"]


@needs_grpcurl
def test_the_grpcurl_session_shows_what_the_service_answers(services):
    exchanges = block("console").replace("\\\n", "").split("$ ")[1:]
    assert exchanges
    for exchange in exchanges:
        command, *shown = exchange.replace("localhost:50051", services.env).splitlines()
        answer = subprocess.check_output(command, shell=True, text=True)
        for part in "...".join(shown).split("..."):
            assert part.strip() in answer


def test_the_client_code_earns_its_rewards(services):
    code = block("python", "EnvClient").replace("localhost:50051", services.env)
    assert len(code.splitlines()) <= 10
    assert "0.3 stage=checked" in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)


def test_the_kernel_on_the_first_screen_is_right(services):
    with EnvClient(services.env) as env:
        observation = env.step(env.reset("starter/swiglu"), block("python", "ModelNew"))
    assert observation.text.startswith("stage=checked")


def test_evaluate_judges_a_file_for_real(services):
    solution = ROOT / "env_service/kernel_tasks/solutions/relu.py"
    for flags, stage in ([], "checked"), (["--compile-only"], "compiled"):
        result = cli("evaluate", "starter/relu", solution, "--evaluator", services.evaluator, *flags)
        assert (result.returncode, result.stdout.split()[0]) == (0, f"stage={stage}")


def test_evaluate_gives_no_verdict_on_a_task_whose_output_is_constant(services, tmp_path):
    source = load_catalog().task("starter/relu").source
    (tmp_path / "zero.py").write_text(source.replace("torch.relu(x)", "torch.relu(x) * 0"))
    solution = ROOT / "env_service/kernel_tasks/solutions/relu.py"
    result = cli("evaluate", tmp_path / "zero.py", solution, "--evaluator", services.evaluator)
    assert (result.returncode, result.stdout) == (2, "")
    assert "can't be told apart (constant output" in result.stderr


def test_kernelbench_scores_a_task_that_we_refuse_and_a_resumed_run_keeps_that(services, tmp_path, endpoint):  # noqa: F811
    (tmp_path / "level2").mkdir()
    (zero := tmp_path / "level2/zero.py").write_text(task("return x * 0").source)
    (zeros := tmp_path / "zeros.txt").write_text(candidate(LAUNCH + "return y * 0"))
    flags = ["--evaluator", services.evaluator, "--protocol", "kernelbench"]
    result = cli("evaluate", zero, zeros, "--json", *flags)
    row = json.loads(result.stdout)
    assert (result.returncode, row["correct"], row["kernelbench"]["correct"]) == (2, None, True)

    endpoint.answer = lambda request: zeros.read_text()
    flags += ["--tasks", zero, "--base-url", endpoint.url, "--model", "fake", "--out", tmp_path / "run"]
    for _ in range(2):
        result = cli("baseline", *flags)
        assert result.returncode == 0, result.stderr
        assert re.search(r"Correct +100.0% \(.*\) +0.0%", result.stdout)
    assert len(endpoint.requests) == 1
    episode = json.loads((tmp_path / "run/episodes.jsonl").read_text())
    assert "does not depend on its inputs" in episode["error"]


def test_the_env_service_says_what_judges(services):
    with EnvClient(services.env) as env:
        kernel, sql = env.describe_environment(), env.describe_environment("SQL")
    assert (kernel.name, kernel.baseline, bool(kernel.policy)) == ("kernel", BASELINE_EAGER, True)
    assert judged_by(kernel.evaluator).startswith("the interpreter (Triton 3.")
    assert (sql.name, sql.HasField("evaluator"), sql.policy) == ("sql", False, 0)


def test_a_running_service_takes_the_name_of_its_own_back_end_and_no_other(services):
    for options in ServiceOptions(evaluator="Interpreter"), ServiceOptions("kernel", gpus="none"):
        with env_address(services.env, options) as address:
            assert address == services.env
    with (
        pytest.raises(SetupError, match="judges with the interpreter"),
        env_address(services.env, ServiceOptions(evaluator="mock")),
    ):
        pass


@needs_grpcurl
@pytest.mark.parametrize(
    ("service", "symbol"),
    [
        ("env", "kernel_env.v1.EnvService.Rollout"),
        ("evaluator", "kernel_env.v1.EvaluatorService.Evaluate"),
        ("env", "grpc.reflection.v1.ServerReflection.ServerReflectionInfo"),
    ],
)
def test_grpcurl_describes_a_method(services, service, symbol):
    command = ["grpcurl", "-plaintext", getattr(services, service), "describe", symbol]
    assert subprocess.check_output(command, text=True).startswith(f"{symbol} is a method")


def test_a_killed_ptxas_is_not_the_kernels_fault(services):
    killed = []

    def kill_ptxas_once():
        for process in psutil.Process(services.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if not killed and process.name().startswith("ptxas") and "-o" in process.cmdline():
                    process.kill()
                    killed.append(process)

    with EnvClient(services.env) as env, env.session() as session:
        # ptxas is so quick that it may take a few kernels to catch it.
        for attempt in range(50):
            code = starter_solution("starter/relu").replace("relu_kernel", f"kernel_{attempt}")
            step = session.step(env.reset("starter/relu"), code)
            while not step.done():
                kill_ptxas_once()
            assert step.result().correct, step.result().text
            if killed:
                return
    pytest.skip("ptxas was never caught running")
