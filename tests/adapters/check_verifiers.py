"""Runs verifiers' own `vf-run` against a scripted endpoint. Run by `make test-verifiers`."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from tests.support import ROOT, mock_services

RELU = f"```python\n{starter_solution('starter/relu')}```"
RULES = [{"contains": "# fault", "status": "INTERNAL"}, {"speedup": 2}]
# For each model's name: its replies, and why each ended.
SCRIPTS = {
    "learner": [("no code", "stop"), (RELU, "length"), (RELU, "stop")],
    "unlucky": [(RELU, "stop"), (RELU.replace("python\n", "python\n# fault\n", 1), "stop")],
    "gone": [(RELU, "stop")],
}
BIN = Path(sys.executable).parent


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.conversations.append(request["messages"])
        turn, script = (
            sum(each["role"] == "assistant" for each in request["messages"]),
            SCRIPTS[request["model"]],
        )
        if turn == len(script):
            self.send_error(400)
            return
        text, reason = script[turn]
        said = {"role": "assistant", "content": text}
        answer = {"id": f"reply-{turn}", "created": 0, "model": request["model"]}
        answer["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        choice = {"index": 0, "finish_reason": reason}
        if request.get("stream"):
            answer |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": said}]}
            kind, body = "text/event-stream", f"data: {json.dumps(answer)}\n\ndata: [DONE]\n\n"
        else:
            answer |= {"object": "chat.completion", "choices": [choice | {"message": said}]}
            kind, body = "application/json", json.dumps(answer)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks") / "starter"
    folder.mkdir()
    (folder / "relu.py").write_text(load_catalog().task("starter/relu").source)
    (folder / "add.py").write_text("")
    with mock_services(RULES, tasks=folder) as services:
        yield services.env


@pytest.fixture
def run(address, tmp_path):
    """Gives the one episode of a run, and the conversations that the model was sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.conversations = []
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def run(model, *flags):
            command = [
                BIN / "vf-run",
                "kernel-env-verifiers",
                "--model",
                model,
                "--output-dir",
                tmp_path,
                *flags,
            ]
            command += ["--env.taskset.address", address, "--env.taskset.max-turns", "3"]
            command += ["--client.base-url", f"http://127.0.0.1:{server.server_port}/v1"]
            command += ["--client.api-key-var", "SCRIPTED_KEY"]
            # verifiers runs its chat program with uv, and would download one if it found none.
            assert (BIN / "uv").exists()
            variables = {
                "SCRIPTED_KEY": "none",
                "PYTHONPATH": str(ROOT),
                "PATH": f"{BIN}:{os.environ['PATH']}",
            }
            subprocess.run(command, env=os.environ | variables | {"UV_PYTHON_DOWNLOADS": "never"})
            (line,) = next(tmp_path.glob("*/traces.jsonl")).read_text().splitlines()
            return json.loads(line), server.conversations

        yield run
        server.shutdown()


@pytest.mark.parametrize(("flags", "expected"), [((), 1.3 / 4), (("--env.episode-return", "best"), 1.3)])
def test_an_episode_is_played_with_feedback_and_a_cut_reply_earns_nothing(run, flags, expected):
    episode, conversations = run("learner", *flags)
    (trace,) = episode["traces"]
    assert episode["ok"]
    assert trace["info"]["turn_rewards"] == pytest.approx([0, 0, 1.3])
    assert trace["rewards"]["return"]["score"] == pytest.approx(expected)
    assert (trace["metrics"]["correct"], trace["metrics"]["speedup"]) == (1, 2)
    prompt, first, second = (each["content"] for each in conversations[-1] if each["role"] == "user")
    assert "class Model(" in prompt
    assert first.startswith("stage=format")
    assert "cut off" in second


@pytest.mark.parametrize("model", ["unlucky", "gone"])
def test_a_fault_of_the_service_or_of_the_endpoint_fails_the_episode_without_a_reward(run, model):
    episode, conversations = run(model)
    assert len(conversations) >= 2
    assert not episode["ok"]
    assert not any(trace["rewards"] for trace in episode["traces"])
