import asyncio
import http.client
import socket
import socketserver
import ssl
import threading
from urllib.parse import urlsplit

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from evaluator_service.mock import MockEvaluator, Rule
from evaluator_service.server import SERVICE_NAME, serve_evaluator
from kernel_env.connection import Credentials, open_async_channel, open_channel, status_error
from kernel_env.env_calls import FIRST_CONTACT_S, RetryPolicy
from kernel_env.errors import SetupError
from kernel_env.evaluator_client import AsyncEvaluatorClient, EvaluatorClient
from kernel_env.server.metrics import serve_metrics
from kernel_env.server.serving import ServerOptions
from kernel_env.v1 import env_pb2, evaluator_pb2
from kernel_env.wire import MAX_REQUEST_BYTES
from tests.platform.helpers import HeldEvaluator, fails_with, request_for, until

LIST_SERVICES = [reflection_pb2.ServerReflectionRequest(list_services="")]


async def evaluate_at(address, credentials=None, code="pass"):
    async with AsyncEvaluatorClient(address, credentials) as client:
        return await client.evaluate(request_for(code))


def evaluate_blocking(address, credentials=None):
    with EvaluatorClient(address, credentials) as client:
        return client.evaluate(request_for())


async def test_a_server_binds_to_loopback_and_answers_both_clients():
    async with serve_evaluator(MockEvaluator(), ServerOptions()) as address:
        assert address.startswith("127.0.0.1:")
        assert (await evaluate_at(address)).gpu_id == "mock"
        assert (await asyncio.to_thread(evaluate_blocking, address)).speedup == 1


async def test_a_second_server_is_told_that_the_port_is_in_use():
    async with serve_evaluator(MockEvaluator(), ServerOptions()) as address:
        port = int(address.rpartition(":")[2])
        with pytest.raises(SetupError, match=f"port {port} is already in use"):
            await serve_evaluator(MockEvaluator(), ServerOptions(port=port)).__aenter__()
        assert (await evaluate_at(address)).correct


async def test_a_status_keeps_its_code_however_long_its_message():
    script = [Rule(status="failed_precondition", feedback="broken " + "é" * 100_000)]
    async with serve_evaluator(MockEvaluator(script), ServerOptions()) as address:
        with fails_with(StatusCode.FAILED_PRECONDITION, "broken éé"):
            await evaluate_at(address)


async def test_a_bug_in_the_service_is_a_status_that_leaks_nothing():
    class Buggy(MockEvaluator):
        async def evaluate(self, request):
            raise KeyError("/home/secret")

    async with serve_evaluator(Buggy(), ServerOptions()) as address:
        with fails_with(StatusCode.INTERNAL, "KeyError in the service; see its log"):
            await evaluate_at(address)


async def test_an_oversized_message_is_refused_for_good_and_the_server_goes_on():
    async with serve_evaluator(MockEvaluator(), ServerOptions()) as address:
        with fails_with(StatusCode.INVALID_ARGUMENT, str(MAX_REQUEST_BYTES)):
            await evaluate_at(address, code="x" * MAX_REQUEST_BYTES)
        assert (await evaluate_at(address)).correct


def test_a_closed_port_is_named_in_the_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with fails_with(StatusCode.UNAVAILABLE, f"can't reach {address}"):
            evaluate_blocking(address)


def test_a_name_that_does_not_resolve_is_given_up_as_soon_as_a_closed_port():
    class NoSuchName(socketserver.BaseRequestHandler):
        def handle(self):
            query, connection = self.request
            connection.sendto(query[:2] + b"\x81\x83" + query[4:], self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), NoSuchName) as dns:
        threading.Thread(target=dns.serve_forever, args=(0.01,), daemon=True).start()
        target = f"dns://127.0.0.1:{dns.server_address[1]}/typo.invalid:1"
        with (
            grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel,
            pytest.raises(grpc.RpcError) as caught,
        ):
            channel.unary_unary("/any/Call")(b"")
        dns.shutdown()
    assert RetryPolicy(None).patience_s(status_error(caught.value, "typo.invalid:1")) == FIRST_CONTACT_S


