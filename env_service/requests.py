"""Checks a client's resets and steps before they are played."""

import hashlib
import re

from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from env_service.environment import Environment
from env_service.options import MAX_TURNS
from env_service.store import Episode
from kernel_env.details import get_detail
from kernel_env.errors import StatusError
from kernel_env.replies import plain_lines
from kernel_env.v1.env_pb2 import Action, ResetRequest
from kernel_env.verdicts import MAX_CODE_BYTES

_EPISODE_ID = re.compile(r"[\w.:/-]{1,128}", re.ASCII)


def check_limits(request: ResetRequest, episode_id: str) -> None:
    """Refuses a reset whose episode id or `max_turns` is not allowed."""
    if not _EPISODE_ID.fullmatch(episode_id):
        raise StatusError(
            StatusCode.INVALID_ARGUMENT, 'episode_id may have up to 128 letters, digits and "-_.:/"'
        )
    if request.max_turns > MAX_TURNS:
        raise StatusError(
            StatusCode.INVALID_ARGUMENT, f"max_turns is {request.max_turns}; the limit is {MAX_TURNS}"
        )


def own_task(environment: Environment, request: ResetRequest) -> tuple[str, str]:
    """The id and the source of the task that a reset brings. A BOM or CRLF changes neither."""
    source = plain_lines(request.task_source)
    if not environment.takes_task_source:
        why = f"the {environment.name} environment takes no task_source: name one of its tasks"
    elif request.only_if_drawable:
        why = "only_if_drawable is for the service's own tasks, so it can't go with task_source"
    elif not source.strip():
        why = "task_source is empty"
    elif (size := len(source.encode())) > MAX_CODE_BYTES:
        why = f"task_source is {size:,} bytes; the limit is {MAX_CODE_BYTES:,}"
    else:
        return f"own/{hashlib.sha256(source.encode()).hexdigest()[:16]}", source
    raise StatusError(StatusCode.INVALID_ARGUMENT, why)


def check_is_next(episode: Episode, turn: int) -> None:
    """Refuses a step unless it plays the episode's next turn. Turn 0 stands for that one."""
    if episode.done:
        why = f"is over: it ended at turn {episode.turn}"
    elif 0 < turn <= episode.turn:
        why = f"has played turn {turn} with another action; its next is {episode.turn + 1}"
    elif turn > episode.turn + 1:
        why = f"can't play turn {turn}: its next is {episode.turn + 1}"
    else:
        return
    raise StatusError(StatusCode.FAILED_PRECONDITION, f"episode {episode.id} {why}")


def check_rubric(episode: Episode, rubric: str) -> None:
    """Refuses to go on under another rubric, since the episode's rewards would mix two scales."""
    if episode.rubric not in (None, rubric):
        message = (
            f"episode {episode.id} began under the rubric {episode.rubric}, and the service now has "
            f"{rubric}: start a new episode, or restart the service with the old rubric"
        )
        raise StatusError(StatusCode.FAILED_PRECONDITION, message)


def read_action(environment: Environment, action: Action) -> Message:
    """The raw reply, or the environment's own typed action."""
    if action.HasField("reply"):
        return action.reply
    kind = environment.action_type
    try:
        if kind and (typed := get_detail(action, kind)) is not None:
            return typed
        given = f"a `{field}` action" if (field := action.WhichOneof("kind")) else "no action"
    except DecodeError:
        given = "bytes that do not parse"
    takes = f"a Reply or a {kind.DESCRIPTOR.name}" if kind else "a Reply"
    message = f"the step has {given}, and the {environment.name} environment takes {takes}"
    raise StatusError(StatusCode.INVALID_ARGUMENT, message)


def digest(request: Message) -> bytes:
    """Tells a repeat from another request for the same turn."""
    return hashlib.sha256(request.SerializeToString(deterministic=True)).digest()[:16]
