"""Starts the evaluator and the HTTP server in front of it."""

import asyncio
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress

import structlog

from env_service.kernel_tasks.catalog import load_catalog
from kernel_env import wire
from kernel_env.backends import judged_by
from kernel_env.errors import StatusError
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.local import evaluator_address
from kernel_env.server.serving import ServerOptions, check_port
from kernel_env.service_options import ServiceOptions
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests
from kernel_env_cli.evaluators import request_template
from kernel_env_cli.kernelgym.jobs import Jobs
from kernel_env_cli.kernelgym.server import Server, create_app

log = structlog.get_logger()


def run(services: ServiceOptions, options: ServerOptions, audit: bool) -> None:
    """Prints the server's URL once it is ready, and serves until it is told to stop."""
    template = request_template(services)
    known_tasks = list(_readable_tasks(services))
    with _listen(options) as listener, evaluator_address(services) as address:
        asyncio.run(_serve(listener, address, options, template, known_tasks, audit))


async def _serve(
    listener: socket.socket,
    address: str,
    options: ServerOptions,
    template: EvaluateRequest,
    known_tasks: Sequence[KernelTask],
    audit: bool,
) -> None:
    async with AsyncEvaluatorClient(address) as evaluator:
        found = await evaluator.capabilities()
        # An evaluator that comes back without its GPU must not go on giving rewards.
        template.required_backend = found.backend
        if found.backend == BACKEND_GPU:
            log.info("backend", judged_by=judged_by(found))
        else:
            log.warning("backend", judged_by=judged_by(found), risk="no GPU judges, so rewards can be faked")
        jobs = Jobs(VerdictRequests(evaluator, audit), template, known_tasks)
        server = Server(create_app(jobs, evaluator, options.token), jobs, options)
        scheme = "https" if options.tls_cert else "http"
        print(f"{scheme}://{wire.host_and_port(options.host, listener.getsockname()[1])}", flush=True)
        await server.serve([listener])


def _readable_tasks(services: ServiceOptions) -> Iterator[KernelTask]:
    for entry in load_catalog(services.task_paths):
        with suppress(StatusError):
            yield entry.task()


def _listen(options: ServerOptions) -> socket.socket:
    check_port(options.host, options.port)
    if not wire.is_loopback(options.host) and options.tls_cert is None:
        log.warning("no_tls", risk="the token and the code cross the network unencrypted")
    host = options.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, options.port), family=family)
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
