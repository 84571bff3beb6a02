"""Puts an environment's own messages into the shared ones and takes them out, by their type.

A built-in environment has a field in each `oneof`. Any other message travels in `custom`.
"""

from functools import cache

from google.protobuf.descriptor import Descriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from kernel_env.v1.env_pb2 import Action, EpisodeState, Observation

type Holder = Action | Observation | EpisodeState


@cache
def _field_for(holder: Descriptor, detail: Descriptor) -> str | None:
    return next((field.name for field in holder.oneofs[0].fields if field.message_type is detail), None)


def set_detail(holder: Holder, detail: Message) -> None:
    """Puts the message in its own field of `holder`, or in `custom` if it has none."""
    if field := _field_for(holder.DESCRIPTOR, detail.DESCRIPTOR):
        getattr(holder, field).CopyFrom(detail)
    else:
        holder.custom.Pack(detail)


def get_detail[Detail: Message](holder: Holder, kind: type[Detail]) -> Detail | None:
    """The message of this type that `holder` carries, if it carries one."""
    if field := _field_for(holder.DESCRIPTOR, kind.DESCRIPTOR):
        return getattr(holder, field) if holder.HasField(field) else None  # type: ignore[arg-type]
    detail = kind()
    return detail if holder.custom.Unpack(detail) else None


def detail_as_json(observation: Observation) -> dict[str, object]:
    """The environment's own message in an observation, as JSON values."""
    if (name := observation.WhichOneof("detail")) is None:
        return {}
    try:
        return MessageToDict(getattr(observation, name), preserving_proto_field_name=True)
    except TypeError:  # A user's own message, whose schema this process has not imported.
        return {"@type": observation.custom.type_url}
