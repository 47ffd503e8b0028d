"""Deadlines, hang-ups and draining on a real node. Runs are held by a gate, so no test depends on speed."""

import contextlib
import json
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.models import doubler, python_model
from tests.support.node import serving, tensor, wait_for

GATED = """
    import pathlib, time
    HERE = pathlib.Path(__file__).parent

    class Model:
        inputs = {"x": ("INT64", [-1])}
        outputs = {"y": ("INT64", [-1])}

        def __init__(self):
            while (HERE / "hold-load").exists():
                time.sleep(0.002)

        def predict(self, inputs):
            real = [x for x in inputs["x"] if x >= 100]  # warm-up makes up smaller ones
            with (HERE / "seen").open("a") as seen:
                print(*real, file=seen)
            while real and (HERE / "hold").exists():
                time.sleep(0.002)
            return {"y": inputs["x"]}
"""


class Gated:
    def __init__(self, folder, node, pool):
        self.node, self._folder, self._pool = node, folder, pool

    def seen(self):
        return [int(word) for word in (self._folder / "seen").read_text().split()]

    def infer(self, x, **options):
        return self.node.infer("gated", tensor("x", [x], "INT64"), **options)

    def block(self, **options):
        """Start a run that lasts until `release`."""
        (self._folder / "hold").touch()
        reply = self._pool.submit(self.infer, 100, **options)
        wait_for(self.seen)
        return reply

    def release(self):
        (self._folder / "hold").unlink()

    def send(self, x, *headers, model="gated", **fields):
        """A connection on which a request has been sent."""
        body = json.dumps({"inputs": [tensor("x", [x], "INT64")], **fields})
        lines = [
            f"POST /v2/models/{model}/infer HTTP/1.1",
            f"Content-Length: {len(body)}",
            *headers,
            "",
            body,
        ]
        connection = socket.create_connection(("127.0.0.1", self.node.port), timeout=30)
        connection.sendall("\r\n".join(lines).encode())
        return connection

    def settle(self):
        """Let the node read all that was sent before."""
        assert self.infer(999, deadline="200ms").status in (429, 504)


@contextlib.contextmanager
def gated_node(folder, *arguments, **options):
    with (
        ThreadPoolExecutor() as pool,
        serving(python_model(folder / "gated.py", GATED), *arguments, **options) as node,
    ):
        yield Gated(folder, node, pool)


@pytest.fixture
def gated(tmp_path):
    with gated_node(tmp_path) as model:
        yield model


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 5000), hard))
    except ValueError:
        pytest.skip("the limit on open files is under 5,000")
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def status_of(connection):
    with connection, connection.makefile("rb") as reply:
        return int(reply.readline().split()[1])


@pytest.mark.parametrize(
    "options",
    [
        {"deadline": "100ms"},
        {"parameters": {"timeout": 100_000}},
        {"deadline": "100ms", "parameters": {"timeout": 10**12}},
        {"deadline": "1h", "parameters": {"timeout": 100_000}},
    ],
    ids=["header", "timeout", "timeout cannot loosen", "timeout tightens"],
)
def test_a_request_behind_a_long_run_hears_back_and_never_runs(gated, options):
    long = gated.block()
    reply = gated.infer(101, **options)
    assert (reply.status, reply.json["code"]) in {(429, "refused"), (504, "expired")}
    gated.release()
    assert long.result().status == gated.infer(102).status == 200
    assert gated.seen() == [100, 102]


def test_a_request_expires_while_its_model_is_still_running(gated):
    reply = gated.block(deadline="500ms").result()
    assert (reply.status, reply.json["code"]) == (504, "expired") and "500ms" in reply.json["error"]
    gated.release()
    assert gated.infer(101).output("y") == [101]


def test_the_header_replaces_the_configured_deadline(tmp_path):
    with gated_node(tmp_path, "--deadline", "1us") as gated:
        assert gated.infer(100).status in (429, 504)
        assert [gated.infer(101, deadline=deadline).status for deadline in ("none", "30s")] == [200, 200]
        assert gated.seen() == [101, 101]


def test_priority_orders_the_queue_and_a_full_queue_sheds_the_lowest(tmp_path):
    config = tmp_path / "node.toml"
    config.write_text("[defaults]\nmax_queue = 3\nmax_batch = 1")
    with gated_node(tmp_path, "--config", config) as gated:
        gated.block()
        waiting = []
        for priority in (9, 0, 7, 1):
            waiting.append(gated.send(200 + priority, parameters={"priority": priority}))
            gated.settle()
        gated.release()
        assert [status_of(connection) for connection in waiting] == [429, 200, 200, 200]
        assert gated.seen() == [100, 201, 200, 207]


