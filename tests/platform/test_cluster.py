import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.platform.helpers import ROOT

# A network with nothing but loopback, and a process tree that ends as a whole.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
if os.geteuid():
    UNSHARE.append("--map-root-user")


def can_unshare():
    return shutil.which("unshare") and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra, which Python 3.15 can't have")
@pytest.mark.skipif(not can_unshare(), reason="Ray is only run in a network namespace, and none can be made")
def test_a_ray_cluster_loses_no_step_when_a_node_or_an_evaluator_dies():
    # Not tmp_path: Ray's socket paths must stay under 108 bytes.
    with tempfile.TemporaryDirectory() as home:
        # With this file there, Ray does not ask the cloud's metadata service where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "TMPDIR": home,
        }
        command = [*UNSHARE, sys.executable, "-m", "tests.platform.ray_scenario", home]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("left nothing running\n")
