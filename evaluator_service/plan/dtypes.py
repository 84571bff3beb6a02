"""The element types that a plan may use, by torch's names."""

from kernel_env.v1.task_pb2 import PRECISION_BF16, PRECISION_FP16, PRECISION_FP32

FLOAT_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}
ELEMENT_BYTES = FLOAT_BYTES | {
    "complex128": 16,
    "complex64": 8,
    "int64": 8,
    "uint64": 8,
    "int32": 4,
    "uint32": 4,
    "int16": 2,
    "uint16": 2,
    "int8": 1,
    "uint8": 1,
    "bool": 1,
}
PRECISIONS = {PRECISION_FP32: "float32", PRECISION_BF16: "bfloat16", PRECISION_FP16: "float16"}
MEMORY_FORMATS = frozenset({"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"})
