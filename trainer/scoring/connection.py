"""Where an endpoint is, which key it may be sent, and how both stay out of messages."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from kernel_env.errors import SetupError
from kernel_env.wire import is_loopback

KEY_VARIABLE = "OPENAI_API_KEY"
_HIDDEN_KEY, _HIDDEN_ADDRESS = "[API key]", "[address]"
_MAX_QUOTED_CHARS = 500


@dataclass(frozen=True)
class Connection:
    """How to reach an endpoint. None of it changes a run's results, and none of it is stored."""

    base_url: str = field(repr=False)
    api_key: str = field(default="", repr=False)
    # After a rate limit, a server error or a lost connection, with back-off or as `Retry-After` says.
    retries: int = 6
    timeout_s: float = 1800.0
    requests_per_minute: float | None = None

    def __post_init__(self) -> None:
        split_url(self.base_url)
        if not re.fullmatch("[!-~]*", self.api_key):
            raise SetupError("the API key must be printable ASCII, without spaces")

    @property
    def url(self) -> SplitResult:
        """The parts of the base URL."""
        return split_url(self.base_url)

    def quote(self, said: object) -> str:
        """A server's or a library's words as one printable line, without the key or the address."""
        url, text = self.url, str(said)
        values = [value for _, value in parse_qsl(url.query)] + [unquote(url.password or "")]
        for secret in filter(None, [self.api_key, url.query, *filter(_is_secret, values)]):
            text = text.replace(secret, _HIDDEN_KEY)
        # Longest first. A path can name an account or a deployment.
        parts = filter(None, [url.netloc, url.netloc.rpartition("@")[2], url.hostname])
        host = rf"(?<![\w-])(?:{'|'.join(map(re.escape, parts))})(?![\w-])(?:', \d+)?"
        path = rf"|{re.escape(url.path)}\b" if url.path else ""
        text = re.sub(host + path, _HIDDEN_ADDRESS, text, flags=re.IGNORECASE)
        return "".join(letter if letter.isprintable() else " " for letter in text[:_MAX_QUOTED_CHARS])

    def hide_key(self, text: str) -> str:
        """A reply without the key, in case the server repeats it."""
        return text.replace(self.api_key, _HIDDEN_KEY) if _is_secret(self.api_key) else text


def split_url(base_url: str) -> SplitResult:
    """Takes a URL with or without `/chat/completions`. An error does not repeat it."""
    try:
        url = urlsplit(base_url.strip())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise SetupError("the base URL must be an http:// or https:// address, as http://127.0.0.1:8000/v1")
    return url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions"))


def api_key_for(base_url: str, variable: str | None) -> str:
    """The key in the environment variable that the user named, else in OPENAI_API_KEY if that is safe.

    OPENAI_API_KEY is often set for another purpose, so unless it is named, it never crosses a network
    unencrypted.
    """
    if variable is not None:
        if not (key := os.environ.get(variable, "").strip()):
            # The name is not repeated: it may be the key itself.
            raise SetupError("--api-key-env: no environment variable has that name")
        return key
    url = split_url(base_url)
    is_private = url.scheme == "https" or is_loopback(url.hostname or "")
    return os.environ.get(KEY_VARIABLE, "").strip() if is_private else ""


def _is_secret(key: str) -> bool:
    """A placeholder such as "EMPTY" or "1234" is no secret, and hiding it could break the model's code."""
    return len(key) >= 8 and not (key.isalpha() or key.isdigit())
