import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from evaluator_service.mock import MockEvaluator, Rule
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.evaluator_pb2 import EvaluateRequest
from kernel_env.v1.task_pb2 import FLAW_CONSTANT_OUTPUT, KernelTask, TaskDescription
from kernel_env.wire import MAX_REQUEST_BYTES
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests
from kernel_env_cli.kernelgym.jobs import Jobs
from kernel_env_cli.kernelgym.protocol import Submission, judged
from kernel_env_cli.kernelgym.server import create_app
from tests.support import eventually

COMMAND = [sys.executable, "-m", "kernel_env_cli", "kernelgym", "--port=0", "--evaluator=mock"]
TOKEN = "s3cret"
TASK = "class Model: ..."
STAGES = ["format", "compile", "runtime", "timeout", "correctness", "checked"]
RULES = [
    *({"contains": f"# {stage}", "stage": stage, "feedback": "why"} for stage in STAGES),
    {"contains": "# fast", "speedup": 2},
    {"contains": "# endless", "delay_s": 600},
]
# What Dr. Kernel's client sends with every task.
SETTINGS = {
    "backend": "triton",
    "num_correct_trials": 5,
    "num_perf_trials": 100,
    "timeout": 300,
    "priority": "normal",
    "entry_point": "Model",
    "is_valid": None,
    "verbose_errors": True,
    "enable_profiling": True,
    "detect_decoy_kernel": True,
    "reference_backend": None,
}


def body(task_id, code="# fast", **settings):
    return {"task_id": task_id, "reference_code": TASK, "kernel_code": code, **SETTINGS, **settings}


@contextmanager
def served(folder):
    script = folder / "script.jsonl"
    script.write_text("\n".join(map(json.dumps, RULES)))
    command, environment = [*COMMAND, f"--mock-script={script}"], os.environ | {"KERNEL_ENV_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(
                base_url=url.replace("//", f"//:{TOKEN}@"), timeout=120, trust_env=False
            ) as http:
                yield server, http
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with served(tmp_path_factory.mktemp("kernelgym")) as (_, http):
        yield http


class Recording(MockEvaluator):
    def __init__(self, *rules):
        super().__init__(rules)
        self.requests = []

    async def evaluate(self, request):
        self.requests.append(request)
        return await super().evaluate(request)


def play(evaluator, scenario, known_tasks=()):
    """Runs a scenario against the routes in this process, where the evaluator can be watched."""

    async def main():
        jobs = Jobs(VerdictRequests(evaluator, audit=True), EvaluateRequest(), known_tasks)
        transport = httpx.ASGITransport(create_app(jobs, evaluator, None))
        async with (
            asyncio.timeout(120),
            httpx.AsyncClient(transport=transport, base_url="http://test") as http,
        ):
            await scenario(http)

    asyncio.run(main())


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("kernel_env_cli.evaluate.verdict_requests._PATIENCE_S", 0)
    monkeypatch.setattr("kernel_env_cli.kernelgym.jobs.RETRY_PAUSE_S", 0.01)


def test_the_result_is_ready_when_evaluate_returns(http):
    assert http.get("/health").json()["status"] == "healthy"
    result = http.post("/evaluate", json=body("run/1")).json()
    assert http.get("/status/run/1").json()["status"] == "completed"
    assert http.get("/results/run/1").json() == result
    assert (result["compiled"], result["correctness"], result["decoy_kernel"]) == (True, True, False)
    assert (result["reference_runtime"], result["kernel_runtime"], result["speedup"]) == (1, 0.5, 2)
    assert result["metadata"]["custom_kernel_cuda_time_in_profiling_us"] == 500
    assert http.get("/status/unknown").status_code == http.get("/results/unknown").status_code == 404


