import json
import socket
import threading
import time

import pytest

from trainer.scoring.connection import api_key_for
from trainer.scoring.providers import window_is_full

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
    endpoint.answer = lambda request: {"message": {"content": parts}, "finish_reason": "stop"}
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
        ({"message": {"content": "half"}, "finish_reason": "ERROR"}, "finish_reason ERROR"),
        ({"message": {"content": "half"}, "error": {"message": "upstream died"}}, "upstream died"),
        ({"message": {"content": None}, "finish_reason": None}, "no chat completion"),
        pytest.param((200, b"[" * 100_000), "broken JSON", id="nested"),
        ({"message": {"content": "half"}, "finish_reason": "network_error"}, "finish_reason network_error"),
        ({"message": {"content": "half"}, "finish_reason": "timeout"}, "finish_reason timeout"),
        ({"finish_reason": "SAFETY"}, "finish_reason SAFETY"),
        ({"message": {"content": "half"}, "finish_reason": "never heard of"}, "never heard of"),
        ({"message": {"content": "half"}}, "finish_reason none"),
        ((200, {"error": {"code": 502, "message": "upstream died"}}), "502: upstream died"),
    ],
)
def test_a_fault_of_the_endpoint_is_an_error_and_never_a_reward(baseline, endpoint, lines, answer, cause):
    endpoint.answer = lambda request: answer if request.number == 1 else "fine"
    baseline("--episodes", 2, "--concurrency", 1, "--retries", 0, status=1)
    failed, played = lines()
    assert cause in failed["error"] and failed["turns"] == []
    assert played["error"] is None


def test_a_server_that_ends_whole_replies_its_own_way_can_be_believed(baseline, endpoint, lines):
    endpoint.answer = lambda request: {
        "message": {"content": "so"},
        "finish_reason": [None, "DONE"][request.number % 2],
    }
    baseline("--episodes", 2, "--normal-finish", "none", "--normal-finish", "Done")
    assert {episode["turns"][0]["finish_reason"] for episode in lines()} == {"", "DONE"}


def test_each_turn_logs_its_finish_reason_tool_calls_and_usage(baseline, endpoint, lines, out):
    calls = [{"id": "1", "type": "function", "function": {"name": "python", "arguments": "1 + 1"}}]
    choice = {"message": {"content": None, "tool_calls": calls}, "finish_reason": "tool_calls"}
    usage = {
        "prompt_tokens": 30,
        "completion_tokens": 9,
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    endpoint.answer = lambda request: (200, {"choices": [choice], "usage": usage})
    baseline("--episodes", 1, "--max-turns", 2)
    turn = lines()[0]["turns"][0]
    assert (turn["finish_reason"], turn["tool_calls"], turn["reward"]) == ("tool_calls", calls, 0)
    assert turn["usage"] == {"prompt_tokens": 30, "completion_tokens": 9, "reasoning_tokens": 4}
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["usage"]["completion_tokens"], summary["by_turn"][1]["usage"]) == (18, turn["usage"])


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


@pytest.mark.parametrize("status", [400, 200])
def test_a_prompt_that_does_not_fit_is_the_models_failure(baseline, endpoint, out, status):
    full = refusal(status, "prompt is too long: 210000 tokens > 200000 maximum")
    endpoint.answer = lambda request: full if request.number == 1 else "<answer>1</answer>"
    assert "1 episode did not fit" in baseline("--episodes", 2)
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["episodes"], summary["errors"], summary["mean_reward"]) == (2, 0, 0.05)


