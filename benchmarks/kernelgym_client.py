"""Judges the same candidates over gRPC and through KernelGYM's own client, and compares the two.

    python -m benchmarks.kernelgym_client --client KernelGYM/drkernel/kernel/rewards/reward_client.py \\
        --tasks KernelBench --candidates list.jsonl --sample 200 --out both.jsonl

Each side gets a new evaluator with empty caches, and start-up is not timed. Flags that are not listed here
go to `kernel-env serve`, such as `--gpus none`. The client imports httpx, Ray and verl 0.6.

Ray asks cloud metadata addresses about the machine, so all of it runs in a network namespace that has only
loopback. That needs `unshare` and `ip`.
"""

import argparse
import asyncio
import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.common import Pair, judge_all, parser_with_candidates, read_pairs
from kernel_env.local import ServiceOptions, local_services
from kernel_env.verdicts import stage_name

_NO_VERDICT = "no verdict"
# As in Dr. Kernel's training scripts.
_CLIENT_SETTINGS = {
    "timeout": 1800,
    "task_timeout_in_client": 2400,
    "max_retries": 3,
    "rate_limit": 64,
    "max_concurrent": 64,
    "acquire_timeout": 2400,
    "reward_func_name": "calculate_reward_speedup",
    "init_correct_weight": 0.5,
    "init_performance_weight": 0.5,
    "speedup_eps": 0.01,
    "speedup_reward_upper_bound": 3.0,
    "speedup_reward_lower_bound": 0.0,
    "reward_policy": {"penalties": {"penalty_score": 0.0}},
    "coverage_reward": {"reward_type": "time_coverage", "enable": True, "weight": 0.5},
}


def run_again_without_network() -> int:
    """Runs this benchmark in a new network namespace, and gives its exit status."""
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    with tempfile.TemporaryDirectory() as home:
        # With this file there, Ray does not try the metadata addresses at all.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        switches = dict.fromkeys(("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"), "0")
        environment = os.environ | switches | {"HOME": home, "RAY_TMPDIR": home}
        command = [*unshare, sys.executable, "-m", "benchmarks.kernelgym_client", "--isolated", *sys.argv[1:]]
        return subprocess.run(command, env=environment).returncode


@contextmanager
def cold_evaluator(arguments: argparse.Namespace, flags: Sequence[str]) -> Iterator[str]:
    """Yields the address of a new evaluator with empty caches."""
    options = ServiceOptions(tasks=arguments.tasks, evaluator=arguments.evaluator or ())
    with (
        tempfile.TemporaryDirectory() as cache,
        local_services(options, "--no-env", f"--cache-dir={cache}", *flags) as services,
    ):
        yield services.evaluator


def over_grpc(address: str, pairs: Sequence[Pair]) -> tuple[list[str], float]:
    """Each candidate's stage, and the seconds that all took."""
    start = time.monotonic()
    results = asyncio.run(judge_all(address, pairs))
    stages = [_NO_VERDICT if isinstance(each, str) else stage_name(each.stage) for each in results]
    return stages, time.monotonic() - start


def through_client(
    address: str, pairs: Sequence[Pair], arguments: argparse.Namespace
) -> tuple[list[dict[str, Any]], float]:
    """What the client gives for each candidate, and the seconds that all took."""
    import ray
    from omegaconf import OmegaConf

    command = [sys.executable, "-m", "kernel_env_cli", "kernelgym", "--port=0", "--policy=any"]
    command += [f"--evaluator={address}", *([] if arguments.audit else ["--skip-audit"])]
    tasks = [{"reference_code": pair.task.source, "kernel_code": pair.code} for pair in pairs]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()  # type: ignore[union-attr]
            ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, object_store_memory=10**8)
            client_class = runpy.run_path(str(arguments.client))["KernelRewardClient"]
            client = client_class(reward_config=OmegaConf.create(_CLIENT_SETTINGS | {"server_url": url}))
            with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
                # So long an id is refused at once, so this only waits for the client's actors to start.
                warm_up = {
                    "reference_code": "class Model",
                    "kernel_code": "class ModelNew",
                    "task_id": "x" * 101,
                }
                asyncio.run(client.compute_batch_rewards([warm_up]))
                start = time.monotonic()
                return asyncio.run(client.compute_batch_rewards(tasks)), time.monotonic() - start
        finally:
            ray.shutdown()
            server.terminate()


def stage_seen_by_client(result: dict[str, Any]) -> str:
    """Read from the feedback, which starts with the stage."""
    text = (result.get("metadata") or {}).get("feedback") or result.get("error_message") or result["error"]
    if text.startswith("Client validation failed"):
        # The client itself turns down code that has no ModelNew.
        return "format"
    return text.split()[0].removeprefix("stage=") if text.startswith("stage=") else _NO_VERDICT


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--client", type=Path, required=True, help="KernelGYM's reward_client.py")
    parser.add_argument("--audit", action="store_true", help="let the server audit tasks; gRPC does not")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments, flags = parser.parse_known_args()
    if not arguments.isolated:
        sys.exit(run_again_without_network())
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray must not run where there is a network")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    pairs = read_pairs(arguments)
    with cold_evaluator(arguments, flags) as address:
        results, client_s = through_client(address, pairs, arguments)
    with cold_evaluator(arguments, flags) as address:
        stages, grpc_s = over_grpc(address, pairs)
    rows = [
        {
            "line": pair.submission.line,
            "grpc": stage,
            "client": stage_seen_by_client(result),
            "result": result,
        }
        for pair, stage, result in zip(pairs, stages, results, strict=True)
    ]
    arguments.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    figures = {
        "candidates": len(rows),
        "same_stage": sum(row["grpc"] == row["client"] for row in rows),
        "stages": Counter(stages),
        "grpc_s": round(grpc_s, 2),
        "client_s": round(client_s, 2),
        "throughput_ratio": round(grpc_s / client_s, 3),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
