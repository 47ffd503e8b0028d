"""The gRPC methods, each translated to the endpoint that HTTP also uses."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from google.protobuf.json_format import ParseDict

from duetime.config.settings import ServerSettings
from duetime.errors import NotFound, Unsupported, quoted
from duetime.node.endpoints import Endpoints
from duetime.node.grpc_infer import GrpcInfer
from duetime.protocol.grpc_codec import parse
from duetime.protocol.grpc_schema import HEALTH, HEALTH_SERVICE, INFERENCE, INFERENCE_SERVICE
from duetime.transport.grpc_call import Rpc
from duetime.transport.grpc_server import GrpcServer, Handler, as_request_error

WATCH_EVERY_S = 0.5

Body = dict[str, Any]

_HealthRequest, _HealthResponse = HEALTH["HealthCheckRequest"], HEALTH["HealthCheckResponse"]
_SERVICES = ("", INFERENCE_SERVICE)


def _path(method: str, service: str = INFERENCE_SERVICE) -> bytes:
    return f"/{service}/{method}".encode()


_CHECK, _WATCH = _path("Check", HEALTH_SERVICE), _path("Watch", HEALTH_SERVICE)
_WITHOUT_KEY = {_path("ServerLive"), _path("ServerReady"), _CHECK, _WATCH}
_FOR_ADMINS = {_path("RepositoryModelLoad"), _path("RepositoryModelUnload")}


class GrpcFront:
    def __init__(self, settings: ServerSettings, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._server = GrpcServer(settings, self._is_welcome, self._handle)
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = asyncio.Event()
        infer = GrpcInfer(endpoints)
        self._handlers: dict[bytes, Handler] = {
            _path("ModelInfer"): infer.unary,
            _path("ModelStreamInfer"): infer.stream,
            _CHECK: self._unary(self._check, _HealthRequest, _HealthResponse),
            _WATCH: self._start_watch,
        }
        for name, method in {
            "ServerLive": self._server_live,
            "ServerReady": self._server_ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelConfig": self._model_config,
            "ModelStatistics": self._statistics,
            "RepositoryIndex": self._index,
            "RepositoryModelLoad": self._load,
            "RepositoryModelUnload": self._unload,
        }.items():
            kinds = INFERENCE[f"{name}Request"], INFERENCE[f"{name}Response"]
            self._handlers[_path(name)] = self._unary(method, *kinds)

    async def start(self, host: str, port: int) -> None:
        self._server.start(host, port)

    async def drain(self) -> None:
        self._draining.set()
        await self._server.drain()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._server.close()

    def _is_welcome(self, rpc: Rpc) -> bool:
        """This is not on the event loop, so it counts nothing, and `_handle` gives the reason."""
        method, allows = rpc.method, self._endpoints.access.allows
        return method in self._handlers and (
            method in _WITHOUT_KEY or allows(rpc.headers, admin=method in _FOR_ADMINS)
        )

    def _handle(self, rpc: Rpc, message: bytes | None) -> None:
        if rpc.method not in _WITHOUT_KEY:
            self._endpoints.authorize(rpc.headers, admin=rpc.method in _FOR_ADMINS)
        handler = self._handlers.get(rpc.method)
        if handler is None:
            raise Unsupported(
                f"Duetime has no method {quoted(rpc.method)}; ServerMetadata lists the extensions that it has"
            )
        handler(rpc, message)

    def _unary(self, method: Callable[[Any], Awaitable[Body]], request: Any, response: Any) -> Handler:
        async def answer(rpc: Rpc, message: bytes | None) -> None:
            body = await method(parse(request, message))
            rpc.finish(ParseDict(body, response(), ignore_unknown_fields=True).SerializeToString())

        def handle(rpc: Rpc, message: bytes | None) -> None:
            self._spawn(rpc, answer(rpc, message))  # a load goes on if its caller leaves, as over HTTP

        return handle

    def _spawn(self, rpc: Rpc, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                rpc.fail(as_request_error(error))

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def _server_live(self, _request: Any) -> Body:
        return {"live": True}

    async def _server_ready(self, _request: Any) -> Body:
        return {"ready": await self._endpoints.not_ready_because() is None}

    async def _server_metadata(self, _request: Any) -> Body:
        return self._endpoints.server_metadata()

    async def _model_ready(self, request: Any) -> Body:
        try:
            reason = await self._endpoints.model_not_ready_because(request.name, request.version or None)
        except NotFound:  # Triton's clients poll for a model that is yet to appear
            return {"ready": False}
        return {"ready": reason is None}

    async def _model_metadata(self, request: Any) -> Body:
        return await self._endpoints.model_metadata(request.name, request.version or None)

    async def _model_config(self, request: Any) -> Body:
        return {"config": await self._endpoints.model_config(request.name, request.version or None)}

    async def _statistics(self, request: Any) -> Body:
        return await self._endpoints.statistics(request.name or None, request.version or None)

    async def _index(self, request: Any) -> Body:
        return {"models": await self._endpoints.index(ready_only=request.ready)}

    async def _load(self, request: Any) -> Body:
        await self._endpoints.load(_controlled(request), list(request.parameters))
        return {}

    async def _unload(self, request: Any) -> Body:
        await self._endpoints.unload(_controlled(request))
        return {}

    async def _check(self, request: Any) -> Body:
        if request.service not in _SERVICES:
            raise NotFound(f"no service {quoted(request.service)}; ask about {INFERENCE_SERVICE!r}, or none")
        return {"status": await self._health(request.service)}

    async def _health(self, service: str) -> str:
        if service not in _SERVICES:
            return "SERVICE_UNKNOWN"
        if self._draining.is_set() or await self._endpoints.not_ready_because() is not None:
            return "NOT_SERVING"
        return "SERVING"

    def _start_watch(self, rpc: Rpc, message: bytes | None) -> None:
        service = parse(_HealthRequest, message).service
        self._spawn(rpc, self._watch(rpc, service))

    async def _watch(self, rpc: Rpc, service: str) -> None:
        """Send each change. The call stays open after the last, until its caller or the node ends it."""
        sent, written, is_last = None, asyncio.Event(), False
        rpc.busy = False
        while not (rpc.ended or is_last):
            is_last = self._draining.is_set()
            if (status := await self._health(service)) != sent and not rpc.ended:
                written.clear()
                rpc.write(_HealthResponse(status=status).SerializeToString(), written.set)
                await written.wait()
                sent = status
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._draining.wait(), WATCH_EVERY_S)


def _controlled(request: Any) -> str:
    """kserve puts the model's name where Triton has the repository's."""
    name: str = request.model_name or request.repository_name
    return name
