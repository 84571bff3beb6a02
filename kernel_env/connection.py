"""Opens channels to a service at `HOST:PORT`, or over TLS at `tls://HOST:PORT`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from kernel_env import wire
from kernel_env.errors import SetupError, StatusError

_ADDRESS = re.compile(rf"({wire.TLS_SCHEME})?(?P<target>(?P<host>[\w.-]+|\[[\w:.%]+\]):(?P<port>\d{{1,5}}))")
# The start of gRPC's message for a call that reached no server. The cause comes after it.
_NOT_REACHED = re.compile(
    r"failed to connect(?:.*?ipv[46]:\S+: )?|(?=errors resolving|DNS resolution failed)"
)
_CHANNEL_ARGUMENTS = (
    ("grpc.max_receive_message_length", wire.MAX_RESPONSE_BYTES),
    # Pings find a peer that vanished without closing the connection.
    ("grpc.keepalive_time_ms", wire.KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", wire.KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", wire.KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # A restarted service is found within a second, not within gRPC's two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Channels don't share a connection, so each reconnects alone and counts as a client in the fair queue.
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True)
class Credentials:
    """What a client needs to be let in, and to trust the server."""

    token: str | None = field(default=None, repr=False)
    # The certificates to trust for a `tls://` address. None trusts the public ones.
    tls_ca: Path | str | None = None

    def __post_init__(self) -> None:
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise SetupError("a token must be printable ASCII, without spaces")

    @classmethod
    def from_environment(cls) -> "Credentials":
        """Reads KERNEL_ENV_TOKEN and KERNEL_ENV_TLS_CA."""
        ca = os.environ.get(wire.TLS_CA_VARIABLE)
        return cls(os.environ.get(wire.TOKEN_VARIABLE, "").strip() or None, ca or None)


def open_channel(address: str, credentials: Credentials | None = None) -> grpc.Channel:
    """A channel that sends the token with each call. Credentials default to the environment's."""
    credentials = credentials or Credentials.from_environment()
    channel = _open(grpc, address, credentials)
    return grpc.intercept_channel(channel, _Token(credentials.token)) if credentials.token else channel


def open_async_channel(address: str, credentials: Credentials | None = None) -> grpc.aio.Channel:
    """As `open_channel`, for the running event loop."""
    credentials = credentials or Credentials.from_environment()
    token = credentials.token
    interceptors = [_AsyncUnaryToken(token), _AsyncStreamToken(token)] if token else None
    return _open(grpc.aio, address, credentials, interceptors=interceptors)


def status_error(error: grpc.RpcError, address: str) -> StatusError:
    """A failed call as the error that the service raised."""
    code, message = error.code(), error.details() or ""
    if code is grpc.StatusCode.UNAVAILABLE and (wording := _NOT_REACHED.match(message)):
        message = f"can't reach {address}: {message[wording.end() :].strip()}"
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        # gRPC gives it the code of a full queue, but trying again can't help.
        code = grpc.StatusCode.INVALID_ARGUMENT
    return StatusError(code, message)


def _open(api: Any, address: str, credentials: Credentials, **extras: object) -> Any:
    parts = _ADDRESS.fullmatch(address.strip())
    # gRPC would take a larger port modulo 65,536, and send the token there.
    if parts is None or int(parts["port"]) > 65_535:
        raise SetupError(f"{address!r} is not an address: write HOST:PORT, or {wire.TLS_SCHEME}HOST:PORT")
    # gRPC would send even loopback calls to a proxy that the environment names.
    options = (*_CHANNEL_ARGUMENTS, ("grpc.enable_http_proxy", int(not wire.is_loopback(parts["host"]))))
    if not parts[1]:
        return api.insecure_channel(parts["target"], options=options, **extras)
    roots = Path(credentials.tls_ca).read_bytes() if credentials.tls_ca else None
    return api.secure_channel(parts["target"], grpc.ssl_channel_credentials(roots), options=options, **extras)


class _TokenHeader:
    # An interceptor, since gRPC's own call credentials work only over TLS.
    def __init__(self, token: str) -> None:
        self._header = (wire.AUTHORIZATION_HEADER, wire.bearer(token))

    def _send(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=(*(details.metadata or ()), self._header)), request)

    async def _send_async(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        return await self._send(continuation, details, request)


class _Token(_TokenHeader, grpc.UnaryUnaryClientInterceptor, grpc.StreamStreamClientInterceptor):
    intercept_unary_unary = intercept_stream_stream = _TokenHeader._send  # type: ignore[assignment]


class _AsyncUnaryToken(_TokenHeader, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = _TokenHeader._send_async  # type: ignore[assignment]


class _AsyncStreamToken(_TokenHeader, grpc.aio.StreamStreamClientInterceptor):
    intercept_stream_stream = _TokenHeader._send_async  # type: ignore[assignment]
