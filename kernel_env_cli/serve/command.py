"""`kernel-env serve`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from kernel_env import wire
from kernel_env.service_options import ServiceOptions
from kernel_env_cli.failures import EXIT_ERROR, describe
from kernel_env_cli.services import ENV_FLAGS, with_service_flags


def _port(description: str) -> object:
    return Option(min=0, max=65535, metavar="N", help=description)


@with_service_flags("environment", *ENV_FLAGS)
def serve(
    services: ServiceOptions,
    port: Annotated[int, _port("The env service's port; 0 takes a free one.")] = wire.ENV_PORT,
    evaluator_port: Annotated[
        int | None,
        _port(f"The evaluator's port. [default: {wire.EVALUATOR_PORT}, or none if it runs elsewhere]"),
    ] = None,
    metrics_port: Annotated[int | None, _port("Serve Prometheus metrics on this port.")] = None,
    host: Annotated[
        str, Option(metavar="IP", help=f"Beyond loopback, {wire.TOKEN_VARIABLE} must hold a token.")
    ] = wire.LOOPBACK,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="A PEM certificate chain, to serve over TLS.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None,
    no_env: Annotated[bool, Option("--no-env", help="Serve only the evaluator.")] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run an evaluator on each GPU of this Ray cluster.")
    ] = None,
    ray_resource: Annotated[
        str | None, Option(metavar="NAME", help="Use only the nodes that have this custom resource.")
    ] = None,
    max_turns: Annotated[
        int | None, Option(metavar="N", help="The first environment's turns, where a reset names none.")
    ] = None,
    max_queue: Annotated[int, Option(min=0, metavar="N", help="Evaluations that may wait.")] = wire.MAX_QUEUE,
    max_open_episodes: Annotated[
        int, Option(min=1, metavar="N", help="Unfinished episodes in memory.")
    ] = 65_536,
    keep_days: Annotated[
        float | None, Option(metavar="N", help="Delete episodes unused for this long. [default: keep all]")
    ] = None,
    drain_s: Annotated[
        float, Option(min=0, metavar="S", help="How long work under way may go on after SIGTERM.")
    ] = 30.0,
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Option(case_sensitive=False)] = "info",
    log_json: Annotated[
        bool | None,
        Option("--log-json/--log-text", help="[default: JSON, but text on a terminal]", show_default=False),
    ] = None,
    # These two are how `kernel_env.local` runs this command.
    parent_pid: Annotated[int | None, Option(hidden=True)] = None,
    report_fd: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Run the env service and the evaluator."""
    from kernel_env.connection import Credentials
    from kernel_env.logs import configure_logging
    from kernel_env.server.serving import ServerOptions
    from kernel_env_cli.lifetime import run_until_stopped
    from kernel_env_cli.serve.deployment import Deployment, run_services

    configure_logging(log_level, as_json=log_json)
    launcher = None if report_fd is None else _Launcher(report_fd)
    try:
        token = Credentials.from_environment().token
        deployment = Deployment(
            services=services,
            server=ServerOptions(host, token=token, tls_cert=tls_cert, tls_key=tls_key, drain_s=drain_s),
            env_port=None if no_env else port,
            evaluator_port=evaluator_port,
            metrics_port=metrics_port,
            ray=ray,
            ray_resource=ray_resource,
            max_turns=max_turns,
            max_queue=max_queue,
            max_open_episodes=max_open_episodes,
            keep_days=keep_days,
            wait_for_evaluators=launcher is None or ray is not None,
        )
        run_until_stopped(
            run_services(deployment, launcher.report if launcher else _print_addresses), parent_pid
        )
    except Exception as error:
        if launcher is None or launcher.has_reported:
            raise
        launcher.report({"error": describe(error)})
        raise SystemExit(EXIT_ERROR) from error


class _Launcher:
    """The program that started this one, which waits on a pipe for one line."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._fd = fd
        self.has_reported = False

    def report(self, fields: Mapping[str, str]) -> None:
        self.has_reported = True
        with os.fdopen(self._fd, "w") as pipe:
            print(json.dumps(fields), file=pipe)


def _print_addresses(addresses: Mapping[str, str]) -> None:
    print("\n".join(f"{name:<10} {address}" for name, address in addresses.items() if address), flush=True)