def test_under_overload_a_higher_priority_still_gets_in(tmp_path):
    config = tmp_path / "node.toml"
    config.write_text('[defaults]\nmax_queue = 1\ndeadline = "60s"')
    with gated_node(tmp_path, "--config", config) as gated:
        gated.block()
        queued = gated.send(101)
        assert [status_of(gated.send(102, parameters={"whatever": 1})) for _ in range(4)] == [429] * 4
        urgent = gated.send(103, parameters={"priority": 1})  # the same head, to the byte
        assert status_of(queued) == 429
        gated.release()
        assert status_of(urgent) == 200


def test_the_work_of_a_thousand_callers_who_hang_up_is_dropped(gated, many_files):
    gated.block()
    callers = [gated.send(1000 + number) for number in range(1000)]
    wait_for(lambda: gated.node.metric("duetime_queue_depth") == 1000)
    for caller in callers:
        caller.close()
    wait_for(lambda: gated.node.metric("duetime_requests_total", outcome="cancelled") == 1000)
    gated.release()
    assert gated.infer(101).status == 200
    assert gated.seen() == [100, 101] and gated.node.stderr == ""


def test_a_caller_that_half_closes_is_answered(gated):
    gated.block()
    caller = gated.send(101)
    caller.shutdown(socket.SHUT_WR)
    gated.settle()
    gated.release()
    assert status_of(caller) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says when a socket last received data")
def test_time_in_the_socket_buffer_counts(gated):
    gated.node.process.send_signal(signal.SIGSTOP)
    try:
        caller = gated.send(101, "Duetime-Deadline: 50ms")
        caller.settimeout(0.3)
        with pytest.raises(TimeoutError):
            caller.recv(1)
    finally:
        gated.node.process.send_signal(signal.SIGCONT)
    caller.settimeout(30)
    assert status_of(caller) == 504 and gated.seen() == []


def test_it_holds_4096_connections_whatever_its_soft_limit(tmp_path, many_files):
    with gated_node(tmp_path, prefix=["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh"]) as gated:
        callers = [gated.send(1) for _ in range(4096)]
        assert {caller.recv(12) for caller in callers} == {b"HTTP/1.1 200"}
        for caller in callers:
            caller.close()


def test_an_early_413_reaches_a_caller_that_sends_everything_first(tmp_path):
    config = tmp_path / "node.toml"
    config.write_text('[server]\nmax_body = "1MiB"')
    with serving(doubler(tmp_path / "m.onnx"), "--config", config) as node:
        reply = node.call("POST", "/v2/models/m/infer", b" " * 30_000_000)
    assert (reply.status, reply.json["code"]) == (413, "too_large") and "1MiB" in reply.json["error"]


def test_it_is_live_but_not_ready_while_it_loads(tmp_path):
    (tmp_path / "hold-load").touch()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with gated_node(tmp_path, port=port, wait=False) as gated:
        wait_for(listening)
        assert gated.node.get("/v2/health/live").json == {"live": True}
        for reply in (
            gated.node.get("/v2/health/ready"),
            gated.node.get("/v2/models/gated/ready"),
            gated.infer(1),
        ):
            assert reply.status == 503 and "loading" in reply.json["error"]
        gated.node.process.terminate()
        assert gated.node.process.wait(30) == 0 and "Traceback" not in gated.node.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(gated, number):
    running, queued = gated.block(), gated.send(101)
    gated.settle()
    gated.node.process.send_signal(number)
    wait_for(lambda: gated.node.get("/v2/health/ready").status == 503)
    late = gated.infer(102)
    assert (late.status, late.json["code"], late.headers["Connection"]) == (503, "unavailable", "close")
    gated.release()
    assert running.result().status == status_of(queued) == 200
    assert gated.node.process.wait(30) == 0 and gated.seen() == [100, 101]


@pytest.mark.parametrize("ended_by", ["a second signal", "drain_timeout"])
def test_a_stuck_run_does_not_hold_a_stop_for_ever(tmp_path, ended_by):
    config = tmp_path / "node.toml"
    config.write_text(f'[server]\ndrain_timeout = "{"1h" if "signal" in ended_by else "50ms"}"')
    with gated_node(tmp_path, "--config", config) as gated:
        gated.block()
        gated.node.process.terminate()
        wait_for(lambda: "draining" in gated.node.stderr)
        if "signal" in ended_by:
            gated.node.process.terminate()
        assert gated.node.process.wait(30) == 0
        assert "unanswered" in gated.node.stderr and "Traceback" not in gated.node.stderr
