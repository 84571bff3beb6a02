"""KernelGYM's HTTP routes. Needs the `kernelgym` extra."""

import base64
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import override

import structlog
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from grpc import StatusCode
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from kernel_env import wire
from kernel_env.backends import judged_by
from kernel_env.errors import StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.server.serving import ServerOptions
from kernel_env_cli.kernelgym.jobs import Jobs
from kernel_env_cli.kernelgym.protocol import Result, Submission, TaskStatus

# Any other error is ours, and is answered with 503, which the client retries.
_HTTP_STATUS = {
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
}
# The client reuses a connection for 30 s, and gives a penalty if the server closes one as it sends.
_KEEP_ALIVE_S = 120

log = structlog.get_logger()


def create_app(jobs: Jobs, evaluator: Evaluator, token: str | None) -> FastAPI:
    """The routes that Dr. Kernel's scripts call."""
    app = FastAPI(title="kernel-env", openapi_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=wire.MAX_REQUEST_BYTES)
    app.add_middleware(_Guard, token=token)
    app.add_exception_handler(RequestValidationError, _refusal)
    app.add_exception_handler(StatusError, _failure)
    app.add_exception_handler(Exception, _failure)
    started = time.monotonic()

    @app.post("/evaluate")
    async def evaluate(submission: Submission, request: Request) -> Result:
        # The evaluator's queue takes turns between clients.
        wire.current_client.set(f"kernelgym:{request.client.host if request.client else ''}")
        return await jobs.submit(submission)

    @app.get("/status/{task_id:path}")
    async def status(task_id: str) -> TaskStatus:
        return jobs.status(task_id)

    @app.get("/results/{task_id:path}")
    async def results(task_id: str) -> Result:
        return jobs.result(task_id)

    @app.get("/health")
    async def health() -> dict[str, object]:
        found = await evaluator.capabilities()
        return {
            "status": "healthy" if found.concurrency else "unhealthy",
            "timestamp": datetime.now(UTC).isoformat(),
            "judged_by": judged_by(found),
            "gpu_status": {
                gpu.id: {"name": gpu.name, "available": not gpu.out_of_service} for gpu in found.gpus
            },
            "active_tasks": jobs.running,
            "total_processed": jobs.total_finished,
            "uptime": time.monotonic() - started,
        }

    return app


class Server(uvicorn.Server):
    """Serves until SIGINT or SIGTERM, and then answers the open calls with 503."""

    def __init__(self, app: FastAPI, jobs: Jobs, options: ServerOptions) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            backlog=wire.MAX_QUEUE,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=5,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        super().__init__(config)
        self._jobs = jobs

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._jobs.stop()
        await super().shutdown(sockets)


class _Guard:
    """Refuses strangers and web pages before their data is read.

    Unlike gRPC's health check, `/health` needs the token too. Dr. Kernel calls it before it trains, so a
    wrong token stops the run, where it would otherwise turn every reward into a penalty.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, headers = self._app, Headers(raw=scope.get("headers", []))
        if scope["type"] == "http":
            if "origin" in headers:
                app = JSONResponse({"detail": "requests from web pages are refused"}, 403)
            elif not wire.is_authorized(_as_bearer(headers.get(wire.AUTHORIZATION_HEADER, "")), self._token):
                advice = "the token is missing or wrong; put it in the URL, as http://:TOKEN@HOST:PORT"
                app = JSONResponse({"detail": advice}, 401)
        await app(scope, receive, send)


def _as_bearer(header: str) -> str:
    """KernelGYM's client sets no header of its own, but sends a password in its URL as Basic credentials."""
    scheme, _, credentials = header.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return wire.bearer(base64.b64decode(credentials).decode().partition(":")[2])
    return header


def _refusal(request: Request, error: Exception) -> JSONResponse:
    problems = error.errors() if isinstance(error, RequestValidationError) else ()
    why = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)
    # Logged, since the client shows only the status code.
    log.warning("refused", why=why)
    return JSONResponse({"detail": why}, 422)


def _failure(request: Request, error: Exception) -> JSONResponse:
    if not isinstance(error, StatusError):
        return JSONResponse({"detail": f"{type(error).__name__} in the server; see its log"}, 503)
    return JSONResponse({"detail": error.message}, _HTTP_STATUS.get(error.code, 503))
