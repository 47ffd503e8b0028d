"""Lookups on one server, over one connection that is replaced when it fails. There is no task, future or
timer for each lookup.

Rules:
- Replies come in the order of the commands. A lookup keeps its place until then, even if no longer wanted.
- While there is a `problem`, new lookups are lost at once.
- An overdue lookup and SILENT_NS of silence are a problem, which any reply ends. Lookups in flight stay.
- A connection that is closed, or silent for MAX_SILENCE_NS, is replaced at once. What it left unanswered is
  sent once more, or lost if that one try at connecting fails. Later tries are RETRY_S apart.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

from duetime.pipelines.features.redis.connection import Connection
from duetime.pipelines.features.redis.endpoints import Endpoint
from duetime.pipelines.features.redis.handshake import Handshake
from duetime.pipelines.features.redis.problems import NOT_REDIS, Closed, Down, Oversized
from duetime.pipelines.features.redis.rows import TOO_LARGE, is_oversized, packed
from duetime.pipelines.features.store import MAX_ROW, MAX_WAITING_KEYS, RETRY_S, SILENT_NS, Lookup, Row
from duetime.serving.outbox import outbox_of_this_loop

IDLE_NS = 10**9  # before a ping
MAX_SILENCE_NS = 2 * 10**9
MAX_FRUITLESS = 3  # connections in a row that close before a reply, and are still replaced at once
UNOPENED = "has not answered yet"
CLOSED = "is no longer used"

_TEND_S = 0.25
_SILENT = "has stopped answering; check that it runs, and its SLOWLOG"
_FULL = f"has {MAX_WAITING_KEYS} keys waiting already; lower the load, or add a cache"
_PING, _ASKING = packed("PING"), packed("ASKING")


class _Read:
    __slots__ = ("is_asking", "keys", "lookup", "rows", "was_resent")

    def __init__(self, lookup: Lookup, is_asking: bool) -> None:
        self.lookup, self.is_asking, self.was_resent = lookup, is_asking, False
        self.keys: Sequence[Any] = lookup.keys
        self.rows: list[Row] = []


class Link:
    def __init__(self, endpoint: Endpoint, handshake: Handshake) -> None:
        self.endpoint = endpoint
        self.problem: str | None = UNOPENED
        self.waiting_keys = 0
        self._handshake, self._format = handshake, handshake.format
        self._loop, self._outbox = asyncio.get_running_loop(), outbox_of_this_loop()
        self.first_try: asyncio.Future[Down | None] = self._loop.create_future()
        self._connection: Connection | None = None
        self._unsent: list[_Read] = []
        self._sent: deque[_Read | None] = deque()  # None stands for a reply that nobody needs
        self._keeper: asyncio.Task[None] | None = None
        self._verdict: asyncio.TimerHandle | None = None
        self._has_ended = asyncio.Event()
        self._dialled_ns = self._fruitless = 0

    def start(self) -> None:
        """Lookups wait for the first try at connecting."""
        self.problem, self._dialled_ns = None, monotonic_ns()
        self._keeper = self._loop.create_task(self._keep())

    def fetch(self, lookup: Lookup, is_asking: bool = False) -> None:
        """`is_asking` is for a single key, which a node of a cluster has sent here with ASK."""
        read = _Read(lookup, is_asking)
        if self.problem is not None or self.waiting_keys + len(read.keys) > MAX_WAITING_KEYS:
            lookup.lost(self.problem or _FULL)
            return
        self.waiting_keys += len(read.keys)
        if not self._unsent:
            self._outbox.add(self._flush)
        self._unsent.append(read)

    def doubt(self) -> None:
        """A lookup is overdue."""
        if self.problem is None and self.waiting_keys:
            left_ns = SILENT_NS - self._silence_ns()
            if left_ns <= 0:
                self._judge()
            elif self._verdict is None:  # the loop's timers may be a millisecond early
                self._verdict = self._loop.call_later(left_ns / 1e9 + 0.002, self._judge)

    def close(self, heir: "Link | None" = None) -> None:
        """The lookups that it holds go to `heir`, or else are lost."""
        for pending in (self._keeper, self._verdict):
            if pending is not None:
                pending.cancel()
        if not self.first_try.done():
            self.first_try.set_result(None)
        self._go_down(CLOSED, heir)

    def _flush(self) -> None:
        if (connection := self._connection) is None:
            return
        reads, self._unsent = self._unsent, []
        template, sent, commands = self._format.template, self._sent, []
        if reads and not sent:
            connection.quiet_since_ns = monotonic_ns()
        for read in reads:
            if not read.lookup.is_wanted:
                self.waiting_keys -= len(read.keys)
                continue
            if read.is_asking:
                commands.append(_ASKING)
                sent.append(None)
            for key in read.keys[len(read.rows) :]:
                commands.append(template % (len(key), key))
            sent.append(read)
        if commands:
            connection.write(b"".join(commands))

    def _replied(self, replies: list[Any], size: int) -> None:
        self.problem, self._fruitless = None, 0
        connection, sent, row_of = self._connection, self._sent, self._format.row
        try:
            for reply in replies:
                if not sent:
                    raise Down(NOT_REDIS)
                if (read := sent[0]) is None:
                    sent.popleft()
                else:
                    self._add(read, TOO_LARGE if size > MAX_ROW and is_oversized(reply) else row_of(reply))
        except Down as down:
            if connection is not None:  # which does nothing if a lookup has closed us meanwhile
                connection.end(down)

    def _add(self, read: _Read, row: Row) -> None:
        read.rows.append(row)
        if len(read.rows) == len(read.keys):
            self._sent.popleft()
            self.waiting_keys -= len(read.keys)
            if read.lookup.is_wanted:
                read.lookup.found(read.rows)

    def _silence_ns(self) -> int:
        if self._connection is None:
            return monotonic_ns() - self._dialled_ns
        return monotonic_ns() - self._connection.quiet_since_ns if self._sent else 0

    def _is_silent(self, for_ns: int) -> bool:
        return self._silence_ns() >= for_ns and not (self._connection and self._connection.has_unread())

    def _judge(self) -> None:
        if self._verdict is not None:
            self._verdict.cancel()
            self._verdict = None
        if self.problem is None and self._is_silent(SILENT_NS):
            self.problem = _SILENT

    async def _keep(self) -> None:
        while True:
            try:
                connection = await self._handshake.for_reading(self.endpoint)
            except Down as down:
                if not self.first_try.done():
                    self.first_try.set_result(down)
                self._go_down(str(down))
            else:
                if not self.first_try.done():
                    self.first_try.set_result(None)
                await self._use(connection)
                if isinstance(connection.failure, Closed) and self._fruitless <= MAX_FRUITLESS:
                    continue
            await asyncio.sleep(RETRY_S)

    async def _use(self, connection: Connection) -> None:
        self._connection, self.problem = connection, None
        connection.on_replies, connection.on_end = self._replied, self._ended
        self._has_ended.clear()
        self._flush()
        self._loop.call_later(_TEND_S, self._tend, connection)
        await self._has_ended.wait()

    def _tend(self, connection: Connection) -> None:
        if connection.failure is not None:
            return
        self._loop.call_later(_TEND_S, self._tend, connection)
        if self._is_silent(MAX_SILENCE_NS):
            self.problem = _SILENT
            connection.end(Closed(_SILENT))
        elif not self._sent and monotonic_ns() - connection.quiet_since_ns >= IDLE_NS:
            connection.quiet_since_ns = monotonic_ns()
            self._sent.append(None)
            connection.write(_PING)

    def _ended(self, failure: Down) -> None:
        if self._connection is None:
            return
        self._connection, self._dialled_ns = None, monotonic_ns()
        self._has_ended.set()
        culprit = self._sent[0] if self._sent and isinstance(failure, Oversized) else None
        self._fruitless = 0 if culprit else self._fruitless + 1
        if not isinstance(failure, Closed) or self._fruitless > MAX_FRUITLESS:
            self._go_down(str(failure))
            return
        if culprit:
            self._add(culprit, TOO_LARGE)
        reads = [read for read in self._sent if read is not None]
        self._sent.clear()
        spent = [] if culprit else [read for read in reads if read.was_resent]
        self._unsent[:0] = [read for read in reads if culprit or not read.was_resent]
        for read in reads:
            read.was_resent |= not culprit
        self._give_up(spent, str(failure))

    def _go_down(self, problem: str, heir: "Link | None" = None) -> None:
        connection, self._connection, self.problem = self._connection, None, problem
        if connection is not None:
            connection.end()
        reads = [read for read in (*self._sent, *self._unsent) if read is not None]
        self._sent.clear()
        self._unsent.clear()
        self._give_up(reads, problem, heir)

    def _give_up(self, reads: list[_Read], problem: str, heir: "Link | None" = None) -> None:
        self.waiting_keys -= sum(len(read.keys) for read in reads)
        for read in reads:
            if not read.lookup.is_wanted:
                continue
            if heir is None:
                read.lookup.lost(problem)
            else:
                heir.fetch(read.lookup)
