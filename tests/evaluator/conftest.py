import asyncio
import contextlib
import pickle

import pytest

from evaluator_service.sandbox.fork_server import Ending, ForkServer
from tests.evaluator.support import opened


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("cache")) as service:
        yield service


@pytest.fixture(scope="session")
def forked():
    """Calls a function of forked.py in a process of its own, which it may patch or crash."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
        stack = contextlib.AsyncExitStack()
        server = loop.run(stack.enter_async_context(ForkServer("tests.evaluator.forked", None)))

        def call(name, *arguments):
            job = pickle.dumps((name, arguments))
            outcome = loop.run(server.run(job, cpu_s=200, wall_s=200, max_reply_bytes=1 << 24))
            assert outcome.ending is Ending.REPLIED, f"{outcome.detail}\n{outcome.output}"
            return pickle.loads(outcome.reply)

        yield call
        loop.run(stack.aclose())
