"""GPU addresses with nothing mapped on either side, so that a step beyond them faults."""

import functools

import torch
from cuda.bindings import driver

from evaluator_service.rejection import InfrastructureFault
from evaluator_service.runner.gpu.driver import allocating, checked

# Mapped over and over, so a range of any length costs only this much memory, and stays in L2.
PIECE_BYTES = 16 << 20
LEAST_BYTES = 8 << 30
# Further than a 32-bit offset reaches in any type.
GAP_BYTES = 256 << 30


def fenced_range(device: torch.device, least_bytes: int = 0) -> range:
    """Its contents mean nothing."""
    try:
        return _mapped(device.index, max(LEAST_BYTES, 1 << (least_bytes - 1).bit_length()))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise InfrastructureFault(f"the driver can't map memory for the bounds check: {error}") from error


@functools.cache
def _mapped(gpu_index: int, size_bytes: int) -> range:
    properties, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
    for location in (properties.location, access.location):
        location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, gpu_index
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    piece = allocating(driver.cuMemCreate, PIECE_BYTES, properties, 0)
    start = GAP_BYTES + int(checked(driver.cuMemAddressReserve(size_bytes + 2 * GAP_BYTES, 0, 0, 0)))
    addresses = range(start, start + size_bytes)
    for address in addresses[::PIECE_BYTES]:
        allocating(driver.cuMemMap, address, PIECE_BYTES, 0, piece, 0)
    allocating(driver.cuMemSetAccess, start, size_bytes, [access], 1)
    return addresses
