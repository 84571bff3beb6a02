"""Plays episodes on a Ray cluster of several nodes while they die and join. Run by test_cluster.py."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

import psutil

from env_service.kernel_tasks.catalog import starter_solution
from kernel_env.env_client import EnvClient
from kernel_env.errors import StatusError
from kernel_env.evaluator_client import EvaluatorClient
from kernel_env.local import ServiceOptions, local_services
from tests.platform.helpers import has_ended, wait_until

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
SLOTS = 4
TASK = "starter/relu"
NODE = {"num_cpus": 1, "object_store_memory": 80_000_000}


def check_isolation():
    """Ray would ask cloud metadata addresses about this machine, so it must have no way out."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert (Path.home() / "ray_bootstrap_config.yaml").is_file()
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def add_node(cluster, **resources):
    """Now and then a node of Ray's test cluster never registers, before any of our code runs on it."""
    try:
        return cluster.add_node(**NODE, **resources)
    except Exception as error:
        if "timed out during startup" not in str(error):
            raise
        return cluster.add_node(**NODE, **resources)


def evaluator_processes():
    return [one for one in psutil.process_iter(["cmdline"]) if "--no-env" in (one.info["cmdline"] or ())]


def evaluators_joined(client):
    try:
        return client.capabilities().concurrency // SLOTS
    except StatusError:
        return 0


def play(env, disturb):
    """Disturbs the cluster while every evaluator has work, and expects every step to earn its reward."""
    with env.session() as session:
        starts = [future.result() for future in [session.reset(TASK) for _ in range(10 * SLOTS)]]
        steps = [session.step(start, starter_solution(TASK)) for start in starts]
        steps[0].result()
        disturb()
        assert {(step.result().turn, round(step.result().reward, 6)) for step in steps} == {(1, 1.3)}


def main(folder):
    check_isolation()
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.add_node(**NODE | {"num_cpus": 0}, include_dashboard=False, temp_dir=str(folder / "ray"))
    doomed = add_node(cluster)
    add_node(cluster, num_gpus=2)
    script = folder / "script.jsonl"
    script.write_text('{"speedup": 2, "delay_s": 0.3}')
    options = ServiceOptions(evaluator="mock", mock_script=script, workers=SLOTS)

    with (
        local_services(options, f"--ray={cluster.address}") as services,
        EvaluatorClient(services.evaluator) as client,
        EnvClient(services.env) as env,
    ):
        wait_until(lambda: evaluators_joined(client) == 3)
        gpus = sorted(one.environ().get("CUDA_VISIBLE_DEVICES", "") for one in evaluator_processes())
        assert gpus == ["", "0", "1"], gpus
        assert all(one.environ()["KERNEL_ENV_TOKEN"] for one in evaluator_processes())
        print("placed")

        play(env, lambda: cluster.remove_node(doomed, allow_graceful=False))
        wait_until(lambda: len(evaluator_processes()) == evaluators_joined(client) == 2)
        print("outlived a node")

        victim = evaluator_processes()[0]
        play(env, victim.kill)
        wait_until(
            lambda: has_ended(victim.pid) and len(evaluator_processes()) == evaluators_joined(client) == 2
        )
        print("restarted an evaluator")

        add_node(cluster)
        wait_until(lambda: evaluators_joined(client) == 3)
        print("took a new node")

    assert services.process.returncode == 0
    wait_until(lambda: not evaluator_processes())
    print("left nothing running")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
