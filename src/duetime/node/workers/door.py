"""Hands each new HTTP connection from the supervisor to the healthy worker that has the fewest.

The kernel's own sharing of a port goes by hash: a few long-lived connections can all land on one worker, and
a restarting worker keeps its share. Once a connection is handed over, the supervisor has no part in it.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Iterable, Sequence

from duetime.transport.server import HttpServer

PAUSE_S = 0.005
ACCEPTS_AT_ONCE = 64

_CLOSED = struct.Struct("<Q")


class Chute:
    """The supervisor's end of the way to one worker. Back comes its count of closed connections."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._sent = self._closed = 0
        sock.setblocking(False)
        asyncio.get_running_loop().add_reader(sock, self._read)

    @property
    def connections(self) -> int:
        return self._sent - self._closed

    def send(self, connection: socket.socket) -> bool:
        try:
            socket.send_fds(self._socket, [b"c"], [connection.fileno()])
        except OSError:
            return False
        self._sent += 1
        return True

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    def _read(self) -> None:
        try:
            data = self._socket.recv(512 * _CLOSED.size)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            (self._closed,) = _CLOSED.unpack(data[-_CLOSED.size :])
        else:
            self.close()


class Door:
    def __init__(self, listeners: Sequence[socket.socket], chutes: Callable[[], Iterable[Chute]]) -> None:
        """`chutes` gives those that may take a connection now, best first."""
        self._listeners = listeners
        self._chutes = chutes
        self._loop = asyncio.get_running_loop()
        self._waiting: socket.socket | None = None
        self._pause: asyncio.TimerHandle | None = None
        for listener in listeners:
            listener.setblocking(False)
        self._resume()

    def close(self) -> None:
        for listener in self._listeners:
            self._loop.remove_reader(listener)
        if self._pause is not None:
            self._pause.cancel()

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(ACCEPTS_AT_ONCE):
            try:
                self._waiting, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # out of descriptors
                self._wait()
                return
            if not self._hand_over():
                return

    def _hand_over(self) -> bool:
        if (connection := self._waiting) is not None:
            if not any(chute.send(connection) for chute in self._chutes()):
                self._wait()
                return False
            self._waiting = None
            connection.close()
        return True

    def _wait(self) -> None:
        """No worker can take a connection, so the rest stay in the kernel's queue."""
        self.close()
        self._pause = self._loop.call_later(PAUSE_S, self._resume)

    def _resume(self) -> None:
        if self._hand_over():
            for listener in self._listeners:
                self._loop.add_reader(listener, self._accept, listener)


class Intake:
    """The worker's end of a chute."""

    def __init__(self, sock: socket.socket, server: HttpServer) -> None:
        self._socket = sock
        self._server = server
        self._received = self._reported = 0
        sock.setblocking(False)
        asyncio.get_running_loop().add_reader(sock, self._receive)
        server.on_fewer_connections(self._report)

    def _receive(self) -> None:
        for _ in range(ACCEPTS_AT_ONCE):
            try:
                data, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                asyncio.get_running_loop().remove_reader(self._socket)
                return
            self._received += 1
            for descriptor in descriptors:  # none, if this process has run out
                connection = socket.socket(fileno=descriptor)
                connection.set_inheritable(False)
                self._server.adopt(connection)

    def _report(self) -> None:
        if (closed := self._received - self._server.connections) > self._reported:
            self._reported = closed
            with contextlib.suppress(OSError):  # the next report makes up for a lost one
                self._socket.send(_CLOSED.pack(closed))
