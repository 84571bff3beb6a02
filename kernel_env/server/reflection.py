"""Server reflection, with which tools such as grpcurl need no .proto files."""

from functools import cache

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from grpc_reflection.v1alpha import reflection, reflection_pb2

# gRPC's Python package has only v1alpha. v1 has the same messages under another name, and newer tools ask
# for it first.
VERSIONS = ("grpc.reflection.v1", "grpc.reflection.v1alpha")


def add_reflection(server: grpc.aio.Server, service_names: list[str]) -> None:
    """Lets clients list and describe these services, in both versions of the protocol."""
    own_names = [f"{version}.ServerReflection" for version in VERSIONS]
    servicer = reflection.aio.ReflectionServicer([*service_names, *own_names], pool=_Descriptors())
    handler = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler}) for name in own_names]
    )


class _Descriptors:
    """Protobuf's default descriptor pool, which here also finds methods, fields and reflection v1."""

    def __getattr__(self, name: str) -> object:
        return getattr(descriptor_pool.Default(), name)

    def FindFileByName(self, name: str) -> FileDescriptor:
        v1 = _reflection_v1()
        return v1 if name == v1.name else descriptor_pool.Default().FindFileByName(name)

    def FindFileContainingSymbol(self, symbol: str) -> FileDescriptor:
        v1 = _reflection_v1()
        pool = v1.pool if symbol.startswith(f"{v1.package}.") else descriptor_pool.Default()
        try:
            return pool.FindFileContainingSymbol(symbol)
        except KeyError:
            # Protobuf indexes services and messages, but not what is inside them.
            parent, _, member = symbol.rpartition(".")
            file = pool.FindFileContainingSymbol(parent)
            if service := file.services_by_name.get(parent.removeprefix(f"{file.package}.")):
                members = [*service.methods_by_name]
            else:
                message = pool.FindMessageTypeByName(parent)
                members = [*message.fields_by_name, *message.oneofs_by_name]
            if member not in members:
                raise
            return file


@cache
def _reflection_v1() -> FileDescriptor:
    """v1alpha's file, renamed. It has a pool of its own, so it can't clash with a library that brings v1."""
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    old = file.package
    file.name, file.package = "grpc/reflection/v1/reflection.proto", VERSIONS[0]
    file.ClearField("options")
    for message in file.message_type:
        for field in message.field:
            if field.type_name:
                field.type_name = field.type_name.replace(old, file.package)
    for method in file.service[0].method:
        method.input_type = method.input_type.replace(old, file.package)
        method.output_type = method.output_type.replace(old, file.package)
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
