"""One gRPC call and its replies.

Each step is a batch of operations with a tag, which comes back from the core when the batch is done. A tag
that is a function is called on the event loop. Once a call has ended, by either side, sending does nothing.
"""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from duetime.errors import Blocked, RequestError
from duetime.protocol.statuses import GRPC_STATUS
from duetime.transport.exchange import Work
from duetime.transport.grpc_core import core, grpc

MAX_DETAILS = 2000  # bytes; escaping can triple them, and clients drop metadata above 8 KiB
NO_DEADLINE_S = 10**9  # for none, the core gives a date billions of years off

Metadata = tuple[tuple[str, str], ...]

_STATUS = {code: grpc.StatusCode[name].value[0] for code, name in GRPC_STATUS.items()}


class Rpc:
    __slots__ = (
        "_call",
        "_started",
        "arrival_ns",
        "busy",
        "deadline_ns",
        "ended",
        "headers",
        "method",
        "work",
    )

    def __init__(self, event: Any) -> None:
        self._call = event.call
        self._started = False
        details = event.call_details
        self.method: bytes = details.method
        self.headers: dict[bytes, bytes] = {}
        for text, value in event.invocation_metadata:  # repeats are joined, as in HTTP
            name, line = text.encode(), value.encode() if isinstance(value, str) else value
            self.headers[name] = b"%b, %b" % (self.headers[name], line) if name in self.headers else line
        self.arrival_ns = time.monotonic_ns()  # of its latest message
        left_s = details.deadline - time.time()
        self.deadline_ns = self.arrival_ns + int(left_s * 1e9) if left_s < NO_DEADLINE_S else 0
        self.busy = False  # whether a drain should wait for it
        self.ended = False
        self.work: Work | None = None  # to cancel if the call ends before its reply

    def report_end(self) -> None:
        """Have the core give back this call as a tag once it is over."""
        self._call.start_server_batch((core.ReceiveCloseOnServerOperation(0),), self)

    def read(self, then: Callable[["Rpc", bytes | None], None]) -> None:
        """`then` gets the next message, or None if there are no more. One read at a time."""

        def received(event: Any, arrival_ns: int) -> None:
            if not self.ended:
                self.arrival_ns = arrival_ns
                then(self, event.batch_operations[0].message())

        self._call.start_server_batch((core.ReceiveMessageOperation(0),), received)

    def write(self, message: bytes, then: Callable[[], None]) -> None:
        """Send one of a stream's messages. `then` is called once the next can be sent."""
        if not self.ended:
            self._send([core.SendMessageOperation(message, 0)], lambda _event, _ns: then())

    def finish(self, message: bytes | None = None, trailers: Metadata = ()) -> None:
        if not self.ended:
            self.ended, self.work = True, None
            status = core.SendStatusFromServerOperation(trailers, 0, b"", 0)
            self._send([status] if message is None else [core.SendMessageOperation(message, 0), status], None)

    def fail(self, error: RequestError, more: Metadata = ()) -> None:
        if not self.ended:
            self.ended, self.work = True, None
            details = error.args[0].encode(errors="replace")
            if len(details) > MAX_DETAILS:
                details = details[:MAX_DETAILS].decode(errors="ignore").encode()
            trailers: Metadata = (("duetime-code", error.code), *more)
            if isinstance(error, Blocked) and error.reason:
                trailers += (("duetime-reason", quote(error.reason, safe=" :/@")),)
            self._send([core.SendStatusFromServerOperation(trailers, _STATUS[error.code], details, 0)], None)

    def abandon(self) -> None:
        """The caller has cancelled or gone, or the call's deadline has passed."""
        work, self.work, self.ended = self.work, None, True
        if work is not None:
            work.cancel()

    def _send(self, operations: list[Any], tag: Callable[[Any, int], None] | None) -> None:
        if not self._started:
            self._started = True
            operations.insert(0, core.SendInitialMetadataOperation(None, 0))
        self._call.start_server_batch(operations, tag)