@pytest.mark.parametrize(
    "said",
    [
        {"code": "context_length_exceeded"},
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        [
            {
                "error": {
                    "message": "The input token count (1196265) exceeds the maximum number of tokens allowed"
                }
            }
        ],
        "Input is too long for requested model.",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "Please reduce the length of the messages or completion.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
        "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "max_tokens must be at least 1, got -904.",
        "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).",
        "Invalid request: Your request exceeded model token limit: 8192",
        "Range of input length should be [1, 30720]",
        "Prompt exceeds max length",
        "prompt token count of 70000 exceeds the limit of 64000",
        "too many tokens: size limit exceeded by 300 tokens",
        {"message": "Provider returned error", "metadata": {"raw": "the context window is full"}},
    ],
    ids=lambda said: str(said)[:30],
)
def test_each_providers_words_for_a_full_window_are_known(said):
    assert window_is_full(400, said)


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (429, "Too many tokens"),
        (413, "Request too large on tokens per minute (TPM), please reduce the length of the messages"),
        (500, "Context size has been exceeded."),
        (400, "max_tokens is too large: 50000. This model supports at most 16384 completion tokens"),
        (422, {"detail": [{"msg": "Field required", "input": "a reply about the context length"}]}),
    ],
)
def test_other_limits_are_not_blamed_on_the_model(status, said):
    assert not window_is_full(status, said)


def test_the_endpoints_address_reaches_no_log_page_or_terminal(baseline, endpoint, cli, out):
    port, url = endpoint.server_port, f"http://localhost:{endpoint.server_port}/team-7/v1"
    echoes = [None, refusal(404, f"no route to {url}/x"), refusal(400, "LOCALHOST is busy"), "fine"]
    endpoint.answer = lambda request: echoes[request.number - 1]
    output = baseline("--episodes", 4, "--retries", 0, "--base-url", url, status=1) + cli("report", out)
    everything = "".join([output, *(path.read_text() for path in out.iterdir())]).lower()
    assert "no route to http://[address]" in everything
    assert not any(part in everything for part in ("localhost", f":{port}", "team-7"))


@pytest.mark.parametrize(
    ("url", "named", "sent"),
    [
        ("http://gpu-box.invalid:8000/v1", None, False),
        ("http://localhost.invalid/v1", None, False),
        ("http://127.0.0.1@gpu-box.invalid/v1", None, False),
        ("http://gpu-box.invalid:8000/v1", "OPENAI_API_KEY", True),
        ("HTTPS://gpu-box.invalid/v1", None, True),
        ("http://localhost:8000/v1", None, True),
        ("http://[::1]:8000/v1", None, True),
    ],
)
def test_the_default_key_is_chosen_for_plain_http_only_on_loopback(monkeypatch, url, named, sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert api_key_for(url, named) == (KEY if sent else "")


def test_a_request_for_loopback_does_not_take_the_key_to_a_proxy(baseline, endpoint, monkeypatch):
    # The endpoint is its own proxy here: a request that came that way has a whole URL as its path.
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", endpoint.url.removesuffix("/v1"))
    baseline("--episodes", 1)
    assert endpoint.requests[0].path == "/v1/chat/completions"


def test_a_lasting_fault_stops_the_run_with_its_cause(baseline, endpoint, lines):
    endpoint.answer = lambda request: refusal(404, "The model `fake` does not exist")
    assert "in a row failed: the endpoint answered 404" in baseline(
        "--episodes", 500, "--concurrency", 2, status=2
    )
    assert 5 <= len(lines()) <= 6


def test_an_endpoint_that_is_not_listening_is_refused_before_any_episode(baseline, lines):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        output = baseline("--base-url", f"http://me:hunter2@{host}/v1", status=2)
    assert "no answer from the endpoint" in output and host not in output and "hunter2" not in output
    assert lines() == []


def test_the_api_key_reaches_the_endpoint_and_nothing_else(baseline, endpoint, cli, out, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    echoes = [refusal(401, "x" * 490 + KEY), refusal(401, f"Incorrect key {KEY}"), (200, {"seen": KEY}), KEY]
    endpoint.answer = lambda request: echoes[request.number - 1]
    caplog.set_level("DEBUG")
    output = baseline("--episodes", 4, status=1) + cli("report", out)
    assert {request.headers["Authorization"] for request in endpoint.requests} == {f"Bearer {KEY}"}
    assert "Incorrect key [API key]" in output
    assert KEY[:8] not in "".join([output, caplog.text, *(path.read_text() for path in out.iterdir())])


def test_a_stand_in_key_is_not_cut_out_of_replies(baseline, endpoint, lines, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "placeholder")
    endpoint.answer = lambda request: "placeholder = 1"
    baseline("--episodes", 1)
    assert lines()[0]["turns"][0]["completion"] == "placeholder = 1"
