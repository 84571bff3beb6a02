"""A task as a row of verl's Parquet, and the way back from a row to an episode."""

import asyncio
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from kernel_env.env_client import AsyncSession, EnvClient
from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import DescribeEnvironmentResponse, Observation
from trainer.run.episodes import Episode


def as_row(first: Observation, judge: DescribeEnvironmentResponse, index: int) -> dict[str, Any]:
    """The row for the task whose reset gave `first`."""
    return {
        "data_source": f"kernel-env/{judge.name}",
        "prompt": Episode.from_reset(first, judge.name).messages(),
        "reward_model": {"style": "rule", "ground_truth": first.task_id},
        "extra_info": {
            "index": index,
            "environment": judge.name,
            "task_id": first.task_id,
            "max_turns": first.max_turns,
            "terms": _terms(first, judge),
        },
    }


async def start_episode(address: str, extra_info: Mapping[str, Any]) -> tuple[AsyncSession, Observation]:
    """Resets a row's task. Raises `SetupError` if it would not be judged as the row's prompt says."""
    if "terms" not in extra_info:
        raise SetupError("this row names no task of the env service: write the data with `kernel-env verl`")
    env, session = _connect(address)
    environment, task_id = extra_info["environment"], extra_info["task_id"]
    first = await session.reset(task_id, environment=environment, max_turns=int(extra_info["max_turns"]))
    if _terms(first, await asyncio.to_thread(env.describe_environment, environment)) != extra_info["terms"]:
        raise SetupError(
            f"the service at {address} has another version of {task_id}, or another policy, baseline, "
            "precision, --backward or back end, than the data was written for: run `kernel-env verl` again"
        )
    return session, first


def metrics_of(episode: Episode, score: float) -> dict[str, float]:
    """What verl logs of an episode. It wants the same keys from each, and reports `acc` in validation."""
    return {"score": score, "acc": float(episode.correct), "speedup": episode.best_speedup or 0.0}


def _terms(first: Observation, judge: DescribeEnvironmentResponse) -> str:
    """A digest of what decides a reward. A kernel's prompt also names the GPU, which may change."""
    task = first.kernel.task_source or first.text, sorted(first.kernel.task_modules.items())
    terms = task, judge.policy, judge.baseline, judge.precision, judge.backward, judge.evaluator.backend
    return hashlib.sha256(json.dumps(terms).encode()).hexdigest()


@functools.cache
def _connect(address: str) -> tuple[EnvClient, AsyncSession]:
    """One stream for all of a worker's episodes. It has its own thread, so any event loop may use it."""
    env = EnvClient(address)
    return env, AsyncSession(env.session())
