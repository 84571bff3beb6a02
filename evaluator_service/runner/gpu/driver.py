"""Loads cubins and launches them through the CUDA driver."""

import ctypes
import math
import struct
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver

from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Action
from evaluator_service.runner.gpu.tensor_maps import TensorMap
from kernel_env.v1.plan_pb2 import CompiledKernel, Launch, LaunchArgument

_ATTRIBUTE = driver.CUfunction_attribute
_LAUNCH_ATTRIBUTE = driver.CUlaunchAttributeID
_STACK_SIZE = driver.CUlimit.CU_LIMIT_STACK_SIZE
# Many kernels spill this much, and each change of the size holds up the GPU.
KEPT_STACK_BYTES = 4096
# After a kernel's own parameters, Triton adds pointers to global and to profiling scratch memory.
_HIDDEN_PARAMETERS = 2


def checked(result: tuple[Any, ...]) -> Any:
    code, *values = result
    if code != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {driver.cuGetErrorString(code)[1].decode()}")
    return values[0] if values else None


def allocating(call: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """The driver can't take memory from torch's cache, which holds what earlier candidates used."""
    for _ in range(2):
        result = call(*arguments)
        if result[0] != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return checked(result)
        torch.cuda.empty_cache()
    raise torch.OutOfMemoryError("the driver has no memory for the kernel")


class LoadedKernel:
    def __init__(self, kernel: CompiledKernel) -> None:
        self._kernel = kernel
        self._module = allocating(driver.cuModuleLoadData, kernel.cubin)
        self._function = allocating(driver.cuModuleGetFunction, self._module, kernel.name.encode())
        if kernel.shared_bytes > 48 << 10:
            # As Triton's own loader does, so that the times are its times.
            checked(
                driver.cuFuncSetCacheConfig(self._function, driver.CUfunc_cache.CU_FUNC_CACHE_PREFER_SHARED)
            )
            attribute = _ATTRIBUTE.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(self._function, attribute, kernel.shared_bytes))
        self.spill_bytes = self._attribute(_ATTRIBUTE.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
        # Every thread that the GPU can hold gets room to spill, which can take gigabytes. Left to the first
        # launch, that would be timed, and never given back.
        if self.spill_bytes > checked(driver.cuCtxGetLimit(_STACK_SIZE)):
            allocating(driver.cuCtxSetLimit, _STACK_SIZE, self.spill_bytes)

    def unload(self) -> None:
        if self.spill_bytes > KEPT_STACK_BYTES:
            driver.cuCtxSetLimit(_STACK_SIZE, KEPT_STACK_BYTES)
        driver.cuModuleUnload(self._module)

    def prepare(self, launch: Launch, memory: Memory) -> Action:
        kernel, arguments = self._kernel, list(launch.arguments)
        config = self._config(launch)
        count = len(arguments) + _HIDDEN_PARAMETERS
        values = (ctypes.c_uint64 * count)(*map(_bits, arguments, kernel.parameter_types))
        parameters = (ctypes.c_void_p * count)(*(ctypes.addressof(values) + 8 * i for i in range(count)))
        pointers = [(i, a.pointer) for i, a in enumerate(arguments) if a.HasField("pointer")]
        elements = [(i, a.element) for i, a in enumerate(arguments) if a.HasField("element")]
        described = [(i, a) for i, a in enumerate(arguments) if a.HasField("tensor_descriptor")]
        scratch_bytes = kernel.scratch_bytes * kernel.num_ctas * math.prod(launch.grid)

        def run() -> None:
            for index, view in pointers:
                values[index] = memory.address(view)
            for index, view in elements:
                values[index] = _bits(LaunchArgument(real=memory.number(view)), kernel.parameter_types[index])
            alive: list[object] = []
            for (index, argument), layout in zip(described, kernel.descriptors, strict=True):
                tensor_map = TensorMap(argument, layout, memory.address(argument.tensor_descriptor))
                parameters[index] = tensor_map.address
                alive.append(tensor_map)
            if scratch_bytes:
                scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=memory.device)
                values[len(arguments)] = scratch.data_ptr()
            allocating(driver.cuLaunchKernelEx, config, self._function, ctypes.addressof(parameters), 0)

        return run

    def _attribute(self, attribute: Any) -> int:
        return int(checked(driver.cuFuncGetAttribute(attribute, self._function)))

    def _config(self, launch: Launch) -> Any:
        kernel = self._kernel
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid[0] * kernel.num_ctas, *launch.grid[1:]
        config.blockDimX, config.blockDimY, config.blockDimZ = 32 * kernel.num_warps, 1, 1
        config.sharedMemBytes = kernel.shared_bytes
        config.hStream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
        attributes = []
        if kernel.cooperative:
            attributes.append(cooperative := driver.CUlaunchAttribute())
            cooperative.id = _LAUNCH_ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            cooperative.value.cooperative = 1
        if kernel.overlaps_previous:
            attributes.append(overlap := driver.CUlaunchAttribute())
            overlap.id = _LAUNCH_ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            overlap.value.programmaticStreamSerializationAllowed = 1
        if kernel.num_ctas > 1:
            attributes.append(spread := driver.CUlaunchAttribute())
            spread.id = _LAUNCH_ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            policies = driver.CUclusterSchedulingPolicy
            spread.value.clusterSchedulingPolicyPreference = policies.CU_CLUSTER_SCHEDULING_POLICY_SPREAD
            attributes.append(cluster := driver.CUlaunchAttribute())
            cluster.id = _LAUNCH_ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x = kernel.num_ctas
            cluster.value.clusterDim.y = cluster.value.clusterDim.z = 1
        if attributes:
            config.attrs = attributes
        config.numAttrs = len(attributes)
        return config


def _bits(argument: LaunchArgument, parameter_type: str) -> int:
    """A scalar as the low bytes of a word. The driver reads only as many as the parameter has."""
    if not argument.HasField("real"):
        return argument.integer
    if parameter_type == "f64":
        return int.from_bytes(struct.pack("<d", argument.real), "little")
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16}.get(parameter_type, torch.float32)
    raw = torch.tensor([argument.real], dtype=torch.float64).to(dtype).view(torch.uint8)
    return int.from_bytes(bytes(raw.tolist()), "little")
