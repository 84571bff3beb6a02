"""Seeded damage to a protobuf message."""

import math

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from evaluator_service.plan.dtypes import ELEMENT_BYTES, MEMORY_FORMATS
from evaluator_service.plan.operators import ROLES

# Sizes are small or impossible, so that no accepted plan takes long to replay.
NUMBERS = [0, 1, 2, 3, 4, 7, 8, 31, 32, 33, 257, 2**40, 2**40 + 1, 2**63 - 1]
WORDS = {
    "dtype": [*ELEMENT_BYTES, "qint8", "load"],
    "memory_format": [*sorted(MEMORY_FORMATS), "load"],
    "name": [*ROLES, "add_", "from_file", "set_", "resize_", "as_strided", "_print"],
    "overload": ["default", "Tensor", "Scalar", "out", "int", "t", "op", "overloads", "__class__"],
}


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            # A map's order differs from one process to the next.
            many = [value[key] for key in sorted(value)] if _is_map(field) else value
            for inner in [value] if hasattr(value, "ListFields") else many:
                yield from _messages(inner)


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def _scalar(field, old, rng):
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return rng.choice([*WORDS.get(field.name, ["mean", "cpu", "é" * 300]), ""])
        case FieldDescriptor.TYPE_BYTES:
            return rng.randbytes(rng.choice([0, 1, len(old), 1024]))
        case FieldDescriptor.TYPE_BOOL:
            return not old
        case FieldDescriptor.TYPE_DOUBLE:
            return rng.choice([0.0, 1.0, -1.5, 1e300, math.inf, math.nan])
        case FieldDescriptor.TYPE_SINT64:
            return rng.choice(NUMBERS) * rng.choice([1, -1])
    number = rng.choice([old + 1, max(old - 1, 0), rng.randrange(12), rng.choice(NUMBERS)])
    return min(number, 2**31 - 1 if field.cpp_type != FieldDescriptor.CPPTYPE_UINT64 else 2**63)


def _change_a_field(root, rng):
    everything = list(_messages(root))
    message = rng.choice(everything)
    in_use = [field for field, _ in message.ListFields()]
    field = rng.choice([*message.DESCRIPTOR.fields, *in_use, *in_use])
    value = getattr(message, field.name)
    donors = [other for other in everything if other.DESCRIPTOR is field.message_type]
    donor = rng.choice(donors).SerializeToString(deterministic=True) if donors else b""
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif _is_map(field):
        value[rng.choice(["dtype", "out", "alpha", "device"])].integer = rng.choice(NUMBERS)
    elif hasattr(value, "ListFields"):
        value.SetInParent()
        value.ParseFromString(donor)
    elif not hasattr(value, "append"):
        setattr(message, field.name, _scalar(field, value, rng))
    else:
        place = rng.randrange(len(value) + 1)
        old = value.pop(place) if place < len(value) and rng.random() < 0.7 else None
        if not field.message_type:
            value.insert(place, _scalar(field, old or 0, rng))
        elif old is None or rng.random() < 0.5:
            value.add().ParseFromString(donor)
        elif rng.random() < 0.5:
            value.insert(rng.randrange(len(value) + 1), old)


def with_changed_fields(message, rng):
    mutant = type(message)()
    mutant.CopyFrom(message)
    for _ in range(rng.choice([1, 1, 2, 3])):
        _change_a_field(mutant, rng)
    return mutant


def with_changed_bytes(message, rng):
    """From one byte to all of them. It tries until the bytes parse."""
    while True:
        data = bytearray(message.SerializeToString(deterministic=True))
        start, length = rng.randrange(len(data)), rng.choice([1, 1, 2, 8])
        data[start : start + length] = rng.randbytes(length)
        try:
            return type(message).FromString(bytes(data) if rng.random() < 0.9 else rng.randbytes(length))
        except DecodeError:
            continue
