"""Encodes tensor descriptors for the tensor memory accelerator, as Triton's own launcher does."""

import ctypes
import functools
from collections.abc import Callable, Sequence

from evaluator_service.plan import steps as flow
from kernel_env.v1.plan_pb2 import DescriptorLayout, LaunchArgument

MAP_BYTES = 128
# The driver needs 64, and newer CUDA headers ask for 128.
MAP_ALIGNMENT = 128
# Drivers up to CUDA 13.1 set a bit that makes accesses to a tensor this small go wrong.
LAST_FAULTY_DRIVER = 13010
SMALL_TENSOR_BYTES = 128 << 10
FAULTY_BIT = 1 << 21
# Values of the driver's enums.
_TF32, _NO_INTERLEAVE, _PROMOTE_128_BYTES = 11, 0, 2


class TensorMap:
    """A CUtensorMap at `address`. It is valid for as long as this object lives."""

    def __init__(self, argument: LaunchArgument, layout: DescriptorLayout, data_address: int) -> None:
        view = flow.memory_of(argument)
        assert view is not None
        # The driver counts dimensions from the innermost, and leaves out that one's stride.
        shape = list(view.shape)[::-1]
        if not 0 < len(shape) == len(layout.block_shape):
            raise RuntimeError("a tensor descriptor has another rank than its kernel expects")
        shape[0] *= 2 if layout.padded_fp4 else 1
        strides = [layout.element_bytes * stride for stride in (1, *list(view.strides)[-2::-1])]

        self._room = ctypes.create_string_buffer(MAP_BYTES + MAP_ALIGNMENT)
        self.address = -(-ctypes.addressof(self._room) // MAP_ALIGNMENT) * MAP_ALIGNMENT
        encode, driver_version = _driver()
        status = encode(
            ctypes.c_void_p(self.address),
            _TF32 if argument.round_to_tf32 else layout.element_type,
            len(shape),
            ctypes.c_void_p(data_address),
            _array(ctypes.c_uint64, shape),
            _array(ctypes.c_uint64, [*strides[1:], shape[-1] * strides[-1]]),
            _array(ctypes.c_uint32, list(layout.block_shape)[::-1]),
            _array(ctypes.c_uint32, [1] * len(shape)),
            _NO_INTERLEAVE,
            layout.swizzle,
            _PROMOTE_128_BYTES,
            int(argument.nan_padding),
        )
        if status:
            raise RuntimeError(f"the driver refuses a tensor descriptor of shape {list(view.shape)}")
        last_byte = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if driver_version <= LAST_FAULTY_DRIVER and last_byte + 1 < SMALL_TENSOR_BYTES:
            ctypes.c_uint64.from_address(self.address + 8).value &= ~FAULTY_BIT


def _array(kind: type[ctypes.c_uint32 | ctypes.c_uint64], values: Sequence[int]) -> object:
    return (kind * len(values))(*values)


@functools.cache
def _driver() -> tuple[Callable[..., int], int]:
    """Through ctypes, since cuda-bindings gives no say in where the map lies."""
    library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return library.cuTensorMapEncodeTiled, version.value
