"""Reads the small integer tensors that a workload keeps in safetensors files."""

import os
import struct
from pathlib import Path

from safetensors import SafetensorError, deserialize

from env_service.kernel_tasks.published.schema import InputSource

# The values go into the task's source, and so into the prompt.
MAX_VALUES = 1024
_MAX_FILE_BYTES = 64 << 20
# A dtype as safetensors names it, and as `struct` does.
_FORMATS = {
    "int64": ("I64", "q"),
    "int32": ("I32", "i"),
    "int16": ("I16", "h"),
    "int8": ("I8", "b"),
    "uint8": ("U8", "B"),
    "bool": ("BOOL", "B"),
}


def read_values(source: InputSource, dtype: str, shape: list[int], folder: Path) -> list[int] | None:
    """The tensor's values, flat. None if the file is absent, is a Git LFS pointer or lacks that tensor.

    The path starts at the data set's root, which is `folder` or lies above it.
    """
    path = next(filter(os.path.isfile, (root / source.path for root in (folder, *folder.parents))), None)
    try:
        if path is None or path.stat().st_size > _MAX_FILE_BYTES:
            return None
        tensor = dict(deserialize(path.read_bytes())).get(source.tensor_key)
    except (OSError, SafetensorError):
        return None
    name, code = _FORMATS[dtype]
    if tensor is None or (tensor["dtype"], tensor["shape"]) != (name, shape):
        return None
    count = len(tensor["data"]) // struct.calcsize(f"<{code}")
    return list(struct.unpack(f"<{count}{code}", tensor["data"])) if count <= MAX_VALUES else None
