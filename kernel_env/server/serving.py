"""Runs one gRPC service, with health checks, reflection, limits, a token and TLS."""

import asyncio
import errno
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from kernel_env import wire
from kernel_env.errors import SetupError
from kernel_env.server.guard import Guard
from kernel_env.server.reflection import add_reflection

# Calls that have arrived and are not yet picked up. gRPC cancels those past 1,000 by default.
_MAX_PENDING_CALLS = 65_536
_SERVER_ARGUMENTS = (
    # Otherwise a second server would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", wire.MAX_REQUEST_BYTES),
    ("grpc.max_send_message_length", wire.MAX_RESPONSE_BYTES),
    ("grpc.keepalive_time_ms", 3 * wire.KEEPALIVE_MS),
    ("grpc.http2.min_ping_interval_without_data_ms", wire.KEEPALIVE_MS // 2),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS),
)


@dataclass(frozen=True)
class ServerOptions:
    """Where one server listens, and how it is protected. Raises `SetupError` for an unsafe mix."""

    host: str = wire.LOOPBACK
    # 0 takes a free one.
    port: int = 0
    token: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    # How long calls under way may go on once the server is told to stop.
    drain_s: float = 30.0

    def __post_init__(self) -> None:
        if not self.token and not wire.is_loopback(self.host):
            raise SetupError(
                f"serving on {self.host!r}, beyond loopback, needs a token: set {wire.TOKEN_VARIABLE}"
            )
        if (self.tls_cert is None) != (self.tls_key is None):
            raise SetupError("TLS needs both --tls-cert and --tls-key")
        # gRPC would report a bad pair only as a failure to bind.
        self.tls_context()

    def tls_context(self) -> ssl.SSLContext | None:
        """The certificate and key, loaded; None without TLS."""
        if self.tls_cert is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            pair = f"{self.tls_cert} and {self.tls_key}"
            raise SetupError(f"{pair} are not a PEM certificate and its unencrypted key: {error}") from error
        return context


@asynccontextmanager
async def serving(
    service_name: str, add_servicer: Callable[[grpc.aio.Server], None], options: ServerOptions
) -> AsyncIterator[str]:
    """Yields the address that clients connect to, and drains on exit.

    A `StatusError` that a handler raises becomes the call's status.
    """
    server = grpc.aio.server(interceptors=[Guard(options.token)], options=_SERVER_ARGUMENTS)
    add_servicer(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    add_reflection(server, [service_name, health.SERVICE_NAME])
    address = _listen(server, options)
    await checks.set(service_name, health_pb2.HealthCheckResponse.SERVING)
    await server.start()
    try:
        yield address
    finally:
        await checks.enter_graceful_shutdown()
        try:
            await server.stop(options.drain_s)
        except asyncio.CancelledError:
            await server.stop(None)
            raise


def check_port(host: str, port: int) -> None:
    """Raises `SetupError`, with the reason that gRPC would leave out, if the port can't be listened on."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"port {port} is already in use on {host}; choose another") from error
        raise SetupError(f"can't listen on {wire.host_and_port(host, port)}: {error.strerror}") from error


def _listen(server: grpc.aio.Server, options: ServerOptions) -> str:
    check_port(options.host, options.port)
    wanted = wire.host_and_port(options.host, options.port)
    if options.tls_cert is None or options.tls_key is None:
        return wire.host_and_port(options.host, server.add_insecure_port(wanted))
    pair = options.tls_key.read_bytes(), options.tls_cert.read_bytes()
    port = server.add_secure_port(wanted, grpc.ssl_server_credentials([pair]))
    return wire.TLS_SCHEME + wire.host_and_port(options.host, port)
