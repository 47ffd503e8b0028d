"""The gRPC server. One thread waits on the core and accepts calls; the event loop takes them in batches."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from time import monotonic_ns
from typing import Any

from duetime.config.settings import ServerSettings
from duetime.errors import Failed, Refused, RequestError, SetupError, Unavailable, one_line
from duetime.transport.grpc_call import Rpc
from duetime.transport.grpc_core import core, grpc, threads_that_wait_their_turn

log = logging.getLogger(__name__)

MAX_CALLS = 16384  # open at once, on all connections together
ACCEPT_AHEAD = 64  # calls that the core can hand over without waiting for Python
TAKE_AT_ONCE = 64
CLOSE_GRACE_S = 0.5  # for clients to read their last replies and hang up

Handler = Callable[[Rpc, bytes | None], None]
"""Given a call and its first message, on the event loop. It may raise RequestError."""

_ACCEPTED, _STOPPED = object(), object()
_TOO_MANY = Refused(f"the node holds its limit of {MAX_CALLS} gRPC calls; retry later, or add workers")
_BROKEN = Failed("the server failed while handling the call; its log has the cause")


class GrpcServer:
    """`is_welcome` runs on the accepting thread. A call that it turns down goes to `handle` with no message
    read, so that a stranger cannot fill memory."""

    def __init__(self, settings: ServerSettings, is_welcome: Callable[[Rpc], bool], handle: Handler) -> None:
        self._settings = settings
        self._is_welcome, self._handle = is_welcome, handle
        self._open: set[Rpc] = set()
        self._inbox: deque[tuple[Callable[[Any, int], None], Any, int]] = deque()
        self._woken = False
        self._server: Any = None
        self._queue: Any = None
        self._stopping = False
        self._stop_lock = threading.Lock()  # asking a stopped core for a call is an error

    def start(self, host: str, port: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._stopped = asyncio.Event()
        try:
            with threads_that_wait_their_turn():
                self._listen(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
                threading.Thread(target=self._poll, name="grpc", daemon=True).start()
        except (AttributeError, TypeError) as error:
            raise SetupError(
                f"grpcio {grpc.__version__} does not work with this Duetime ({one_line(error)}); "
                "upgrade Duetime, or run: pip install 'grpcio<=1.86.1'"
            ) from None

    async def drain(self) -> None:
        """Return once every call now in hand is answered. New ones are still heard, to be told so."""
        await asyncio.sleep(0)  # calls already in the inbox are in hand too
        waiting = list(self._open)
        while waiting := [rpc for rpc in waiting if rpc.busy and rpc in self._open]:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        if self._server is None or self._stopping:
            return
        with self._stop_lock:
            self._stopping = True
            self._server.shutdown(self._queue, _STOPPED)
        for rpc in list(self._open):
            work = rpc.work
            rpc.fail(Unavailable("the node is stopping; retry on another"))
            if work is not None:
                work.cancel()
        stopped = asyncio.ensure_future(self._stopped.wait())
        await asyncio.wait([stopped], timeout=CLOSE_GRACE_S)
        if not stopped.done():
            self._server.cancel_all_calls()
        await stopped
        self._server.destroy()

    def _listen(self, address: str) -> None:
        settings = self._settings
        credentials = _credentials(settings.tls_cert, settings.tls_key)
        queue, server = core.CompletionQueue(), core.Server(_options(settings), False)
        server.register_completion_queue(queue)
        if not server.add_http2_port(address.encode(), *credentials):
            advice = "choose another with --grpc-port"
            if credentials:
                advice += ", or check that the TLS key is the certificate's and has no password"
            raise SetupError(f"gRPC cannot listen on {address}; {advice}")
        server.start()
        for _ in range(ACCEPT_AHEAD):
            server.request_call(queue, queue, _ACCEPTED)
        self._server, self._queue = server, queue

    def _poll(self) -> None:
        poll = self._queue.poll
        while (tag := (event := poll()).tag) is not _STOPPED:
            if tag is None:
                continue
            if tag is _ACCEPTED:
                if event.success:
                    self._accept(event)
            elif type(tag) is Rpc:
                self._open.discard(tag)
                if not tag.ended:
                    self._post(_abandon, event)
            else:
                self._post(tag, event)
        self._post(lambda _event, _ns: self._stopped.set(), None)

    def _accept(self, event: Any) -> None:
        with self._stop_lock:
            if not self._stopping:
                self._server.request_call(self._queue, self._queue, _ACCEPTED)
        try:
            rpc = Rpc(event)
            is_welcome = self._is_welcome(rpc)
        except Exception:  # this thread must live; the core cancels a call that nothing holds
            log.exception("failed while accepting a gRPC call")
            return
        rpc.report_end()
        if len(self._open) >= MAX_CALLS:
            rpc.fail(_TOO_MANY)
            return
        self._open.add(rpc)
        if is_welcome:
            rpc.read(self._begin)
        else:
            self._post(lambda _event, _ns: self._begin(rpc, None), None)

    def _post(self, callback: Callable[[Any, int], None], event: Any) -> None:
        self._inbox.append((callback, event, monotonic_ns()))
        if not self._woken:
            self._woken = True
            try:
                self._loop.call_soon_threadsafe(self._take)
            except RuntimeError:  # the node has stopped
                self._inbox.clear()

    def _take(self) -> None:
        inbox = self._inbox
        for _ in range(min(len(inbox), TAKE_AT_ONCE)):
            callback, event, arrival_ns = inbox.popleft()
            try:
                callback(event, arrival_ns)
            except Exception:
                log.exception("failed while handling a gRPC call")
        self._woken = False
        if inbox:  # after the dispatcher's turn, or what was admitted would age while the rest is read
            self._woken = True
            self._loop.call_soon(self._take)

    def _begin(self, rpc: Rpc, message: bytes | None) -> None:
        rpc.busy = True
        try:
            self._handle(rpc, message)
        except Exception as error:
            rpc.fail(as_request_error(error))


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    log.error("failed while handling a gRPC call", exc_info=error)
    return _BROKEN


def _abandon(event: Any, _ns: int) -> None:
    event.tag.abandon()


def _options(settings: ServerSettings) -> tuple[tuple[str, int], ...]:
    return (
        ("grpc.so_reuseport", 1),  # every worker listens on the one port
        ("grpc.max_receive_message_length", min(settings.max_body, 2**31 - 1)),
        ("grpc.max_send_message_length", -1),
        ("grpc.max_allowed_incoming_connections", settings.max_connections),
        # By default the core cancels calls once 1,000 wait to be accepted. A refusal says more.
        ("grpc.server.max_pending_requests", MAX_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", MAX_CALLS),
        # By default it hangs up on a client that pings more often than every five minutes.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_ping_strikes", 0),
        # Its own pings find callers that have vanished, whose calls would hold their places.
        ("grpc.keepalive_time_ms", 60_000),
    )


def _credentials(certificate: Path | None, key: Path | None) -> list[Any]:
    if certificate is None:
        return []
    try:
        pair = ((key or certificate).read_bytes(), certificate.read_bytes())
    except OSError as error:
        raise SetupError(
            f"cannot read {error.filename}: {error.strerror}; check --tls-cert and --tls-key"
        ) from None
    return [grpc.ssl_server_credentials([pair])._credentials]
