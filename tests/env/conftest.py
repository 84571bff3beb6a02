from contextlib import ExitStack, contextmanager

import pytest
from anyio.from_thread import start_blocking_portal

from env_service.options import EnvOptions
from env_service.server import serve_env
from kernel_env.env_client import EnvClient
from kernel_env.server.serving import ServerOptions
from tests.env.support import RELU, write_tasks


@pytest.fixture(scope="module")
def portal():
    """An event loop on another thread."""
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture(scope="module")
def relu_tasks(tmp_path_factory):
    return write_tasks(tmp_path_factory.mktemp("tasks"), [RELU])


@pytest.fixture(scope="module")
def service(portal, relu_tasks):
    """Opens a real service and a client of it that does not retry."""

    @contextmanager
    def open_service(evaluator=None, listen=None, **options):
        if evaluator:
            options = {"environments": ("kernel",), "tasks": relu_tasks, **options}
        serving = serve_env(evaluator, EnvOptions(**options), listen or ServerOptions(drain_s=5))
        with portal.wrap_async_context_manager(serving) as address, EnvClient(address, retry_for_s=0) as env:
            yield env

    return open_service


@pytest.fixture
def start(service):
    """As `service`, until the test ends."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(service(*args, **options))
