"""Serves the process's Prometheus metrics, behind the same token and TLS as its services."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from kernel_env import wire
from kernel_env.server.serving import ServerOptions, check_port


@contextmanager
def serve_metrics(options: ServerOptions) -> Iterator[str]:
    """Yields the URL to scrape."""

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            if wire.is_authorized(self.headers.get(wire.AUTHORIZATION_HEADER), options.token):
                super().do_GET()
            else:
                self.send_error(HTTPStatus.UNAUTHORIZED, "the bearer token is missing or wrong")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in options.host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up, or speaks no TLS, is not worth a traceback."""

    check_port(options.host, options.port)
    tls = options.tls_context()
    with Server((options.host.strip("[]"), options.port), Handler) as server:
        if tls:
            # The handshake is left to each connection's thread, so a silent peer holds up no other.
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            address = wire.host_and_port(options.host, server.server_port)
            yield f"{'https' if tls else 'http'}://{address}/metrics"
        finally:
            server.shutdown()
