"""Puts together the services of one `kernel-env serve` process."""

import asyncio
import gc
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import structlog

from env_service.kernel_tasks.catalog import load_catalog
from env_service.options import EnvOptions, default_store_path
from env_service.registry import BUILT_IN, find_environment
from env_service.server import serve_env
from evaluator_service.admission import admitted
from evaluator_service.server import serve_evaluator
from kernel_env.backends import backend_name, judged_by
from kernel_env.errors import SetupError, StatusError
from kernel_env.evaluator import Evaluator
from kernel_env.flags import filled_from
from kernel_env.server.metrics import serve_metrics
from kernel_env.server.serving import ServerOptions, check_port
from kernel_env.service_options import MOCK, NO_EVALUATOR, ServiceOptions
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU
from kernel_env.wire import EVALUATOR_PORT, is_loopback
from kernel_env_cli.evaluators import baseline_of, open_evaluator, policy_of, precision_of, wants_kernelbench
from kernel_env_cli.serve.options import ServeOptions

_POOL_POLL_S = 0.5

log = structlog.get_logger()


@dataclass(frozen=True)
class Deployment:
    """All that one `serve` process was asked for."""

    services: ServiceOptions
    options: ServeOptions
    # What its servers have in common. Each gets a port of its own.
    server: ServerOptions
    # Whether to start although no evaluator answers yet.
    wait_for_evaluators: bool

    @property
    def env_port(self) -> int | None:
        """None if no env service is served."""
        return None if self.options.no_env else self.options.port


async def run_services(deployment: Deployment, on_ready: Callable[[Mapping[str, str]], None]) -> None:
    """Serves until cancelled. The env service stops first, since its last steps need the evaluator."""
    server = deployment.server
    env_options = _env_options(deployment)
    needs_evaluator = _needs_evaluator(deployment)
    ports = {
        "env": deployment.env_port,
        "evaluator": _evaluator_port(deployment) if needs_evaluator else None,
        "metrics": deployment.options.metrics_port,
    }
    _check_ports(server.host, [port for port in ports.values() if port])
    listen = {name: replace(server, port=port) for name, port in ports.items() if port is not None}
    if not is_loopback(server.host) and server.tls_cert is None:
        log.warning("no_tls", risk="the token and the code cross the network unencrypted")

    addresses = dict.fromkeys(ports, "")
    async with AsyncExitStack() as stack:
        if "metrics" in listen:
            addresses["metrics"] = stack.enter_context(serve_metrics(listen["metrics"]))
        evaluator = await _start_evaluator(stack, deployment) if needs_evaluator else None
        if evaluator and "evaluator" in listen:
            addresses["evaluator"] = await stack.enter_async_context(
                serve_evaluator(evaluator, listen["evaluator"])
            )
        if "env" in listen:
            addresses["env"] = await stack.enter_async_context(
                serve_env(evaluator, env_options, listen["env"])
            )
        # Objects made at start-up are never freed, so keep the garbage collector from scanning them.
        gc.freeze()
        log.info("ready", **{name: address for name, address in addresses.items() if address})
        if evaluator:
            stack.callback(asyncio.create_task(_log_backend(evaluator, deployment)).cancel)
        on_ready(addresses)
        try:
            await asyncio.Event().wait()
        finally:
            log.info("draining", limit_s=server.drain_s)


def _env_options(deployment: Deployment) -> EnvOptions:
    services, port = deployment.services, deployment.env_port
    return filled_from(
        EnvOptions,
        services,
        deployment.options,
        environments=services.environments,
        tasks=services.task_paths,
        policy=policy_of(services),
        baseline=baseline_of(services),
        precision=precision_of(services),
        kernelbench=wants_kernelbench(services),
        # No client could find a service on a free port again, so its episodes need not outlast it.
        store=services.store or (default_store_path(port) if port else None),
    )


def _needs_evaluator(deployment: Deployment) -> bool:
    if deployment.env_port is None:
        return True
    if deployment.services.evaluators == (NO_EVALUATOR,):
        return False
    return any(
        find_environment(name).needs_evaluator for name in deployment.services.environments or BUILT_IN
    )


def _evaluator_port(deployment: Deployment) -> int | None:
    if deployment.options.evaluator_port is not None:
        return deployment.options.evaluator_port
    # An evaluator that runs elsewhere may well be on this machine, and hold the usual port.
    elsewhere = deployment.services.evaluator_addresses
    return None if elsewhere and deployment.env_port is not None else EVALUATOR_PORT


def _check_ports(host: str, ports: list[int]) -> None:
    for port in ports:
        if ports.count(port) > 1:
            raise SetupError(f"port {port} is given to two services; choose another for one")
        check_port(host, port)


async def _start_evaluator(stack: AsyncExitStack, deployment: Deployment) -> Evaluator:
    services = deployment.services
    if deployment.options.ray:
        from evaluator_service.cluster import open_cluster

        for_nodes = replace(services, tasks=_kernel_task_paths(services))
        pool = await stack.enter_async_context(
            open_cluster(deployment.options.ray, for_nodes, deployment.options.ray_resource)
        )
        return await stack.enter_async_context(admitted(pool, deployment.options.max_queue))
    if deployment.options.ray_resource:
        raise SetupError("--ray-resource needs --ray")
    # Only an evaluator that runs kernels in this process needs to know which tasks the operator loaded.
    runs_here = not services.evaluator_addresses and services.stand_in != MOCK
    owns = load_catalog(_kernel_task_paths(services)).owns if runs_here else lambda task: False
    evaluator = await stack.enter_async_context(open_evaluator(services, owns, deployment.options.max_queue))
    if not deployment.wait_for_evaluators:
        await evaluator.capabilities()
    return evaluator


async def _log_backend(evaluator: Evaluator, deployment: Deployment) -> None:
    """Logs what judges. A pool may not know yet, so for one it logs that first, and again when it does."""
    pool = ", ".join(deployment.services.evaluator_addresses) or ("Ray" if deployment.options.ray else "")
    fields = {"pool": pool} if pool else {}
    for attempt in count():
        try:
            found = await evaluator.capabilities()
            break
        except StatusError as error:
            if not attempt:
                log.info("backend", backend="pool", waiting=error.message, **fields)
            await asyncio.sleep(_POOL_POLL_S)
    fields |= {"backend": backend_name(found.backend), "judged_by": judged_by(found)}
    if found.backend == BACKEND_GPU or deployment.services.stand_in:
        log.info("backend", **fields)
    else:
        log.warning("backend", **fields, risk="no GPU judges, so rewards can be faked")


def _kernel_task_paths(services: ServiceOptions) -> list[Path]:
    """The paths in --tasks that hold kernel tasks: all that no other environment claims."""
    main, *others = map(find_environment, services.environments or BUILT_IN)
    claimed = {path for path in services.task_paths for kind in others if kind.claims(path)}
    return [path for path in services.task_paths if path not in claimed and main.needs_evaluator]
