"""What the tests of several areas share."""

import json
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from kernel_env.errors import StatusError
from kernel_env.local import ServiceOptions, local_services

ROOT = Path(__file__).parents[1]


@contextmanager
def mock_services(rules, **options):
    """Real services in a process of their own, over a mock evaluator with these rules."""
    with TemporaryDirectory() as folder:
        script = Path(folder, "script.jsonl")
        script.write_text("\n".join(map(json.dumps, rules)))
        with local_services(ServiceOptions(evaluator="mock", mock_script=script, **options)) as services:
            yield services


@contextmanager
def status(code, match=""):
    with pytest.raises(StatusError, match=match or None) as caught:
        yield
    assert caught.value.code.name == code, caught.value


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.005)
