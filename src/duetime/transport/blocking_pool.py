"""Kept-alive connections to one server, for threads. `outgoing.py` has the rules.

There is no lock, since a fork could leave one held: a deque's `pop` and `append` are atomic.
"""

import contextlib
import os
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from duetime.transport.address import Address
from duetime.transport.outgoing import (
    MAX_CONNECTIONS,
    MAX_IDLE_NS,
    SPARE_TIMEOUT_S,
    Dropped,
    Outgoing,
    OutOfTime,
)
from duetime.transport.replies import Reply, ReplyReader

_READ_SIZE = 64 * 2**10

_TimeLeft = Callable[[], float]


class _Connection:
    def __init__(self, address: Address, left_s: _TimeLeft) -> None:
        self.socket = _connect(address, left_s)
        self.reader = ReplyReader()
        self.idle_since_ns = 0
        self._pid = os.getpid()
        self._input = select.poll()
        self._input.register(self.socket, select.POLLIN)

    def usable(self) -> bool:
        """Whether it is this process's own, and the server has neither closed it nor spoken out of turn."""
        if self._pid != os.getpid() or time.monotonic_ns() - self.idle_since_ns > MAX_IDLE_NS:
            return False
        if not self._input.poll(0):
            return True
        try:
            self.socket.setblocking(False)
            self.socket.recv(1)
        except OSError as error:
            return isinstance(error, ssl.SSLWantReadError)  # it was only TLS's session tickets
        return False

    def exchange(self, request: Outgoing) -> Reply:
        whole = self._write(request)
        reply = None
        while reply is None:
            self.socket.settimeout(request.left_s())
            try:
                data = self.socket.recv(_READ_SIZE)
            except TimeoutError:
                raise
            except OSError:
                return self.reader.closed(cleanly=False)
            reply = self.reader.feed(data) if data else self.reader.closed(cleanly=True)
        self.reader.reusable &= whole
        return reply

    def _write(self, request: Outgoing) -> bool:
        for data in request.writes():
            unsent = memoryview(data)
            while unsent:
                self.socket.settimeout(request.left_s())
                try:
                    unsent = unsent[self.socket.send(unsent) :]
                except TimeoutError:
                    raise
                except OSError:  # the server may have said why before it closed
                    return False
        return True


class BlockingPool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: deque[_Connection] = deque()
        self._opening_spare: threading.Thread | None = None
        self._closed = False

    def send(self, request: Outgoing) -> Reply:
        """Raises OutOfTime, OSError, or TooLarge for the reply."""
        request.left_s()
        try:
            if (kept := self._take()) is not None:
                with contextlib.suppress(Dropped):
                    return self._exchange(kept, request)
            return self._exchange(_Connection(self._address, request.left_s), request)
        except (OutOfTime, TimeoutError) as error:
            if getattr(error, "errno", None):  # the system's timeout, and not ours
                raise
            self._open_spare()
            raise OutOfTime from None

    def close(self) -> None:
        """Requests in flight finish first."""
        self._closed = True
        while (connection := self._take()) is not None:
            connection.socket.close()

    def _exchange(self, connection: _Connection, request: Outgoing) -> Reply:
        try:
            reply = connection.exchange(request)
        except BaseException:
            connection.socket.close()
            raise
        if connection.reader.reusable:
            self._keep(connection)
        else:
            connection.socket.close()
        return reply

    def _take(self) -> _Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if connection.usable():
                return connection
            connection.socket.close()

    def _keep(self, connection: _Connection) -> None:
        if len(self._idle) >= MAX_CONNECTIONS:
            connection.socket.close()
            return
        connection.idle_since_ns = time.monotonic_ns()
        self._idle.append(connection)
        if self._closed:
            self.close()

    def _open_spare(self) -> None:
        def open_one() -> None:
            with contextlib.suppress(OSError, OutOfTime):
                self._keep(_Connection(self._address, lambda: SPARE_TIMEOUT_S))

        if not (self._idle or self._closed or (self._opening_spare and self._opening_spare.is_alive())):
            thread = self._opening_spare = threading.Thread(target=open_one, name="duetime", daemon=True)
            thread.start()


def _connect(address: Address, left_s: _TimeLeft) -> socket.socket:
    failure = OSError(f"{address.host} has no address")
    for family, _, _, _, place in _resolve(address, left_s):
        with contextlib.ExitStack() as undo:
            try:
                sock = undo.enter_context(socket.socket(family))
                sock.settimeout(left_s())
                sock.connect(place)
            except OSError as error:
                failure = error
                continue
            if family != socket.AF_UNIX:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if address.tls is not None:
                sock.settimeout(left_s())
                sock = address.tls.wrap_socket(sock, server_hostname=address.host)
            undo.pop_all()
            return sock
    raise failure


def _resolve(address: Address, left_s: _TimeLeft) -> Sequence[tuple[Any, ...]]:
    if address.unix_path is not None:
        return [(socket.AF_UNIX, socket.SOCK_STREAM, 0, "", address.unix_path)]
    query = (address.host, address.port, socket.AF_UNSPEC, socket.SOCK_STREAM)
    with contextlib.suppress(socket.gaierror):
        return socket.getaddrinfo(*query, flags=socket.AI_NUMERICHOST)
    found: futures.Future[Sequence[tuple[Any, ...]]] = futures.Future()

    def look_up() -> None:
        try:
            found.set_result(socket.getaddrinfo(*query))
        except OSError as error:
            found.set_exception(error)

    threading.Thread(target=look_up, name="duetime", daemon=True).start()  # the resolver takes no timeout
    if not futures.wait([found], left_s()).done:
        raise OutOfTime
    return found.result()
