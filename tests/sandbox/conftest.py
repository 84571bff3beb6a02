import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import namedtuple
from pathlib import Path

import py_landlock
import pyseccomp
import pytest

import evaluator_service

NOBODY = 65534
Result = namedtuple("Result", "ending reply detail output")


class Installation:
    """A user's home with the product installed in it, and a service that runs from there as that user."""

    def __init__(self, root, uid):
        self.uid = uid
        self.home, self.tmp = root / "home", root / "tmp"
        self.site, self.checkout = self.home / "site-packages", self.home / "checkout"
        self.tmp.mkdir()
        for path in (
            self.home / "notes.txt",
            self.site / "env_service" / "solution.py",
            self.site / "lazy_package" / "__init__.py",
            self.site / "lazy_package-1.dist-info" / "METADATA",
            self.checkout / "env_service" / "solution.py",
            self.checkout / "kernel_env" / "__init__.py",
            self.checkout / "evaluator_service" / "__init__.py",
            self.checkout / "tests" / "__init__.py",
            self.home / "loose" / "loose_package" / "__init__.py",
            self.home / "loose" / "notes.txt",
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("TEXT = 'text'\n")
        sandbox = Path(evaluator_service.__file__).with_name("sandbox")
        shutil.copytree(sandbox, self.checkout / "evaluator_service" / "sandbox")
        shutil.copytree(Path(py_landlock.__file__).parent, self.site / "py_landlock")
        here = Path(__file__).parent
        for module in (pyseccomp.__file__, here / "obedient.py", here / "small_service.py"):
            shutil.copy(module, self.site)
        shutil.copy("/bin/true", self.site / "lazy_package" / "tool")
        for path in (root, *root.rglob("*")):
            os.chown(path, uid, -1)
        self.as_user = {} if uid == os.geteuid() else {"user": uid, "group": uid, "extra_groups": []}
        self.service = self.start_service()

    def start_service(self):
        environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "PYTHONPATH": f"{self.checkout}:{self.site}:{self.home / 'loose'}",
            "SERVICE_TOKEN": "made-up-for-this-test",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [self._python(), "-u", "-m", "small_service"]
        return subprocess.Popen(command, cwd=self.home, env=environment, **pipes, **self.as_user)

    def run(self, code, role="recorder", service=None):
        service = service or self.service
        print(json.dumps([role, code]), file=service.stdin, flush=True)
        return Result(*json.loads(service.stdout.readline()))

    def _python(self):
        for python in (sys.executable, "/usr/bin/python3"):
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                check = [python, "-c", "from asyncio import timeout"]
                subprocess.run(check, cwd="/", env={}, check=True, capture_output=True, **self.as_user)
                return python
        return pytest.skip("no Python 3.11 or later that another user can run")


@pytest.fixture(scope="module", params=["this user", "another user"])
def installation(request):
    if request.param == "another user" and os.geteuid() != 0:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as root:
        made = Installation(Path(root), os.geteuid() if request.param == "this user" else NOBODY)
        yield made
        made.service.communicate()
        assert made.service.returncode == 0
        assert not list(made.tmp.iterdir())
