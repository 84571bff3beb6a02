"""What happens around every call to a server: the token, the caller's name, and errors."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn

import grpc
import structlog

from kernel_env.errors import StatusError
from kernel_env.wire import AUTHORIZATION_HEADER, CLIENT_HEADER, TOKEN_VARIABLE, current_client, is_authorized

# A status travels in a header, and clients drop headers over 8 KiB. Escaping can triple its size.
MAX_STATUS_BYTES = 2048
MAX_CLIENT_NAME_CHARS = 128
# Needs no token: load balancers probe it without one, and it tells only whether the server is up.
_OPEN_SERVICE = "/grpc.health.v1.Health/"

log = structlog.get_logger()


class Guard(grpc.aio.ServerInterceptor):
    """Checks each call's token, notes who the caller is, and turns what a handler raises into a status."""

    def __init__(self, token: str | None) -> None:
        self._token = token
        self._handlers: dict[str, grpc.RpcMethodHandler] = {}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        if method.startswith(_OPEN_SERVICE):
            return await continuation(handler_call_details)
        headers = dict(handler_call_details.invocation_metadata)
        if not is_authorized(headers.get(AUTHORIZATION_HEADER), self._token):
            # A streaming handler starts before any message is read, so a stranger's data is never parsed.
            return grpc.stream_stream_rpc_method_handler(_refuse)
        if method not in self._handlers:
            handler = await continuation(handler_call_details)
            if handler is None:
                return None
            self._handlers[method] = _guarded(handler)
        return self._handlers[method]


async def _refuse(requests: object, context: grpc.aio.ServicerContext) -> None:
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED, f"the token is missing or wrong; set {TOKEN_VARIABLE}"
    )


def _guarded(handler: Any) -> grpc.RpcMethodHandler:
    kind = "_".join(
        "stream" if side else "unary" for side in (handler.request_streaming, handler.response_streaming)
    )
    behaviour = getattr(handler, kind)

    async def answer(request: object, context: grpc.aio.ServicerContext) -> object:
        _name_client(context)
        try:
            return await behaviour(request, context)
        except Exception as error:  # noqa: BLE001
            await _end_call(context, error)

    async def stream(request: object, context: grpc.aio.ServicerContext) -> AsyncIterator[object]:
        _name_client(context)
        try:
            async for response in behaviour(request, context):
                yield response
        except Exception as error:  # noqa: BLE001
            await _end_call(context, error)

    return getattr(grpc, f"{kind}_rpc_method_handler")(
        stream if inspect.isasyncgenfunction(behaviour) else answer,
        handler.request_deserializer,
        handler.response_serializer,
    )


def _name_client(context: grpc.aio.ServicerContext) -> None:
    named = dict(context.invocation_metadata() or ()).get(CLIENT_HEADER)
    current_client.set(str(named or context.peer())[:MAX_CLIENT_NAME_CHARS])


async def _end_call(context: grpc.aio.ServicerContext, error: Exception) -> NoReturn:
    if isinstance(error, grpc.aio.AbortError):
        raise error
    status = as_status(error)
    await context.abort(status.code, status.message)


def as_status(error: Exception) -> StatusError:
    """What a client is told of an error."""
    if not isinstance(error, StatusError):
        log.error("call_failed", exc_info=error)
        error = StatusError(grpc.StatusCode.INTERNAL, f"{type(error).__name__} in the service; see its log")
    message = error.message.encode(errors="replace")[:MAX_STATUS_BYTES].decode(errors="ignore")
    return StatusError(error.code, message)
