"""Metrics and logs of a real node."""

import contextlib
import json
import os
import signal

import pytest

from tests.support.models import python_model
from tests.support.node import serving, tensor, wait_for
from tests.support.repository import Caller, X, scaler, steady_traffic

SLEEPER = """
    import time
    class Model:
        inputs = {"x": ("FP32", [-1, 4])}
        outputs = {"y": ("FP32", [-1, 4])}
        def predict(self, inputs):
            assert not (inputs["x"] == 777).any()
            time.sleep(0.02 * len(inputs["x"]))
            return {"y": inputs["x"]}
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    paths = [python_model(folder / f"{name}.py", SLEEPER) for name in ("counted", "swamped")]
    with serving(*paths, scaler(folder / "quick.onnx", 1), "--max-batch", 2) as node:
        yield node


def test_every_request_is_counted_under_one_outcome(node):
    statuses = [
        node.infer("counted", X).status,
        node.infer("counted", tensor("x", [[1, 2, 3, 4]] * 2)).status,
        node.infer("counted", tensor("x", [1])).status,
        node.infer("counted", X, deadline="soon").status,
        node.infer("counted", tensor("x", [[777] * 4])).status,
        node.infer("counted", X, deadline="1us").status,
        node.infer("absent", X).status,
    ]
    assert statuses == [200, 200, 400, 400, 500, 504, 404]
    expected = {"on_time": 2, "invalid": 2, "failed": 1, "expired": 1, "refused": 0}
    assert {
        o: node.metric("duetime_requests_total", model="counted", outcome=o) for o in expected
    } == expected
    assert node.metric("duetime_stray_requests_total", code="not_found") == 1
    assert node.metric("duetime_batch_rows_sum", model="counted") == 4
    assert node.metric("duetime_estimate_ratio_count", model="counted") == 3
    run_s = node.metric("duetime_stage_seconds_sum", model="counted", stage="run")
    assert 0.06 <= run_s < node.metric("duetime_latency_seconds_sum", model="counted")


def test_refusals_that_repeat_without_parsing_are_counted_too(node):
    with contextlib.closing(Caller(node)) as caller:
        caller.connection.connect()
        body = json.dumps({"inputs": [X]})
        head = "POST /v2/models/quick/infer HTTP/1.1\r\nDuetime-Deadline: 0.001us\r\n"
        head += f"Content-Length: {len(body)}"
        for _ in range(10):
            caller.connection.sock.sendall(f"{head}\r\n\r\n{body}".encode())
            assert caller.connection.sock.recv(4096).startswith(b"HTTP/1.1 504")
    assert node.metric("duetime_requests_total", model="quick", outcome="expired") == 10


def test_a_load_beyond_one_worker_asks_for_more_and_then_for_fewer(node):
    with steady_traffic(node, "swamped", callers=8):
        wait_for(lambda: node.metric("duetime_workers_needed") > 1)
        assert node.metric("duetime_utilisation_ratio", resource="cpu") > 0
    wait_for(lambda: node.metric("duetime_workers_needed") == 1)


@pytest.mark.parametrize("workers", [1, 2])
def test_json_logs_hold_nothing_but_json(tmp_path, workers):
    python_model(tmp_path / "m/1/model.py", SLEEPER)
    python_model(tmp_path / 'bro"ken/1/model.onnx', "junk")
    with serving(tmp_path, "--log-format", "json", "--workers", workers) as node:
        assert node.infer("m", tensor("x", [[777] * 4])).status == 500
        os.kill(node.children()[0], signal.SIGKILL)
        wait_for(lambda: "starting another" in node.stderr)
        node.process.terminate()
        node.process.wait()
        records = [json.loads(line) for line in (node.stdout + node.stderr).splitlines()]
    assert all({"time", "level", "message"} <= record.keys() for record in records)
    for level, text in [("info", "Duetime is ready"), ("error", 'bro"ken'), (None, "AssertionError")]:
        assert any(text in record["message"] and level in (None, record["level"]) for record in records)
