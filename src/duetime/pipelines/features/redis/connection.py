"""One connection to one server: bytes in, replies out.

Rules:
- Once it has ended it passes on no more replies, so none can be taken for that to a later command.
- It holds no more than MAX_REPLY of a reply. Past that it hangs up, which also spares the network the rest.
"""

import asyncio
import select
import ssl
from collections.abc import Callable, Coroutine
from time import monotonic_ns
from typing import Any, TypeVar, cast

from hiredis import ProtocolError, Reader, ReplyError

from duetime.pipelines.features.redis.endpoints import Endpoint
from duetime.pipelines.features.redis.problems import NOT_REDIS, Closed, Down, Oversized, refusal, unreachable
from duetime.pipelines.features.store import MAX_ROW

MAX_REPLY = 8 * MAX_ROW

_Result = TypeVar("_Result")


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.failure: Down | None = None
        self.quiet_since_ns = 0
        self.on_replies: Callable[[list[Any], int], None] = self._collect
        """It is also given a size that none of them exceeds."""
        self.on_end: Callable[[Down], None] = lambda _: self._news.set()
        self._transport: asyncio.Transport | None = None
        self._reader = Reader()
        self._unparsed = self._asked = 0
        self._answers: list[Any] = []
        self._news = asyncio.Event()

    async def open(self, endpoint: Endpoint, tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        try:
            if endpoint.port:
                await loop.create_connection(lambda: self, endpoint.host, endpoint.port, ssl=tls)
            else:
                await loop.create_unix_connection(lambda: self, endpoint.host)
        except (OSError, ValueError) as error:  # the second is for a name that cannot be looked up
            raise unreachable(error) from None

    async def ask(self, *commands: bytes) -> list[Any]:
        """For one caller at a time, who has left `on_replies` alone and ends it if this does not return."""
        self._asked = len(commands)
        self.write(b"".join(commands))
        while len(self._answers) < self._asked and self.failure is None:
            self._news.clear()
            await self._news.wait()
        answers, self._answers, self._asked = self._answers, [], 0
        if self.failure is not None:  # it may have said why before it hung up
            said = refusal(answers[0]) if answers and isinstance(answers[0], ReplyError) else None
            raise said or self.failure
        return answers

    def write(self, data: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():  # uvloop would raise
            self._transport.write(data)

    def has_unread(self) -> bool:
        """After the loop has stalled, timers run before the replies that came meanwhile are read."""
        if self._transport is None or (socket := self._transport.get_extra_info("socket")) is None:
            return False
        if socket.fileno() < 0:
            return False
        poll = select.poll()
        poll.register(socket.fileno(), select.POLLIN)
        return bool(poll.poll(0))

    def end(self, failure: Down | None = None) -> None:
        if self.failure is None:
            self.failure = failure or Closed("is no longer used")
            if (transport := self._transport) is not None:
                self._transport = None
                transport.abort()
            self.on_end(self.failure)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self.failure is None:
            self._transport = cast(asyncio.Transport, transport)
        else:
            transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
            self.end(unreachable(error))
        else:
            self.end(Closed("hung up; check its log, and whether it needs rediss:// or client_cert"))

    def data_received(self, data: bytes) -> None:
        if self.failure is not None:
            return
        self.quiet_since_ns = monotonic_ns()
        self._unparsed = size = self._unparsed + len(data)
        replies, take = [], self._reader.gets
        try:
            self._reader.feed(data)
            while (reply := take()) is not False:
                replies.append(reply)
        except (ProtocolError, MemoryError, TypeError, ValueError):
            self.end(Down(NOT_REDIS))
            return
        if replies:
            self._unparsed = len(data)  # the reader does not tell how much of it belongs to the next
            self.on_replies(replies, size)
        elif size > MAX_REPLY:
            self.end(Oversized("sent a reply that is far too large; check the url's port"))

    def _collect(self, replies: list[Any], _size: int) -> None:
        self._answers += replies
        self._news.set()
        if len(self._answers) > self._asked:
            self.end(Down(NOT_REDIS))


async def within(limit_s: float, work: Coroutine[Any, Any, _Result]) -> _Result:
    """Unlike `wait_for` before Python 3.12, it never swallows a cancellation."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        await asyncio.wait([task], timeout=limit_s)
        if not task.done():
            raise Down(f"gave no answer in {limit_s:g}s; check that it runs, the url, and the way to it")
        return task.result()
    finally:
        task.cancel()
