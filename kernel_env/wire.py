"""What both ends of a connection agree on: addresses, headers and limits."""

import hmac
import ipaddress
from contextvars import ContextVar

ENV_PORT = 50051
EVALUATOR_PORT = 50052
LOOPBACK = "127.0.0.1"
TLS_SCHEME = "tls://"

MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_RESPONSE_BYTES = 64 * 1024 * 1024
MAX_QUEUE = 4096
KEEPALIVE_MS = 20_000

TOKEN_VARIABLE = "KERNEL_ENV_TOKEN"
TLS_CA_VARIABLE = "KERNEL_ENV_TLS_CA"
AUTHORIZATION_HEADER = "authorization"
CLIENT_HEADER = "kernel-env-client"

# Who the running call is for. A server sets it and an evaluator client passes it on, so that
# the evaluator can take turns between clients that all come through one env service.
current_client: ContextVar[str] = ContextVar("current_client", default="")


def bearer(token: str) -> str:
    """The value of the authorization header."""
    return f"Bearer {token}"


def is_authorized(header: object, token: str | None) -> bool:
    """Whether the header holds the token. With no token, every call is authorised."""
    return not token or hmac.compare_digest(str(header).encode(errors="replace"), bearer(token).encode())


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the host."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def host_and_port(host: str, port: int) -> str:
    """The address, with brackets around an IPv6 host."""
    host = host.strip("[]")
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
