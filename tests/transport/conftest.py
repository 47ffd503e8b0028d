import h11
import pytest

from duetime.transport.arrivals import Arrivals
from duetime.transport.connection import Connection, Service
from duetime.transport.limits import Uploads


class FakeTransport:
    """Strict where uvloop is: it raises on a write after the end."""

    def __init__(self):
        self.written = b""
        self.unsent = 0
        self.reading = True
        self.eof = self.closed = self.aborted = False

    def write(self, data):
        assert not (self.eof or self.closed)
        self.written += data

    def can_write_eof(self):
        return True

    def write_eof(self):
        self.eof = True

    def close(self):
        self.closed = True

    def abort(self):
        self.closed = self.aborted = True

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def get_write_buffer_size(self):
        return self.unsent

    def get_extra_info(self, name):
        return None


class Caller:
    def __init__(self, service):
        self.transport, self.connection = FakeTransport(), Connection(service)
        self.connection.connection_made(self.transport)

    def send(self, *pieces):
        for piece in pieces:
            self.connection.data_received(piece)
        return self

    def replies(self, method="GET"):
        """(status, headers, body) of each reply, as h11 reads them. Stray bytes are an error."""
        replies, unread = [], self.transport.written
        while unread:
            parser, body = h11.Connection(h11.CLIENT), b""
            parser.send(h11.Request(method=method, target="/", headers=[("Host", "test")]))
            parser.receive_data(unread)
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                assert event is not h11.NEED_DATA, unread
                if isinstance(event, h11.Response):
                    head = event
                elif isinstance(event, h11.Data):
                    body += event.data
            replies.append((head.status_code, dict(head.headers), body))
            unread = parser.trailing_data[0]
        return replies

    def summary(self):
        return [body if status == 200 else status for status, _, body in self.replies()]


class Harness:
    """A server that echoes bodies, except that /hold waits to be answered and /raise has a bug."""

    MAX_BODY = 100_000

    def __init__(self):
        self.seen, self.held, self.timers = [], [], []
        self.cancelled = 0
        self.service = Service(
            handle=self.handle,
            arrivals=Arrivals(lambda end_of_pass: None, clock_ns=lambda: 0),
            call_later=lambda delay_s, action: self.timers.append(action),
            uploads=Uploads(self.MAX_BODY),
            max_connections=10**6,
            idle_timeout_ns=75 * 10**9,
            on_connect=lambda: None,
        )

    def connect(self):
        return Caller(self.service)

    def handle(self, exchange):
        self.seen.append(exchange)
        if exchange.target == b"/raise":
            raise KeyError
        if exchange.target == b"/hold":
            exchange.work = self
            self.held.append(exchange)
        else:
            exchange.respond(200, exchange.body or b"empty")

    def cancel(self):
        self.cancelled += 1


@pytest.fixture
def server():
    return Harness()
