"""Upstreams for a node under test: scripted ones, and a model whose runs a test can hold or break.

Every model here doubles its input, and `ask` checks the value of every answer.
"""

import asyncio
import contextlib
import itertools
import json
import os
import select
import socket
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from duetime.demo.link import Link
from tests.client.scripted import http
from tests.support.models import python_model
from tests.support.node import serving, tensor, wait_for

HELD, POISON = -777, -666
GATED = f"""
    import os, pathlib, time
    GATES = pathlib.Path(os.environ["GATES"])

    class Model:
        inputs = {{"x": ("FP32", [-1, 4])}}
        outputs = {{"y": ("FP32", [-1, 4])}}

        def predict(self, inputs):
            x = inputs["x"]
            while (x == {HELD}).any() and (GATES / "hold").exists():
                (GATES / "running").write_text(str(os.getpid()))
                time.sleep(0.005)
            if (x == {POISON}).any() or (GATES / "raise").exists():
                raise ValueError("no good")
            return {{"y": x * 2}}
"""

_values = itertools.count(1)


def ask(node, model="m", deadline="none", *, value=None, headers=None):
    x = np.full((1, 4), value or next(_values))
    body = json.dumps({"inputs": [tensor("x", x)]})
    reply = node.post(f"/v2/models/{model}/infer", body, {"Duetime-Deadline": deadline, **(headers or {})})
    if reply.status == 200:
        assert reply.output("y").tolist() == (2 * x).tolist()
    return reply


def who(reply):
    """The name of the node that answered, or else the status and the error."""
    return reply.headers["Duetime-Served-By"] if reply.status == 200 else (reply.status, reply.json["error"])


def route(reply):
    return who(reply), reply.headers["Duetime-Reason"]


def view(node, name):
    (found,) = (each for each in node.get("/status").json["upstreams"] if each["name"] == name)
    return found


def table(title, **keys):
    return "\n".join([title, *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), ""])


def upstream(name, port, scheme="http", **keys):
    return table("[[upstreams]]", name=name, url=f"{scheme}://127.0.0.1:{port}", **keys)


@contextlib.contextmanager
def named(folder, name, *tables, flags=(), gated=False, env=None, **options):
    """A node that must log no traceback of its own. If `gated`, it serves GATED as `m`."""
    home = folder / name
    home.mkdir(exist_ok=True)
    if gated:
        flags = [python_model(home / "m.py", GATED), *flags]
    (home / "node.toml").write_text("".join([table("[server]", name=name), *tables]))
    env = os.environ | {"GATES": str(home)} | (env or {})
    with serving("--config", home / "node.toml", *flags, env=env, **options) as node:
        node.home = home
        yield node
        assert node.stderr.count("Traceback") <= node.stderr.count('raise ValueError("no good")'), node.stderr


@contextlib.contextmanager
def held(node, holder, deadline="none", **options):
    """The future reply to a request sent to `node`, whose run on `holder` lasts until the `with` ends."""
    running = holder.home / "running"
    running.unlink(missing_ok=True)
    (holder.home / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(ask, node, deadline=deadline, value=HELD, **options)
            holder.runner = int(wait_for(lambda: running.exists() and running.read_text()))
            yield future
        finally:
            (holder.home / "hold").unlink()


@contextlib.contextmanager
def traffic(node, deadlines=("none", "none", "20s"), model="m"):
    """Counts `who` answers, with one caller for each deadline."""
    seen, lock, stop = Counter(), threading.Lock(), threading.Event()

    def call(deadline):
        while not stop.wait(0.002):
            answerer = who(ask(node, model, deadline))
            with lock:
                seen[answerer] += 1

    with ThreadPoolExecutor(len(deadlines)) as pool:
        callers = [pool.submit(call, deadline) for deadline in deadlines]
        try:
            yield seen
        finally:
            stop.set()
    for caller in callers:
        caller.result()


def more(seen, name, count=20):
    goal = seen[name] + count
    wait_for(lambda: seen[name] >= goal)


@contextlib.contextmanager
def link_to(port, rtt_ms):
    """The port of a relay that delays."""
    loop, link = asyncio.new_event_loop(), Link(port, rtt_ms * 10**6)
    own_port = loop.run_until_complete(link.start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield own_port
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        link.close()
        loop.run_until_complete(asyncio.sleep(0.01))
        loop.close()


@dataclass
class Asked:
    """An infer request, as a scripted upstream has read it."""

    name: str
    connection: socket.socket
    headers: dict
    x: np.ndarray

    def send(self, data, *, close=False):
        self.connection.sendall(data)
        if close:
            self.connection.shutdown(socket.SHUT_RDWR)

    def answer(self, *headers, **changes):
        body = {"model_version": "1", "outputs": [tensor("y", 2 * self.x) | changes]}
        self.send(http(200, body, *(headers or [f"Duetime-Served-By: {self.name}"])))

    def fail(self, status, code, message="no"):
        self.send(http(status, {"error": message, "code": code}))

    def hangs_up(self, timeout_s=30):
        """Wait for the node to."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))


class ScriptedNode(ThreadingHTTPServer):
    """It passes for a node. A request for a model goes to `acts[model]`, which takes an Asked."""

    request_queue_size = 512

    def __init__(self, name, models):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.port = name, self.server_address[1]
        self.acts, self.asked, self.probes = {}, defaultdict(list), 0
        x, y = ([{"name": each, "datatype": "FP32", "shape": [-1, 4]}] for each in "xy")
        offers = [{"name": model, "version": "1", "inputs": x, "outputs": y} for model in models]
        server = {"name": "duetime", "extensions": ["binary_tensor_data"]}
        listed = {"node": name, "edition": "1", "backlogs": [[0, 10**5, 10**5]] * len(offers)}
        self.gets = {"/v2": http(200, server), "/offers": http(200, listed | {"offers": offers})}
        self.offers_again = http(200, listed)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.probes += 1
        is_known = self.headers["Duetime-Edition"] == "1"
        self.connection.sendall(self.server.offers_again if is_known else self.server.gets[self.path])

    def do_POST(self):
        server, model = self.server, self.path.split("/")[3]
        body = self.rfile.read(int(self.headers["Content-Length"]))
        x = np.frombuffer(body[int(self.headers["Inference-Header-Content-Length"]) :], "<f4").reshape(-1, 4)
        headers = {name.lower(): value for name, value in self.headers.items()}
        asked = Asked(server.name, self.connection, headers, x)
        server.asked[model].append(asked)
        server.acts.get(model, Asked.answer)(asked)


@contextlib.contextmanager
def scripted_node(name, models=("m",)):
    with ScriptedNode(name, models) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
