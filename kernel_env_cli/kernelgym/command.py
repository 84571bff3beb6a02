"""`kernel-env kernelgym`."""

import signal
import sys
from typing import Annotated

from typer import Option

from kernel_env.service_options import EVALUATOR_FLAGS, JUDGING_FLAGS, ServiceOptions
from kernel_env_cli.serve.options import ServeOptions
from kernel_env_cli.services import with_flags, with_service_flags

# KernelGYM's own.
DEFAULT_PORT = 10907


@with_service_flags(*JUDGING_FLAGS, *EVALUATOR_FLAGS)
@with_flags("listening", ServeOptions, "host", "tls_cert", "tls_key")
def kernelgym(
    services: ServiceOptions,
    listening: ServeOptions,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = DEFAULT_PORT,
    skip_audit: Annotated[
        bool, Option("--skip-audit", help="Give verdicts even on tasks where they would mean nothing.")
    ] = False,
) -> None:
    """Serve the evaluator in KernelGYM's HTTP protocol."""
    from kernel_env.connection import Credentials
    from kernel_env.flags import filled_from
    from kernel_env.logs import configure_logging
    from kernel_env.server.serving import ServerOptions
    from kernel_env_cli.kernelgym.run import run

    configure_logging("info", as_json=None)
    # uvicorn raises the signal again once it has stopped, and the evaluator must still be shut down.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    token = Credentials.from_environment().token
    run(services, filled_from(ServerOptions, listening, port=port, token=token), audit=not skip_audit)
