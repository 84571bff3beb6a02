"""Which split a task is in."""

import hashlib

from kernel_env.v1.env_pb2 import SPLIT_EVAL, SPLIT_TRAIN, Split

EVAL_PERCENT = 20


def stable_hash(text: str) -> int:
    """A 64-bit hash that, unlike `hash`, is the same in every process and release."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8], "big")


def split_of(task_id: str) -> Split.ValueType:
    """The task's split. Never change the rule: that would move eval tasks into users' training sets."""
    return SPLIT_EVAL if stable_hash(task_id) % 100 < EVAL_PERCENT else SPLIT_TRAIN
