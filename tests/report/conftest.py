import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kernel_env_cli.main import app
from tests.support import mock_services

MOCK_SCRIPT = [
    {"contains": "# broken", "stage": "compile"},
    {"contains": "# fast", "speedup": 2.0},
    {"contains": "# unsupported", "status": "UNIMPLEMENTED"},
]


class FakeEndpoint(ThreadingHTTPServer):
    """`answer(request)` gives a reply, a whole choice, (status, body[, headers]), or None to hang up."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.answer = lambda request: "<answer>1</answer>"
        self.lock = threading.Lock()

    def handle_error(self, request, client_address):
        """A client that a test stopped is no fault."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            request = SimpleNamespace(
                number=len(self.server.requests) + 1,
                turn=(len(body["messages"]) + 1) // 2,
                prompt=body["messages"][0]["content"],
                body=body,
                path=self.path,
                headers=self.headers,
            )
            self.server.requests.append(request)
        answer = self.server.answer(request)
        if isinstance(answer, str):
            answer = {"message": {"content": answer}, "finish_reason": "stop"}
        if isinstance(answer, dict):
            answer = (200, {"choices": [answer]})
        if answer:
            self.send(*answer)

    def send(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data), "retry-after-ms": 1}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with FakeEndpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def env():
    """The address of a real env service with all three environments, over the mock evaluator."""
    with mock_services(MOCK_SCRIPT) as services:
        yield services.env


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def lines(out):
    """Reads the run's log as any JSON Lines reader would, in the order of the plan."""
    return lambda: sorted(
        map(json.loads, (out / "episodes.jsonl").read_text().splitlines()), key=lambda line: line["index"]
    )


@pytest.fixture
def baseline(cli, env, endpoint, out, monkeypatch):
    """Runs `kernel-env baseline` on Countdown, unless a flag says otherwise."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    usual = ["--env", env, "--environment", "countdown", "--base-url", endpoint.url, "--model", "fake"]
    return lambda *flags, status=0: cli("baseline", *usual, "--out", out, *flags, status=status)
