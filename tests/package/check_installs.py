"""Installs kernel-env as users do, outside the checkout. Run by `make test-package`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Install:
    def __init__(self, folder, requirement):
        self.folder = folder
        self.run(sys.executable, "-m", "venv", "venv", check=True)
        self.run("venv/bin/pip", "install", requirement, check=True)
        self.site = next(folder.glob("venv/lib/*/site-packages"))
        shutil.copy(self.site / "env_service/kernel_tasks/solutions/softmax.py", folder / "candidate.py")

    def run(self, *command, check=False):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def cli(self, arguments, check=False):
        return self.run("venv/bin/kernel-env", *arguments.split(), check=check)


@pytest.fixture(scope="module", params=["wheel", "git"])
def install(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "git":
        return Install(folder, f"git+{ROOT.as_uri()}")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    return Install(folder, next(folder.glob("*.whl")))


def test_every_file_of_the_packages_is_installed(install):
    packages = [
        path.parent.name for path in ROOT.glob("*/__init__.py") if (install.site / path.parent.name).is_dir()
    ]
    tracked = subprocess.check_output(["git", "ls-files", *packages], cwd=ROOT, text=True).splitlines()
    assert len(packages) == 7
    assert [name for name in tracked if not (install.site / name).exists()] == []


def test_without_extras_there_is_no_torch_and_every_environment_plays(install):
    assert not [name for name in ("torch", "triton", "numpy", "ray") if (install.site / name).exists()]
    program = """
from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services
with local_services(ServiceOptions(evaluator="mock")) as services, EnvClient(services.env) as env:
    for name in ("kernel", "sql", "countdown"):
        print(env.step(env.reset(environment=name), open("candidate.py").read()).correct)
"""
    assert install.run("venv/bin/python", "-c", program, check=True).stdout.split() == [
        "True",
        "False",
        "False",
    ]


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("evaluate starter/softmax candidate.py", "evaluator"),
        ("demo", "evaluator"),
        ("train --model any", "train"),
        ("baseline --environment countdown --base-url http://127.0.0.1:1 --model any --out run", "baseline"),
        ("openenv", "openenv"),
        ("serve --port 0 --evaluator-port 0 --ray 127.0.0.1:1", "ray"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(install, arguments, extra):
    result = install.cli(arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f".[{extra}]" in result.stderr


def test_with_the_evaluators_packages_it_judges_a_starter_task(install):
    # Borrowed from the tests' environment, to save gigabytes. Its link to the checkout is not followed.
    borrowed = install.site / "borrowed.pth"
    borrowed.write_text(sysconfig.get_path("purelib"))
    try:
        result = install.cli(
            "evaluate starter/softmax candidate.py --json --gpus none --cache-dir cache", check=True
        )
    finally:
        borrowed.unlink()
    assert json.loads(result.stdout)["stage"] == "checked"