@pytest.mark.parametrize(
    ("stage", "status", "compiled", "error_code"),
    [
        ("format", "failed", False, "VALIDATION_ERROR"),
        ("compile", "failed", False, "COMPILATION_ERROR"),
        ("runtime", "completed", True, "RUNTIME_ERROR"),
        ("timeout", "failed", True, "TIMEOUT_ERROR"),
        ("correctness", "completed", True, "CORRECTNESS_ERROR"),
        ("checked", "completed", True, None),
    ],
)
def test_each_stage_has_kernelgyms_meaning(http, stage, status, compiled, error_code):
    result = http.post("/evaluate", json=body(stage, f"# {stage}")).json()
    assert (result["status"], result["compiled"], result["error_code"]) == (status, compiled, error_code)
    assert (result["correctness"], result["speedup"]) == (stage == "checked", 0)
    polled = http.get(f"/status/{stage}").json()
    assert (polled["status"], polled["error_message"]) == (status, error_code and f"stage={stage}\nwhy")


def test_coverage_comes_from_the_profile_and_no_seed_is_shown():
    verdict = pb.Verdict(
        stage=pb.STAGE_TIMED, correct=True, candidate_ms=2, triton_share=0.25, seed=987654321
    )
    verdict.reference_ms, verdict.compiled_reference_ms = 8, 4
    verdict.profile.extend([pb.StepProfile(triton=True), pb.StepProfile(), pb.StepProfile()])
    result = judged("t", verdict, pb.BASELINE_COMPILE)
    details = result.metadata
    assert (result.reference_runtime, details.num_custom_kernels, details.num_total_kernels) == (4, 1, 3)
    assert details.custom_kernel_cuda_time_in_profiling_us == 500
    assert details.total_kernel_run_time_in_profiling_us == 2000
    assert "987654321" not in result.model_dump_json()


@pytest.mark.parametrize(
    "setting",
    [
        {"backend": "cuda"},
        {"workflow": "kernel_simple"},
        {"run_correctness": False},
        {"reference_backend": "tensorrt"},
        {"entry_point": "Model\nimport os"},
        {"reference_code": None},
        {"task_id": ""},
    ],
)
def test_a_setting_that_asks_for_another_judgement_is_refused_by_name(http, setting):
    answer = http.post("/evaluate", json=body("refused") | setting)
    assert answer.status_code == 422
    assert next(iter(setting)) in answer.json()["detail"]


def test_a_setting_without_effect_is_reported(http):
    result = http.post("/evaluate", json=body("noted", detect_decoy_kernel=False, novel=1)).json()
    expected = ["detect_decoy_kernel", "novel", "num_correct_trials", "num_perf_trials", "timeout"]
    assert result["metadata"]["settings_not_applied"] == expected


def test_strangers_web_pages_and_bad_bodies_are_refused(http):
    assert http.get("/health", auth=("", "wrong")).status_code == 401
    url, bearer = http.base_url.copy_with(userinfo=b"", path="/health"), {"Authorization": f"Bearer {TOKEN}"}
    assert httpx.get(url, trust_env=False).status_code == 401
    assert httpx.get(url, headers=bearer, trust_env=False).status_code == 200
    assert http.post("/evaluate", json=body("page"), headers={"Origin": "null"}).status_code == 403
    assert http.post("/evaluate", json=body("large", "#" * MAX_REQUEST_BYTES)).status_code == 413
    as_json = {"Content-Type": "application/json"}
    assert http.post("/evaluate", content="{", headers=as_json).status_code == 422
    surrogate = http.post("/evaluate", content=json.dumps(body("odd", "# fast \ud800")), headers=as_json)
    assert surrogate.json()["speedup"] == 2


