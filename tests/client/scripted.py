"""A server on loopback that says whatever a test tells it to."""

import contextlib
import json
import socket
import socketserver
import threading
from dataclasses import dataclass

import h11


def http(status, body=b"", *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def metadata(**datatypes):
    return http(200, {"inputs": [{"name": n, "datatype": d, "shape": [-1]} for n, d in datatypes.items()]})


ANSWER = json.dumps({"outputs": [{"name": "y", "datatype": "INT32", "shape": [2], "data": [7, 8]}]}).encode()
CLOSE, SILENCE = object(), object()


@dataclass
class Seen:
    connection: int
    target: str
    headers: dict
    body: bytes


class Scripted(socketserver.ThreadingTCPServer):
    """Each POST takes the next of `script`: bytes, CLOSE, SILENCE, a function to call, or a list of those."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.on_get = metadata(x="FP32")
        self.on_health, self.probes = None, []
        self.on_post = http(200, ANSWER)
        self.script, self.gets, self.posts, self.connections, self.ended = [], [], [], [], []

    def hang_up(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        number = self.server.connections.index(self.request)
        with contextlib.suppress(OSError, h11.RemoteProtocolError):
            while self._serve_one(number):
                pass
        self.server.ended.append(number)

    def _serve_one(self, number):
        parser, events, server = h11.Connection(h11.SERVER), [], self.server
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.ConnectionClosed):
                return False
            if event is h11.NEED_DATA:
                parser.receive_data(self.request.recv(2**16))
            else:
                events.append(event)
        head, *parts = events
        headers = {name.decode(): value.decode() for name, value in head.headers}
        seen = Seen(number, head.target.decode(), headers, b"".join(part.data for part in parts))
        if server.on_health is not None and seen.target.endswith("/v2/health/ready"):
            server.probes.append(seen)
            steps = server.on_health
        elif head.method == b"GET":
            server.gets.append(seen)
            steps = server.on_get
        else:
            steps = server.script.pop(0) if server.script else server.on_post
            server.posts.append(seen)
        for step in steps if isinstance(steps, list) else [steps]:
            if step is CLOSE:
                return False
            if callable(step):
                step()
            elif step is not SILENCE:
                self.request.sendall(step)
        return True


@contextlib.contextmanager
def scripted():
    with Scripted() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.hang_up()
