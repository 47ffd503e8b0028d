"""Deadlines, cancellation and draining over gRPC. Runs are held by a gate, so no test depends on speed."""

import queue
import re
import signal

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.support.models import python_model
from tests.support.node import serving, wait_for

Status = grpc.StatusCode

GATED = """
    import pathlib, time
    HERE = pathlib.Path(__file__).parent

    class Model:
        inputs = {"x": ("INT64", [-1])}
        outputs = {"y": ("INT64", [-1])}

        def predict(self, inputs):
            real = [x for x in inputs["x"] if x >= 100]  # warm-up makes up smaller ones
            with (HERE / "seen").open("a") as seen:
                print(*real, file=seen)
            while real and not (HERE / "open").exists():
                time.sleep(0.002)
            return {"y": inputs["x"]}
"""


def request(x, **parameters):
    return ModelInferRequest(
        model_name="gated",
        inputs=[{"name": "x", "datatype": "INT64", "shape": [1], "contents": {"int64_contents": [x]}}],
        parameters={name: {"int64_param": value} for name, value in parameters.items()},
    )


class Gated:
    def __init__(self, folder, node, channel):
        self.node, self._folder = node, folder
        self.stub, self.health = GRPCInferenceServiceStub(channel), HealthStub(channel)

    def seen(self):
        return [int(word) for word in (self._folder / "seen").read_text().split()]

    def call(self, x, timeout_s=None, header=None, **parameters):
        metadata = [("duetime-deadline", header)] if header else []
        return self.stub.ModelInfer.future(request(x, **parameters), timeout_s, metadata)

    def block(self, **options):
        """Start a run that lasts until `release`."""
        call = self.call(100, **options)
        wait_for(self.seen)
        return call

    def release(self):
        (self._folder / "open").touch()

    def metric(self, pattern):
        lines = re.findall(
            rf"^duetime_{pattern}.* (\S+)$", self.node.get("/metrics").body.decode(), re.MULTILINE
        )
        return sum(map(float, lines))

    def queued(self):
        return self.metric("queue_depth")

    def ended_as(self, outcome):
        return self.metric(f'requests_total.*outcome="{outcome}"')


@pytest.fixture
def gated(tmp_path):
    with (
        serving(python_model(tmp_path / "gated.py", GATED), "--grpc-port", 0) as node,
        grpc.insecure_channel(node.grpc_address) as channel,
    ):
        gated = Gated(tmp_path, node, channel)
        yield gated
        gated.release()


@pytest.mark.parametrize(
    "options",
    [
        {"timeout_s": 0.5},
        {"timeout_s": 0.5, "header": "1h"},
        {"timeout_s": 3600, "header": "100ms"},
        {"timeout_s": 3600, "timeout": 100_000},
    ],
    ids=["call", "call tightens", "call cannot loosen", "parameter tightens"],
)
def test_a_call_behind_a_long_run_hears_back_and_never_runs(gated, options):
    long = gated.block()
    assert gated.call(101, **options).code() in (Status.RESOURCE_EXHAUSTED, Status.DEADLINE_EXCEEDED)
    wait_for(lambda: not gated.queued())
    gated.release()
    assert long.code() == gated.call(102).code() == Status.OK
    assert gated.seen() == [100, 102]


def test_a_call_that_outlives_its_deadline_counts_as_expired(gated):
    assert gated.block(timeout_s=2).code() == Status.DEADLINE_EXCEEDED
    wait_for(lambda: gated.ended_as("expired") == 1)
    assert gated.ended_as("cancelled") == 0


def test_a_deadline_years_away_is_no_trouble(gated):
    gated.release()
    assert gated.call(100, timeout_s=10**8, timeout=2**63 - 1).code() == Status.OK


def test_cancelled_calls_never_run(gated):
    long = gated.block()
    calls = [gated.call(101, timeout_s=3600 if number % 2 else None) for number in range(200)]
    wait_for(lambda: gated.queued() == 200)
    for call in calls:
        call.cancel()
    wait_for(lambda: gated.ended_as("cancelled") == 200)
    gated.release()
    assert long.code() == gated.call(102).code() == Status.OK
    assert gated.seen() == [100, 102]


def test_a_cancelled_stream_drops_its_work(gated):
    long = gated.block()
    stream = gated.stub.ModelStreamInfer(iter([request(101)] * 3))
    wait_for(lambda: gated.queued() == 3)
    stream.cancel()
    wait_for(lambda: gated.ended_as("cancelled") == 3)
    gated.release()
    assert long.code() == gated.call(102).code() == Status.OK
    assert gated.seen() == [100, 102]


def test_a_drain_answers_the_calls_in_hand_and_waits_for_no_idle_stream(gated):
    watch = gated.health.Watch(HealthCheckRequest())
    assert next(watch).status == HealthCheckResponse.SERVING
    long, outbox = gated.block(), queue.SimpleQueue()
    stream = gated.stub.ModelStreamInfer(iter(outbox.get, None))
    outbox.put(request(101))
    wait_for(gated.queued)
    gated.node.process.send_signal(signal.SIGTERM)
    assert next(watch).status == HealthCheckResponse.NOT_SERVING
    assert gated.health.Check(HealthCheckRequest()).status == HealthCheckResponse.NOT_SERVING
    assert gated.call(102).code() == Status.UNAVAILABLE
    gated.release()
    assert long.code() == Status.OK and next(stream).infer_response.raw_output_contents
    assert gated.node.process.wait(60) == 0 and "unanswered" not in gated.node.stderr
    assert watch.code() == stream.code() == Status.UNAVAILABLE
    outbox.put(None)
