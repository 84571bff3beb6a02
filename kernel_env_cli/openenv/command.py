"""`kernel-env openenv`."""

import signal
import socket
import sys
from typing import Annotated

from typer import Option

from kernel_env.service_options import ENV_FLAGS, ServiceOptions
from kernel_env.wire import LOOPBACK
from kernel_env_cli.services import EnvAddress, with_service_flags


@with_service_flags("environment", *ENV_FLAGS)
def openenv(
    services: ServiceOptions,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="On loopback; 0 takes a free one.")
    ] = 8000,
    max_sessions: Annotated[int, Option(min=1, metavar="N", help="Sessions open at once.")] = 1024,
    env: EnvAddress = None,
) -> None:
    """Serve the environments to OpenEnv's clients."""
    from kernel_env.env_client import EnvClient
    from kernel_env.local import env_address
    from kernel_env_cli.openenv.adapter import create_app, serve

    # uvicorn raises the signal again once it has stopped, and the services must still be shut down.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # A service that is started here has the first environment as its main one already.
    environment = services.environments[0] if env and services.environments else ""
    with (
        socket.create_server((LOOPBACK, port)) as listener,
        env_address(env, services) as address,
        EnvClient(address) as client,
    ):
        client.list_tasks(environment, split="eval")  # Fails now, if the address or the name is wrong.
        print(f"http://{LOOPBACK}:{listener.getsockname()[1]}", flush=True)
        with client.session() as stream:
            serve(listener, create_app(stream, environment, max_sessions))
