"""The listening socket, and the life of its connections."""

import asyncio
import errno
import logging
import resource
import socket
import time

from duetime.config.settings import ServerSettings
from duetime.errors import SetupError, one_line
from duetime.transport.arrivals import Arrivals
from duetime.transport.connection import Connection, Handler, Service
from duetime.transport.limits import Uploads

log = logging.getLogger(__name__)

BACKLOG = 4096
SPARE_DESCRIPTORS = 256  # for model files, runners, and connections that are being turned away
SWEEP_S = 1.0


def listen(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise SetupError(f"port {port} on {host} is already in use; choose another with --port") from None
        raise SetupError(f"cannot listen on {host} port {port}: {one_line(error)}") from None


class HttpServer:
    def __init__(self, settings: ServerSettings, handle: Handler, arrivals: Arrivals) -> None:
        self._loop = asyncio.get_running_loop()
        self._service = Service(
            handle=handle,
            arrivals=arrivals,
            call_later=self._loop.call_later,
            uploads=Uploads(settings.max_body),
            max_connections=_make_room_for(settings.max_connections),
            idle_timeout_ns=settings.idle_timeout_ns,
            on_connect=self._keep_sweeping,
        )
        self._sweeping = False
        self._server: asyncio.Server | None = None

    async def start(self, listener: socket.socket) -> None:
        self._server = await self._loop.create_server(
            lambda: Connection(self._service), sock=listener, backlog=BACKLOG
        )

    async def drain(self) -> None:
        """Return once every request in hand is answered. New ones are still heard, to be told so."""
        self._service.draining = True
        self._service.heads.clear()
        while any(connection.busy for connection in self._service.connections):
            await asyncio.sleep(0.01)

    def close(self) -> None:
        if self._server:
            self._server.close()
        for connection in list(self._service.connections):
            connection.close()

    def _keep_sweeping(self) -> None:
        if self._service.connections and not self._sweeping:
            self._sweeping = True
            self._loop.call_later(SWEEP_S, self._sweep, list(self._service.connections))

    def _sweep(self, connections: list[Connection]) -> None:
        now_ns = time.monotonic_ns()
        for connection in connections[-256:]:  # a few at a time, so that thousands do not stall the loop
            if connection in self._service.connections:
                connection.check_timeouts(now_ns)
        del connections[-256:]
        if connections:
            self._loop.call_soon(self._sweep, connections)
        else:
            self._sweeping = False
            self._keep_sweeping()


def _make_room_for(connections: int) -> int:
    """Raise the limit on open files, and return how many connections it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + SPARE_DESCRIPTORS
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return connections
    try:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    except (OSError, ValueError):
        allowed = soft
    if allowed < wanted:
        connections = max(allowed - SPARE_DESCRIPTORS, allowed // 2)
        log.warning(
            "the limit on open files allows only %d connections; raise it with ulimit -n", connections
        )
    return connections
