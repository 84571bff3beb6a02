"""Keeps an evaluator on every GPU of a Ray cluster. Ray places and restarts them; the work goes by gRPC."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import structlog
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from evaluator_service.pool import EvaluatorPool
from kernel_env.connection import Credentials
from kernel_env.errors import SetupError
from kernel_env.local import local_services
from kernel_env.service_options import EVALUATOR_FLAGS, INTERPRETER, MOCK, ServiceOptions
from kernel_env.v1.evaluator_pb2 import BACKEND_GPU, BACKEND_INTERPRETER, BACKEND_MOCK
from kernel_env.wire import TOKEN_VARIABLE

_SURVEY_EVERY_S = 1.0
_RETRY_START_AFTER_S = 10.0
_BACKENDS = {None: BACKEND_GPU, INTERPRETER: BACKEND_INTERPRETER, MOCK: BACKEND_MOCK}

log = structlog.get_logger()


class NodeEvaluator:
    """A Ray actor that runs one evaluator in a child process, away from Ray's threads.

    If either of the two processes dies the other ends too, and Ray starts both again.
    """

    def __init__(self, options: ServiceOptions, token: str) -> None:
        os.environ[TOKEN_VARIABLE] = token
        self._stack = ExitStack()
        host = ray.util.get_node_ip_address()
        self._services = self._stack.enter_context(local_services(options, "--no-env", f"--host={host}"))
        threading.Thread(target=self._exit_with_child, daemon=True).start()

    def address(self) -> str:
        return self._services.evaluator

    def _exit_with_child(self) -> None:
        self._services.process.wait()
        os._exit(1)


@dataclass(frozen=True)
class _Place:
    """Where one evaluator should run: a GPU of a node, or a node without GPUs."""

    node_id: str
    index: int
    gpus: int
    cores: int


class _Cluster:
    def __init__(self, options: ServiceOptions, resource: str | None) -> None:
        self._options = options
        self._resource = resource
        # The evaluators listen beyond loopback, and only this service should reach them.
        self._token = secrets.token_urlsafe(32)
        # Name the back end, or a first node whose GPU does not work would leave the pool on the interpreter.
        self.pool = EvaluatorPool(credentials=Credentials(self._token), backend=_BACKENDS[options.stand_in])
        self._keepers: dict[_Place, asyncio.Task[None]] = {}
        self._addresses: dict[_Place, str] = {}

    async def follow_nodes(self) -> None:
        had_places = True
        try:
            while True:
                places = await self._survey()
                if had_places and not places:
                    log.warning(
                        "no_node_fits", hint="waiting for one; without GPUs, give --evaluator interpreter"
                    )
                had_places = bool(places)
                for place in places - self._keepers.keys():
                    self._keepers[place] = asyncio.create_task(self._keep(place))
                for place in self._keepers.keys() - places:
                    self._keepers.pop(place).cancel()
                await self.pool.set_addresses(self._addresses.values())
                await asyncio.sleep(_SURVEY_EVERY_S)
        finally:
            for keeper in self._keepers.values():
                keeper.cancel()
            await asyncio.gather(*self._keepers.values(), return_exceptions=True)

    async def _survey(self) -> set[_Place]:
        try:
            nodes = await asyncio.to_thread(ray.nodes)
        except ray.exceptions.RayError as error:
            log.warning("ray_unreachable", why=str(error))
            return set(self._keepers)
        return {
            place
            for node in nodes
            if node["Alive"]
            for place in self._places(node["NodeID"], node["Resources"])
        }

    def _places(self, node_id: str, resources: Mapping[str, float]) -> Iterator[_Place]:
        if self._resource and not resources.get(self._resource):
            return
        without_gpus = self._options.gpus or self._options.stand_in == INTERPRETER
        gpus = 0 if without_gpus else int(resources.get("GPU", 0))
        cores = int(resources.get("CPU", 0))
        # A node without GPUs is used only if that was asked for, since it can time nothing.
        if gpus:
            yield from (_Place(node_id, index, 1, max(1, cores // gpus)) for index in range(gpus))
        elif cores and self._options.stand_in:
            yield _Place(node_id, 0, 0, cores)

    async def _keep(self, place: _Place) -> None:
        """Follows one actor's address through its restarts, and replaces one that can't start."""
        while True:
            actor = self._start(place)
            try:
                while True:
                    with suppress(ray.exceptions.ActorUnavailableError):
                        self._addresses[place] = await actor.address.remote()
                    await asyncio.sleep(_SURVEY_EVERY_S)
            except ray.exceptions.RayError as error:
                log.error("evaluator_lost", node=place.node_id, why=str(error).strip().rpartition("\n")[2])
            finally:
                self._addresses.pop(place, None)
                ray.kill(actor)
            await asyncio.sleep(_RETRY_START_AFTER_S)

    def _start(self, place: _Place) -> Any:
        return (
            ray.remote(NodeEvaluator)
            .options(
                num_cpus=0,
                num_gpus=place.gpus,
                max_restarts=-1,
                scheduling_strategy=NodeAffinitySchedulingStrategy(place.node_id, soft=False),
            )
            .remote(replace(self._options, workers=self._options.workers or place.cores), self._token)
        )


@asynccontextmanager
async def open_cluster(
    address: str, options: ServiceOptions, resource: str | None = None
) -> AsyncIterator[EvaluatorPool]:
    """A pool that follows the cluster's nodes, or only those that have the custom `resource`."""
    if options.evaluators not in ((), (INTERPRETER,), (MOCK,)):
        raise SetupError("--ray finds its own evaluators, so --evaluator can only be interpreter or mock")
    if options.gpus and options.gpus.lower() != "none":
        raise SetupError("Ray hands out the GPUs, so --gpus can only be none")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    await asyncio.to_thread(_connect, address)
    # Ray's own handler would report an orderly stop as a crash.
    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        cluster = _Cluster(_for_nodes(options), resource)
        async with cluster.pool:
            follower = asyncio.create_task(cluster.follow_nodes())
            try:
                yield cluster.pool
            finally:
                follower.cancel()
                await asyncio.wait([follower])
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    # Ray itself would try a wrong address for minutes, and would start a cluster of its own for "local".
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or "://" in host or not port.isdecimal():
            raise SetupError(f"--ray takes a running cluster's HOST:PORT, or auto; not {address!r}")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise SetupError(f"can't reach a Ray cluster at {address}: {error}") from error
    ray.init(address=address, logging_level=logging.ERROR)


def _for_nodes(options: ServiceOptions) -> ServiceOptions:
    """The evaluator's part of the options, with paths that mean the same in any working folder."""
    values = {name: getattr(options, name) for name in EVALUATOR_FLAGS}
    values |= {name: value.absolute() for name, value in values.items() if isinstance(value, Path)}
    values["tasks"] = [path.absolute() if path.exists() else path for path in options.task_paths]
    return ServiceOptions(**values)
