"""The flags that only `kernel-env serve` has. Those that other commands share are in `ServiceOptions`.

A value reaches the field of the same name in `EnvOptions` or `ServerOptions`.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from kernel_env import wire
from kernel_env.flags import Flag

_Port = partial(Flag, metavar="N", minimum=0, maximum=65535)


@dataclass(frozen=True)
class ServeOptions:
    """Where the services listen, and their limits."""

    port: Annotated[int, _Port("The env service's port; 0 takes a free one.")] = wire.ENV_PORT
    evaluator_port: Annotated[
        int | None,
        _Port(f"The evaluator's port. [default: {wire.EVALUATOR_PORT}, or none if it runs elsewhere]"),
    ] = None
    metrics_port: Annotated[int | None, _Port("Serve Prometheus metrics on this port.")] = None
    host: Annotated[str, Flag(f"Beyond loopback, {wire.TOKEN_VARIABLE} must hold a token.", "IP")] = (
        wire.LOOPBACK
    )
    tls_cert: Annotated[Path | None, Flag("A PEM certificate chain, to serve over TLS.", "FILE")] = None
    tls_key: Annotated[Path | None, Flag("Its private key.", "FILE")] = None
    no_env: Annotated[bool, Flag("Serve only the evaluator.")] = False
    ray: Annotated[str | None, Flag("Run an evaluator on each GPU of this Ray cluster.", "ADDRESS")] = None
    ray_resource: Annotated[
        str | None, Flag("Use only the nodes that have this custom resource.", "NAME")
    ] = None
    max_turns: Annotated[
        int | None, Flag("The first environment's turns, where a reset names none.", "N")
    ] = None
    max_queue: Annotated[int, Flag("Evaluations that may wait.", "N", minimum=0)] = wire.MAX_QUEUE
    max_open_episodes: Annotated[int, Flag("Unfinished episodes in memory.", "N", minimum=1)] = 65_536
    keep_days: Annotated[
        float | None, Flag("Delete episodes unused for this long. [default: keep all]", "N")
    ] = None
    drain_s: Annotated[float, Flag("How long work under way may go on after SIGTERM.", "S", minimum=0)] = 30.0