def test_serving_beyond_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("KERNEL_ENV_TOKEN", raising=False)
    done = subprocess.run([*COMMAND, "--host=0.0.0.0"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "needs a token" in done.stderr


def test_a_server_that_stops_tells_waiting_clients_to_try_again(tmp_path):
    with served(tmp_path) as (server, http), ThreadPoolExecutor() as pool:
        waiting = pool.submit(http.post, "/evaluate", json=body("held", "# endless"))
        eventually(lambda: http.get("/status/held").json().get("status") == "processing")
        assert http.post("/evaluate", json=body("held", "# other")).status_code == 409
        server.terminate()
        assert waiting.result().status_code == 503
        server.wait()


@pytest.mark.parametrize("code", ["UNAVAILABLE", "INTERNAL", "CANCELLED", "UNAUTHENTICATED"])
def test_our_fault_is_503_and_then_processing_until_the_verdict_comes(impatient, code):
    async def scenario(http):
        assert (await http.post("/evaluate", json=body("t"))).status_code == 503
        seen = []
        while (status := (await http.get("/status/t")).json()["status"]) == "processing":
            seen.append(status)
            await asyncio.sleep(0.005)
        assert seen
        assert (status, (await http.get("/results/t")).json()["correctness"]) == ("completed", True)

    play(Recording(Rule(status=code, times=20)), scenario)


def test_a_held_up_job_that_nobody_asks_about_is_dropped(impatient, monkeypatch):
    monkeypatch.setattr("kernel_env_cli.kernelgym.jobs.ABANDONED_AFTER_S", 0.05)

    async def scenario(http):
        assert (await http.post("/evaluate", json=body("t"))).status_code == 503
        while (await http.get("/health")).json()["active_tasks"]:
            await asyncio.sleep(0.01)
        assert (await http.get("/status/t")).status_code == 404

    play(Recording(Rule(status="UNAVAILABLE")), scenario)


def test_a_retry_is_judged_once_and_other_code_under_an_old_id_anew(monkeypatch):
    monkeypatch.setattr("kernel_env_cli.kernelgym.jobs.MAX_RESULTS", 1)
    evaluator = Recording(Rule(contains="bad", stage="correctness"), Rule(delay_s=0.05))

    async def scenario(http):
        await asyncio.gather(*(http.post("/evaluate", json=body("t")) for _ in range(3)))
        await http.post("/evaluate", json=body("t"))
        assert len(evaluator.requests) == 1
        await http.post("/evaluate", json=body("t", force_refresh=True))
        assert len(evaluator.requests) == 2
        assert not (await http.post("/evaluate", json=body("t", "bad"))).json()["correctness"]
        await http.post("/evaluate", json=body("newer"))
        assert (await http.get("/results/t")).status_code == 404

    play(evaluator, scenario)


def test_a_full_queue_is_429(monkeypatch):
    monkeypatch.setattr("kernel_env_cli.kernelgym.jobs.MAX_QUEUE", 1)

    async def scenario(http):
        answers = await asyncio.gather(*(http.post("/evaluate", json=body(name)) for name in "ab"))
        assert sorted(answer.status_code for answer in answers) == [200, 429]

    play(Recording(Rule(delay_s=0.5)), scenario)


def test_a_broken_or_flawed_task_fails_with_its_cause():
    class Auditing(Recording):
        async def describe_task(self, request):
            description = TaskDescription(runnable=True)
            if "zeros" in request.task.source:
                description.audit.findings.add(flaw=FLAW_CONSTANT_OUTPUT, detail="always 0")
            return description

    async def scenario(http):
        for sent, cause in [
            (body("a", "broken"), "no get_inputs"),
            (body("b", reference_code="zeros"), "always 0"),
        ]:
            result = (await http.post("/evaluate", json=sent)).json()
            assert (result["status"], result["correctness"]) == ("failed", False)
            assert cause in result["error_message"]

    play(Auditing(Rule(contains="broken", status="FAILED_PRECONDITION", feedback="no get_inputs")), scenario)


def test_a_loaded_task_is_sent_under_its_id_so_that_torch_compile_may_time_it():
    evaluator = Recording()

    async def scenario(http):
        sent = body("t", reference_backend="Torch_Compile", reference_code=f"\ufeff{TASK}\r\n")
        await http.post("/evaluate", json=sent)

    play(evaluator, scenario, [KernelTask(id="level1/mine", source=f"{TASK}\n")])
    assert [(each.task.id, each.baseline) for each in evaluator.requests] == [
        ("level1/mine", pb.BASELINE_COMPILE)
    ]


def test_another_entry_point_is_judged_as_model_and_model_new():
    sent = Submission(
        task_id="t", reference_code="class Net: ...", kernel_code="class NetNew: ...", entry_point="Net"
    )
    names = {}
    exec(sent.task_source + sent.code, names)
    assert (names["Model"], names["ModelNew"]) == (names["Net"], names["NetNew"])
