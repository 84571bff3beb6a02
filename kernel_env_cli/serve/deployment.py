"""Puts together the services of one `kernel-env serve` process."""

import asyncio
import gc
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from env_service.kernel_tasks.catalog import load_catalog
from env_service.options import EnvOptions, default_store_path
from env_service.registry import BUILT_IN, find_environment
from env_service.server import serve_env
from evaluator_service.admission import admitted
from evaluator_service.server import serve_evaluator
from kernel_env.errors import SetupError
from kernel_env.evaluator import Evaluator
from kernel_env.server.metrics import serve_metrics
from kernel_env.server.serving import ServerOptions, check_port
from kernel_env.service_options import MOCK, NO_EVALUATOR, ServiceOptions
from kernel_env.wire import EVALUATOR_PORT, is_loopback
from kernel_env_cli.evaluators import baseline_of, open_evaluator, policy_of

log = structlog.get_logger()


@dataclass(frozen=True)
class Deployment:
    services: ServiceOptions
    server: ServerOptions
    # None leaves that server out, except that an evaluator in this process gets its usual port.
    env_port: int | None
    evaluator_port: int | None
    metrics_port: int | None
    ray: str | None
    ray_resource: str | None
    max_turns: int | None
    max_queue: int
    max_open_episodes: int
    keep_days: float | None
    # Whether to start although no evaluator answers yet.
    wait_for_evaluators: bool


async def run_services(deployment: Deployment, on_ready: Callable[[Mapping[str, str]], None]) -> None:
    """Serves until cancelled. The env service stops first, since its last steps need the evaluator."""
    server = deployment.server
    env_options = _env_options(deployment)
    needs_evaluator = _needs_evaluator(deployment)
    ports = {
        "env": deployment.env_port,
        "evaluator": _evaluator_port(deployment) if needs_evaluator else None,
        "metrics": deployment.metrics_port,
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
        # What start-up made lasts for good, and each full collection would walk it again.
        gc.freeze()
        log.info("ready", **{name: address for name, address in addresses.items() if address})
        on_ready(addresses)
        try:
            await asyncio.Event().wait()
        finally:
            log.info("draining", limit_s=server.drain_s)


def _env_options(deployment: Deployment) -> EnvOptions:
    services, port = deployment.services, deployment.env_port
    return EnvOptions(
        environments=services.environments,
        tasks=services.task_paths,
        rubric=services.rubric,
        max_turns=deployment.max_turns,
        partial_credit=services.partial_credit,
        policy=policy_of(services),
        baseline=baseline_of(services),
        # No client could find a service on a free port again, so its episodes need not outlast it.
        store=services.store or (default_store_path(port) if port else None),
        keep_days=deployment.keep_days,
        event_log=services.event_log,
        max_open_episodes=deployment.max_open_episodes,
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
    if deployment.evaluator_port is not None:
        return deployment.evaluator_port
    # An evaluator that runs elsewhere may well be on this machine, and hold the usual port.
    elsewhere = deployment.services.evaluators not in ((), (MOCK,))
    return None if elsewhere and deployment.env_port is not None else EVALUATOR_PORT


def _check_ports(host: str, ports: list[int]) -> None:
    for port in ports:
        if ports.count(port) > 1:
            raise SetupError(f"port {port} is given to two services; choose another for one")
        check_port(host, port)


async def _start_evaluator(stack: AsyncExitStack, deployment: Deployment) -> Evaluator:
    services = deployment.services
    if deployment.ray:
        from evaluator_service.cluster import open_cluster

        for_nodes = replace(services, tasks=_kernel_task_paths(services))
        pool = await stack.enter_async_context(
            open_cluster(deployment.ray, for_nodes, deployment.ray_resource)
        )
        return await stack.enter_async_context(admitted(pool, deployment.max_queue))
    if deployment.ray_resource:
        raise SetupError("--ray-resource needs --ray")
    # Only the real evaluator asks whose a task is.
    owns = (lambda task: False) if services.evaluators else load_catalog(_kernel_task_paths(services)).owns
    evaluator = await stack.enter_async_context(open_evaluator(services, owns, deployment.max_queue))
    if not deployment.wait_for_evaluators:
        await evaluator.capabilities()
    return evaluator


def _kernel_task_paths(services: ServiceOptions) -> list[Path]:
    """Those that the env service gives to the kernel environment: all that no other one claims."""
    main, *others = map(find_environment, services.environments or BUILT_IN)
    claimed = {path for path in services.task_paths for kind in others if kind.claims(path)}
    return [path for path in services.task_paths if path not in claimed and main.needs_evaluator]