@pytest.mark.parametrize(
    "address", ["", "50052", "localhost", "http://localhost:1", "localhost:port", "localhost:65536"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(SetupError, match="HOST:PORT"):
        open_channel(address)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost.example", ""])
@pytest.mark.parametrize("token", [None, ""])
def test_serving_beyond_loopback_needs_a_token(host, token):
    with pytest.raises(SetupError, match="KERNEL_ENV_TOKEN"):
        ServerOptions(host, token=token)


async def test_only_the_right_token_is_let_in(monkeypatch):
    async with serve_evaluator(MockEvaluator(), ServerOptions(token="right")) as address:
        for wrong in (None, "wrong", "right-and-more"):
            with fails_with(StatusCode.UNAUTHENTICATED, "KERNEL_ENV_TOKEN"):
                await evaluate_at(address, Credentials(wrong))
        monkeypatch.setenv("KERNEL_ENV_TOKEN", "right\r\n")
        assert (await evaluate_at(address)).correct
        assert (await asyncio.to_thread(evaluate_blocking, address)).correct


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_reflection_finds_every_method_and_no_symbol_that_is_not_there(version):
    services = [
        env_pb2.DESCRIPTOR.services_by_name["EnvService"],
        evaluator_pb2.DESCRIPTOR.services_by_name["EvaluatorService"],
    ]
    files = {method.full_name: service.file.name for service in services for method in service.methods}
    files |= {"kernel_env.v1.Verdict.speedup": "kernel_env/v1/verdict.proto"}
    files |= dict.fromkeys(
        ["kernel_env.v1.EnvService.Nope", "kernel_env.v1.Verdict.nope", "kernel_env.v1.Stage.x", "nope", ""]
    )
    async with (
        serve_evaluator(MockEvaluator(), ServerOptions()) as address,
        open_async_channel(address) as channel,
    ):
        ask = channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            reflection_pb2.ServerReflectionRequest.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        questions = (reflection_pb2.ServerReflectionRequest(file_containing_symbol=name) for name in files)
        answers = [answer.file_descriptor_response.file_descriptor_proto async for answer in ask(questions)]
    assert [FileDescriptorProto.FromString(found[0]).name if found else None for found in answers] == [
        *files.values()
    ]


async def test_health_is_open_but_reflection_needs_the_token():
    async def services(channel):
        stream = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter(LIST_SERVICES))
        return [service.name async for answer in stream for service in answer.list_services_response.service]

    async with serve_evaluator(MockEvaluator(), ServerOptions(token="right")) as address:
        async with open_async_channel(address) as channel:
            answer = await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=SERVICE_NAME)
            )
            assert answer.status == answer.SERVING
            with pytest.raises(grpc.RpcError) as refusal:
                await services(channel)
            assert refusal.value.code() is StatusCode.UNAUTHENTICATED
        async with open_async_channel(address, Credentials("right")) as channel:
            assert SERVICE_NAME in await services(channel)


async def test_tls_serves_only_clients_that_trust_the_certificate(certificate, monkeypatch):
    cert, key = certificate
    async with serve_evaluator(
        MockEvaluator(), ServerOptions(token="t", tls_cert=cert, tls_key=key)
    ) as address:
        for refused, cause in ((address, "CERTIFICATE_VERIFY_FAILED"), (address.removeprefix("tls://"), "")):
            with fails_with(StatusCode.UNAVAILABLE, cause):
                await evaluate_at(refused, Credentials("t"))
        assert (await evaluate_at(address, Credentials("t", str(cert)))).correct
        monkeypatch.setenv("KERNEL_ENV_TOKEN", "t")
        monkeypatch.setenv("KERNEL_ENV_TLS_CA", str(cert))
        assert (await evaluate_at(address)).correct
        assert (await asyncio.to_thread(evaluate_blocking, address)).correct


def test_a_bad_certificate_is_named(certificate):
    cert, key = certificate
    with pytest.raises(SetupError, match="both"):
        ServerOptions(tls_cert=cert)
    with pytest.raises(SetupError, match="not a PEM certificate"):
        ServerOptions(tls_cert=key, tls_key=cert)


async def test_stopping_finishes_the_calls_under_way():
    held = HeldEvaluator()
    server = serve_evaluator(held, ServerOptions())
    call = asyncio.create_task(evaluate_at(await server.__aenter__()))
    await until(lambda: held.started)
    stopping = asyncio.create_task(server.__aexit__(None, None, None))
    assert not (await asyncio.wait([stopping], timeout=0.2))[0]
    held.let_go()
    assert (await call).correct
    await stopping


def test_metrics_are_behind_the_token_and_tls(certificate):
    cert, key = certificate
    with serve_metrics(ServerOptions(token="right", tls_cert=cert, tls_key=key)) as url:
        for token, status in (("wrong", 401), ("right", 200)):
            connection = http.client.HTTPSConnection(
                urlsplit(url).netloc, context=ssl.create_default_context(cafile=cert)
            )
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            assert response.status == status
            assert (b"python_info" in response.read()) == (status == 200)
