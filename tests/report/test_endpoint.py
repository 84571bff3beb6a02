import socket
import threading
import time

import pytest

KEY = "sk-test-0123456789abcdef"


def refusal(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def test_sampling_flags_reach_the_endpoint_and_unset_ones_are_left_to_it(baseline, endpoint, out):
    baseline("--episodes", 1, "--base-url", f"{endpoint.url}/chat/completions")
    flags = ("--temperature", 0, "--max-tokens", 64, "--extra-body", '{"top_k": 20}')
    baseline("--episodes", 1, "--out", out / "other", *flags)
    plain, chosen = endpoint.requests
    assert plain.path == "/v1/chat/completions" and plain.body.keys() == {"model", "messages"}
    assert (chosen.body["temperature"], chosen.body["max_tokens"], chosen.body["top_k"]) == (0, 64, 20)


def test_a_model_that_refuses_max_tokens_gets_the_newer_name(baseline, endpoint, lines):
    refused = refusal(400, "Unsupported parameter", param="max_tokens", code="unsupported_parameter")
    endpoint.answer = lambda request: refused if "max_tokens" in request.body else "fine"
    baseline("--episodes", 2, "--max-tokens", 64, "--concurrency", 1)
    assert [request.body.get("max_completion_tokens") for request in endpoint.requests] == [None, 64, 64]
    assert [episode["error"] for episode in lines()] == [None, None]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_separate_reasoning_is_logged_but_never_judged_or_sent_back(baseline, endpoint, lines, field):
    thinking_only = {"message": {"content": None, field: "<answer>1</answer>"}, "finish_reason": "length"}
    endpoint.answer = lambda request: [thinking_only, "<think>hm</think>\nSo?", "end"][request.turn - 1]
    baseline("--episodes", 1, "--max-turns", 3)
    first, second, _ = lines()[0]["turns"]
    assert (first["reasoning"], first["completion"]) == ("<answer>1</answer>", "")
    assert (first["reward"], first["truncated"]) == (0, True)
    assert second["completion"] == "<think>hm</think>\nSo?"
    assert [m["content"] for m in endpoint.requests[-1].body["messages"][1::2]] == ["(no answer)", "So?"]


def test_content_in_parts_or_with_half_an_emoji_is_played(baseline, endpoint, lines):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "<answer>1</answer> \ud83d"}]
    endpoint.answer = lambda request: {"message": {"content": parts}}
    baseline("--episodes", 1, "--max-turns", 2)
    assert [turn["reward"] for turn in lines()[0]["turns"]] == [0.1, 0]


def test_rate_limits_server_errors_and_dropped_connections_are_retried(baseline, endpoint, lines):
    script = [None, refusal(429, "slow down"), refusal(503, "busy"), "<answer>1</answer>"]
    endpoint.answer = lambda request: script[request.number - 1]
    baseline("--episodes", 1)
    assert [turn["reward"] for turn in lines()[0]["turns"]] == [0.1]


def test_requests_keep_their_pace_and_obey_retry_after(baseline, endpoint, out):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return (*refusal(429, "wait"), {"retry-after-ms": 700}) if request.number == 1 else "fine"

    endpoint.answer = answer
    baseline("--episodes", 1)
    assert times[1] - times[0] >= 0.7
    start = time.monotonic()
    baseline("--episodes", 5, "--requests-per-minute", 600, "--out", out / "paced")
    assert times[-1] - start >= 0.4


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (refusal(500, "out of memory"), "500: out of memory"),
        (refusal(400, "bad \x1b[2Jrequest"), "400: bad  [2Jrequest"),
        ((200, b"<html>Sign in</html>", {"Content-Type": "text/html"}), "no chat completion: <html>"),
        ((200, b'{"choices": ['), "broken JSON"),
        ((200, {"choices": []}), "no chat completion"),
        ({"message": {"content": 5}}, "no chat completion"),
        ({"message": {"content": "half"}, "finish_reason": "abort"}, "finish_reason abort"),
        ({"message": {"content": "half"}, "finish_reason": "ERROR"}, "finish_reason error"),
        ({"message": {"content": "half"}, "error": {"message": "upstream died"}}, "upstream died"),
        ({"message": {"content": None}, "finish_reason": None}, "no chat completion"),
        pytest.param((200, b"[" * 100_000), "broken JSON", id="nested"),
        (refusal(400, "This model's maximum context length is 8 tokens"), "context length"),
    ],
)
def test_a_fault_of_the_endpoint_is_an_error_and_never_a_reward(baseline, endpoint, lines, answer, cause):
    endpoint.answer = lambda request: answer if request.number == 1 else "fine"
    baseline("--episodes", 2, "--concurrency", 1, "--retries", 0)
    failed, played = lines()
    assert cause in failed["error"] and failed["turns"] == []
    assert played["error"] is None


