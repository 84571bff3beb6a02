"""`kernel-env serve`."""

import json
import os
from collections.abc import Mapping
from typing import Annotated, Literal

from typer import Option

from kernel_env.flags import filled_from
from kernel_env.service_options import ServiceOptions
from kernel_env_cli.failures import EXIT_ERROR, describe
from kernel_env_cli.serve.options import ServeOptions
from kernel_env_cli.services import with_flags, with_service_flags


@with_service_flags()
@with_flags("options", ServeOptions)
def serve(
    services: ServiceOptions,
    options: ServeOptions,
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
            services,
            options,
            filled_from(ServerOptions, options, token=token),
            wait_for_evaluators=launcher is None or options.ray is not None,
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
