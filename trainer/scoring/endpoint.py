"""A model behind an OpenAI-compatible chat endpoint."""

import asyncio
import re
import time
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import openai

from kernel_env.errors import SetupError
from trainer.scoring.model import Completion, Messages, Model, ModelDown, ModelError, WindowFull
from trainer.scoring.settings import Settings

_CONNECT_TIMEOUT_S = 10.0
_MAX_ERROR_CHARS = 500
# The client wants a key even for a server that checks none.
_NO_KEY = "none"
_HIDDEN = "[API key]"
_SENT_AT = "sent_at"
# Statuses that blame the one request. Any other would meet the next episode too.
_REQUEST_FAULTS = frozenset({400, 413, 422})
# There is no common code for this, so these are the words that servers use.
_WINDOW_FULL = re.compile(r"context[ _](length|size|window)|maximum model length|prompt is too long", re.I)
# The provider stopped the reply; the model did not.
_PROVIDER_STOPS = ("content_filter", "error", "abort", "insufficient_system_resource")
_CUT_OFF = ("length", "model_length", "max_tokens")
# The run sets these itself. Another value would have it score replies to something else.
_OWN_FIELDS = ("model", "messages", "stream")


@dataclass(frozen=True)
class Connection:
    """How to reach an endpoint. None of it changes a run's results, and none of it is stored."""

    base_url: str = field(repr=False)
    api_key: str = field(default="", repr=False)
    # After a rate limit, a server error or a lost connection, with back-off or as `Retry-After` says.
    retries: int = 6
    timeout_s: float = 1800.0
    requests_per_minute: float | None = None


class EndpointModel(Model):
    def __init__(self, connection: Connection, settings: Settings) -> None:
        url = urlsplit(connection.base_url.strip())
        if url.scheme not in ("http", "https") or not url.hostname:
            raise SetupError("the base URL must start with http:// or https://, as http://127.0.0.1:8000/v1")
        self._key = connection.api_key.strip()
        if not re.fullmatch("[!-~]*", self._key):
            raise SetupError("the API key must be printable ASCII, without spaces")
        for name in _OWN_FIELDS:
            if settings.extra_body.get(name, False) is not False:
                raise SetupError(f"--extra-body can't set {name}")
        query = dict(parse_qsl(url.query))
        self._secrets = [self._key, url.query, *filter(_is_secret, query.values())]
        # Without the user name or the query, which can hold secrets.
        self._host = url.netloc.rpartition("@")[2]
        self._settings = settings
        self._limit_field = "max_tokens"
        self._interval_s = 60 / connection.requests_per_minute if connection.requests_per_minute else 0.0
        self._next_start = 0.0
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._client = openai.AsyncOpenAI(
            base_url=url._replace(path=path, query="").geturl(),
            default_query=query,
            api_key=self._key or _NO_KEY,
            max_retries=connection.retries,
            timeout=openai.Timeout(connection.timeout_s, connect=_CONNECT_TIMEOUT_S),
            # Hooks, so that they hold for the client's own retries too.
            http_client=openai.DefaultAsyncHttpxClient(
                event_hooks={"request": [self._keep_pace], "response": [_read_in_time]}
            ),
        )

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

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()

    async def complete(self, messages: Messages) -> Completion:
        settings, limit_field = self._settings, self._limit_field
        chosen = {"temperature": settings.temperature, limit_field: settings.max_tokens}
        body = {"model": settings.model, "messages": messages, **settings.extra_body}
        body |= {name: value for name, value in chosen.items() if value is not None}
        try:
            # Plain JSON both ways, since servers take and give fields that the client's types lack.
            answer = await self._client.post("/chat/completions", body=body, cast_to=object)
        except openai.APIError as error:
            # OpenAI's reasoning models refuse the old name, and several servers ignore the new one.
            if error.code == "unsupported_parameter" and error.param == limit_field == "max_tokens":
                self._limit_field = "max_completion_tokens"
                return await self.complete(messages)
            raise self._fault(error) from None
        except (ValueError, RecursionError):
            raise ModelDown(f"{self._host} answered with broken JSON") from None
        return self._completion(answer)

    async def _keep_pace(self, request: Any) -> None:
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + self._interval_s
        if start > now:
            await asyncio.sleep(start - now)
        request.extensions[_SENT_AT] = start

    def _completion(self, answer: Any) -> Completion:
        try:
            choice = answer["choices"][0]
            message, finish_reason = choice["message"], (choice.get("finish_reason") or "").lower()
            text = _text(message.get("content") or message.get("refusal"))
            reasoning = _text(message.get("reasoning_content") or message.get("reasoning"))
        except (LookupError, TypeError, AttributeError):
            raise ModelDown(f"{self._host} gave no chat completion: {self._quote(answer)}") from None
        if choice.get("error"):
            raise ModelError(f"{self._host} stopped the reply: {self._quote(choice['error'])}")
        # A model that chose to say nothing has a finish_reason.
        if not (text or finish_reason):
            raise ModelDown(f"{self._host} gave no chat completion: {self._quote(answer)}")
        if finish_reason in _PROVIDER_STOPS:
            raise ModelError(f"{self._host} stopped the reply, with finish_reason {finish_reason}")
        return Completion(self._hide_key(text), finish_reason in _CUT_OFF, self._hide_key(reasoning))

    def _fault(self, error: openai.APIError) -> ModelError:
        if not isinstance(error, openai.APIStatusError):
            cause = error.__cause__ and str(error.__cause__)
            return ModelDown(f"no answer from {self._host}: {self._quote(cause or error.message)}")
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        text = f"{self._host} answered {error.status_code}: {self._quote(said)}"
        if error.status_code not in _REQUEST_FAULTS:
            return ModelDown(text)
        return WindowFull(text) if _WINDOW_FULL.search(f"{error.code} {said}") else ModelError(text)

    def _quote(self, said: object) -> str:
        """A server's words, which may repeat the key, as one printable line."""
        text = str(said)
        for secret in filter(None, self._secrets):
            text = text.replace(secret, _HIDDEN)
        return "".join(letter if letter.isprintable() else " " for letter in text[:_MAX_ERROR_CHARS])

    def _hide_key(self, text: str) -> str:
        return text.replace(self._key, _HIDDEN) if _is_secret(self._key) else text


def _is_secret(key: str) -> bool:
    """A stand-in such as "EMPTY" or "1234" is none, and hiding it could break the model's code."""
    return len(key) >= 8 and not (key.isalpha() or key.isdigit())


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