def test_a_reply_that_never_comes_times_out(baseline, endpoint, lines):
    ended = threading.Event()
    endpoint.answer = lambda request: ended.wait(60) and None
    baseline("--episodes", 1, "--retries", 0, "--timeout", 0.1, status=2)
    ended.set()
    assert "timed out" in lines()[0]["error"]


def test_a_reply_that_is_kept_alive_with_blank_lines_times_out(baseline, endpoint, lines, monkeypatch):
    def drip(handler, status, body):
        handler.send_response(status)
        handler.end_headers()
        for _ in range(1000):
            handler.wfile.write(b"\n")
            time.sleep(0.02)

    monkeypatch.setattr(endpoint.RequestHandlerClass, "send", drip)
    baseline("--episodes", 1, "--retries", 0, "--timeout", 0.5, status=2)
    assert "timed out" in lines()[0]["error"]


@pytest.mark.parametrize("finish_reason", ["model_length", "MAX_TOKENS"])
def test_other_names_for_the_token_limit_mark_the_turn_too(baseline, endpoint, lines, finish_reason):
    endpoint.answer = lambda request: {"message": {"content": "so"}, "finish_reason": finish_reason}
    baseline("--episodes", 1)
    assert lines()[0]["turns"][0]["truncated"]


def test_a_query_in_the_url_is_sent_as_one_and_never_stored(baseline, endpoint, out):
    endpoint.answer = lambda request: refusal(404, f"Cannot POST {request.path}")
    output = baseline("--episodes", 1, "--base-url", f"{endpoint.url}?api-version=1&key={KEY}", status=2)
    assert endpoint.requests[0].path == f"/v1/chat/completions?api-version=1&key={KEY}"
    assert KEY not in output + (out / "episodes.jsonl").read_text()


def test_an_episode_that_fills_the_window_is_scored_on_the_turns_it_played(baseline, endpoint, lines):
    full = refusal(400, "request (9000 tokens) exceeds the available context size (8192 tokens)")
    endpoint.answer = lambda request: full if request.turn == 2 else "<answer>1</answer>"
    baseline("--episodes", 1, "--max-turns", 3)
    [episode] = lines()
    assert (episode["error"], episode["out_of_context"], len(episode["turns"])) == (None, True, 1)


def test_a_lasting_fault_stops_the_run_with_its_cause(baseline, endpoint, lines):
    endpoint.answer = lambda request: refusal(404, "The model `fake` does not exist")
    assert "in a row failed: 127.0.0.1" in baseline("--episodes", 500, "--concurrency", 2, status=2)
    assert 5 <= len(lines()) <= 6


def test_an_endpoint_that_is_not_listening_is_refused_before_any_episode(baseline, lines):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        output = baseline("--base-url", f"http://me:hunter2@{host}/v1", status=2)
    assert f"no answer from {host}" in output and "hunter2" not in output
    assert lines() == []


def test_the_api_key_reaches_the_endpoint_and_nothing_else(baseline, endpoint, cli, out, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    echoes = [refusal(401, "x" * 490 + KEY), refusal(401, f"Incorrect key {KEY}"), (200, {"seen": KEY}), KEY]
    endpoint.answer = lambda request: echoes[request.number - 1]
    caplog.set_level("DEBUG")
    output = baseline("--episodes", 4) + cli("report", out)
    assert {request.headers["Authorization"] for request in endpoint.requests} == {f"Bearer {KEY}"}
    assert "Incorrect key [API key]" in output
    assert KEY[:8] not in "".join([output, caplog.text, *(path.read_text() for path in out.iterdir())])


def test_a_stand_in_key_is_not_cut_out_of_replies(baseline, endpoint, lines, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "placeholder")
    endpoint.answer = lambda request: "placeholder = 1"
    baseline("--episodes", 1)
    assert lines()[0]["turns"][0]["completion"] == "placeholder = 1"
