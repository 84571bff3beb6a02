"""A model behind an OpenAI-compatible chat endpoint."""

import asyncio
import json
import time
from typing import Any, Self, override
from urllib.parse import parse_qsl

import openai

from kernel_env.errors import SetupError
from kernel_env.wire import is_loopback
from trainer.run.episodes import Usage
from trainer.scoring.connection import Connection
from trainer.scoring.model import Completion, Messages, Model, ModelDown, ModelError, WindowFull
from trainer.scoring.providers import NO_REASON, Ending, ending_of, window_is_full
from trainer.scoring.settings import Settings

_CONNECT_TIMEOUT_S = 10.0
# The client wants a key even for a server that checks none.
_NO_KEY = "none"
_SENT_AT = "sent_at"
# Statuses that blame the one request. Any other would meet the next episode too.
_REQUEST_FAULTS = frozenset({400, 413, 422})
# The run sets these itself. With other values, it would score replies to something else.
_OWN_FIELDS = ("model", "messages", "stream")


class EndpointModel(Model):
    """Asks for one whole reply a request. No message that it raises holds the address or the key."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        for name in _OWN_FIELDS:
            if settings.extra_body.get(name, False) is not False:
                raise SetupError(f"--extra-body can't set {name}")
        url = connection.url
        self._connection = connection
        self._settings = settings
        self._limit_field = "max_tokens"
        self._interval_s = 60 / connection.requests_per_minute if connection.requests_per_minute else 0.0
        self._next_start = 0.0
        self._client = openai.AsyncOpenAI(
            base_url=url._replace(query="").geturl(),
            default_query=dict(parse_qsl(url.query)),
            api_key=connection.api_key or _NO_KEY,
            max_retries=connection.retries,
            timeout=openai.Timeout(connection.timeout_s, connect=_CONNECT_TIMEOUT_S),
            http_client=openai.DefaultAsyncHttpxClient(
                # As hooks, the pace and the deadline hold for the client's own retries too.
                event_hooks={"request": [self._keep_pace], "response": [_read_in_time]},
                # Otherwise HTTP_PROXY would get a request for this machine, with its key in plain text.
                trust_env=not (url.scheme == "http" and is_loopback(url.hostname or "")),
            ),
        )

    @override
    async def __aenter__(self) -> Self:
        """Refuses an address where nothing answers. Any answer will do, as not all servers list models."""
        try:
            probe = self._client.with_options(max_retries=1, timeout=_CONNECT_TIMEOUT_S)
            await probe.get("/models", cast_to=str)
        except (openai.APIStatusError, openai.APITimeoutError):
            pass
        except openai.APIConnectionError as error:
            await self._client.close()
            raise SetupError(str(self._fault(error))) from None
        return self

    @override
    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()

    @override
    async def complete(self, messages: Messages) -> Completion:
        settings, limit_field = self._settings, self._limit_field
        chosen = {"temperature": settings.temperature, limit_field: settings.max_tokens}
        body = {"model": settings.model, "messages": messages, **settings.extra_body}
        body |= {name: value for name, value in chosen.items() if value is not None}
        try:
            # Plain JSON both ways, since servers take and give fields that the client's types lack.
            answer = await self._client.post("/chat/completions", body=body, cast_to=object)
        except (ValueError, RecursionError):
            raise ModelDown("the endpoint answered with broken JSON") from None
        except openai.APIError as error:
            # OpenAI's reasoning models refuse the old name, and several servers ignore the new one.
            if error.code == "unsupported_parameter" and error.param == limit_field == "max_tokens":
                self._limit_field = "max_completion_tokens"
                return await self.complete(messages)
            raise self._fault(error) from None
        return self._completion(answer)

    async def _keep_pace(self, request: Any) -> None:
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + self._interval_s
        if start > now:
            await asyncio.sleep(start - now)
        request.extensions[_SENT_AT] = start

    def _completion(self, answer: Any) -> Completion:
        quote, hide_key = self._connection.quote, self._connection.hide_key
        # Gateways that have already sent the status 200 put a refusal in the body.
        if isinstance(answer, dict) and answer.get("error"):
            raise self._refusal(_status_in(answer["error"]), answer["error"])
        try:
            choice = answer["choices"][0]
            if choice.get("error"):
                raise self._refusal(_status_in(choice["error"]), choice["error"])
            reason = quote((choice.get("finish_reason") or "").strip())
            ending = ending_of(reason, self._settings.normal_finish or ())
            if reason and ending in (Ending.FILTER, Ending.FAULT):
                raise _stopped_by_provider(reason, ending)
            message = choice["message"]
            text = _text(message.get("content") or message.get("refusal"))
            reasoning = _text(message.get("reasoning_content") or message.get("reasoning"))
            calls = message.get("tool_calls") or filter(None, [message.get("function_call")])
            tool_calls = tuple(json.loads(hide_key(json.dumps(list(calls), allow_nan=False))))
        except (LookupError, TypeError, AttributeError, ValueError):
            raise ModelDown(f"the endpoint gave no chat completion: {quote(answer)}") from None
        # A model that chose to say nothing has a finish_reason.
        if not (text or reason):
            raise ModelDown(f"the endpoint gave no chat completion: {quote(answer)}")
        if ending is Ending.FAULT:
            raise _stopped_by_provider(NO_REASON, ending)
        return Completion(
            hide_key(text),
            truncated=ending is Ending.TOKEN_LIMIT,
            reasoning=hide_key(reasoning),
            finish_reason=reason,
            tool_calls=tool_calls,
            usage=_usage(answer.get("usage")),
        )

    def _fault(self, error: openai.APIError) -> ModelError:
        if isinstance(error, openai.APIStatusError):
            return self._refusal(error.status_code, error.body)
        cause = error.__cause__ and str(error.__cause__)
        return ModelDown(f"no answer from the endpoint: {self._connection.quote(cause or error.message)}")

    def _refusal(self, status: int, body: object) -> ModelError:
        said = body.get("message", body) if isinstance(body, dict) else body
        text = f"the endpoint answered {status}: {self._connection.quote(said)}"
        if window_is_full(status, body):
            return WindowFull(text)
        return ModelError(text) if status in _REQUEST_FAULTS else ModelDown(text)


def _stopped_by_provider(reason: str, ending: Ending) -> ModelError:
    text = f"the endpoint stopped the reply, with finish_reason {reason}"
    if ending is Ending.FILTER:
        return ModelError(text)
    return ModelDown(f"{text} (if that is how this server ends whole replies, give it to --normal-finish)")


def _status_in(error: object) -> int:
    """The status that a refusal inside a 200 answer gives itself, if it does."""
    return error["code"] if isinstance(error, dict) and type(error.get("code")) is int else 200


def _usage(given: Any) -> Usage | None:
    """A reply is as good without its counts, so odd ones are left out and are no error."""
    try:
        counts = [given["prompt_tokens"], given["completion_tokens"]]
        thinking = (given.get("completion_tokens_details") or {}).get("reasoning_tokens")
    except (LookupError, TypeError, AttributeError):
        return None
    counts += [] if thinking is None else [thinking]
    return Usage(*counts) if all(type(count) is int and count >= 0 for count in counts) else None


async def _read_in_time(response: Any) -> None:
    """The client's timeout starts again with each byte, and gateways send blank lines while they wait."""
    request = response.request
    deadline = request.extensions[_SENT_AT] + request.extensions["timeout"]["read"]
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            await response.aread()
    except TimeoutError:
        raise openai.APITimeoutError(request) from None


def _text(content: Any) -> str:
    """Content is a string, a list of typed parts, or missing."""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    # JSON can hold half a surrogate pair, which the next request could not.
    return (content or "").encode(errors="replace").decode()
