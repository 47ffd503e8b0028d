"""When no place can answer: the fallback, then the default, then a refusal."""

import subprocess

import grpc
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

import duetime
from tests.support.models import doubler, onnx_model, python_model
from tests.support.node import COMMAND, tensor, wait_for
from tests.support.places import (
    RAISE,
    ask,
    free_ports,
    held,
    route_of,
    site,
    unload,
    upstream,
    witness,
)
from tests.support.repository import X, scaler

PAIR = f"""
    class Model:
        inputs = {{"x": ("FP32", [-1, 4]), "extra": ("FP32", [-1, 4])}}
        outputs = {{"y": ("FP32", [-1, 4])}}

        def predict(self, inputs):
            assert {RAISE} not in inputs["extra"]
            return {{"y": inputs["x"] + inputs["extra"]}}
"""
LADDERS = {
    "both": 'fallback = "small"\ndefault = { y = [1, 2, 3, 4] }',
    "doomed": 'fallback = "gone"\ndefault = { y = 7 }',
    "bare": 'fallback = "gone"',
}
FULL_ONLY = {"Duetime-Degrade": "false"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ladder")


@pytest.fixture(scope="module")
def node(folder):
    for name, ladder in LADDERS.items():
        witness(folder / "edge" / name / "1/model.py")
        (folder / "edge" / name / "duetime.toml").write_text(f"max_queue = 1\n{ladder}")
    for name in ("small", "gone"):
        scaler(folder / "edge" / name / "1/model.onnx", 5)
    python_model(folder / "edge/pair/1/model.py", PAIR)
    (folder / "edge/pair/duetime.toml").write_text(LADDERS["both"])
    with site(folder, "edge", "", "--grpc-port", 0) as node:
        unload(node, "gone")
        yield node


@pytest.fixture(scope="module")
def gateway(folder, node):
    """One of its upstreams never starts."""
    scaler(folder / "gateway/spare/1/model.onnx", 9)
    config = '[models.absent]\nfallback = "spare"\ndefault = { y = 7 }\n'
    config += upstream(node.port, models=list(LADDERS)) + upstream(*free_ports(1), models=["absent"])
    with site(folder, "gateway", config) as gateway:
        wait_for(lambda: gateway.metric("duetime_upstream_up"))
        yield gateway


def test_a_model_that_can_answer_does(node):
    reply = ask(node, "both")
    assert reply.output("y").tolist() == [[2] * 4] and reply.headers["Duetime-Quality"] == "full"


@pytest.mark.parametrize(
    ("model", "place", "row", "named"),
    [("both", "fallback", [5] * 4, {"fallback": "small"}), ("doomed", "default", [7] * 4, {})],
)
def test_a_full_model_degrades_and_says_so_everywhere(node, model, place, row, named):
    def counts():
        routed = node.metric("duetime_routed_total", model=model, place=place, reason="busy")
        return routed, node.metric("duetime_requests_total", model=model, outcome="degraded")

    before = counts()
    with held(node, model, queued=1):
        reply = ask(node, model, rows=3, deadline="none")
    assert reply.output("y").tolist() == [row] * 3
    assert (route_of(reply), reply.headers["Duetime-Quality"]) == ((place, "busy"), "degraded")
    marks = {"served_by": "edge", "quality": "degraded", "place": place, "reason": "busy"}
    assert (reply.json["model_name"], reply.json["parameters"]) == (model, marks | named)
    assert counts() == (before[0] + 1, before[1] + 1)


def test_it_is_refused_with_no_rung_left_or_if_the_caller_wants_none(node):
    with held(node, "bare", queued=1):
        assert ask(node, "bare", deadline="none").status == 429
    with held(node, "both", queued=1):
        assert ask(node, "both", deadline="none", headers=FULL_ONLY).status == 429
    assert ask(node, "both", RAISE, headers=FULL_ONLY).status == 500


def test_clients_are_told_of_a_degraded_answer(node):
    with duetime.Client(node.address) as client:
        answer = client.infer("doomed", [[RAISE] * 4] * 2)
    assert (answer.degraded, answer.place, answer.reason) == (True, "default", "failed")
    assert answer["y"].tolist() == [[7] * 4] * 2
    x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": [RAISE] * 4}}
    with grpc.insecure_channel(node.grpc_address) as channel:
        request = service_pb2.ModelInferRequest(model_name="both", inputs=[x])
        response, call = GRPCInferenceServiceStub(channel).ModelInfer.with_call(request)
    assert dict(call.trailing_metadata())["duetime-quality"] == "degraded"
    assert (response.parameters["quality"].string_param, response.model_version) == ("degraded", "1")


def test_a_stuck_model_gives_way_to_the_default_and_not_to_an_expiry(node):
    with held(node, "doomed"):
        reply = ask(node, "doomed", deadline="1s")
    assert route_of(reply)[0] == "default"


def test_bad_input_is_never_degraded(node):
    assert node.infer("both", tensor("x", [[1, 2]])).status == 400
    assert ask(node, "both", RAISE, outputs=[{"name": "z"}]).status == 400
    uneven = node.infer("pair", tensor("x", [[1] * 4] * 2), tensor("extra", [[1] * 4] * 3))
    assert uneven.status == 400


def test_a_fallback_may_take_fewer_inputs(node):
    assert node.infer("pair", X, X | {"name": "extra"}).output("y").tolist() == [[2] * 4]
    reply = node.infer("pair", X, tensor("extra", [[RAISE] * 4]))
    assert route_of(reply) == ("fallback", "failed") and reply.output("y").tolist() == [[5] * 4]


def test_a_model_that_was_unloaded_on_purpose_does_not_degrade(node):
    unload(node, "both")
    assert ask(node, "both").status == 404
    assert node.post("/v2/repository/models/both/load").status == 200


def test_an_upstreams_degraded_answer_stays_marked_through_a_gateway(gateway):
    wait_for(lambda: gateway.get("/v2/models/both/ready").status == 200)
    reply = ask(gateway, "both", RAISE)
    assert reply.output("y")[0, 0] == 5 * RAISE and reply.headers["Duetime-Quality"] == "degraded"
    assert (
        reply.json["parameters"]["quality"] == "degraded" and "other_version" not in reply.json["parameters"]
    )
    assert gateway.metric("duetime_requests_total", model="both", outcome="degraded") == 1
    assert ask(gateway, "both", RAISE, headers=FULL_ONLY).status == 500


def test_a_gateway_that_never_reached_its_upstream_has_its_own_ladder(gateway):
    reply = gateway.infer("absent", X, X | {"name": "extra"})
    assert route_of(reply) == ("fallback", "down") and reply.output("y")[0, 0] == 9
    assert ask(gateway, "absent", headers=FULL_ONLY).status == 503
    assert gateway.infer("absent", X | {"name": "z"}).status == 400
    assert ask(gateway, "absent", outputs=[{"name": "z"}]).status == 400


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('fallback = "smal"', "its fallback must be another model of this node, not 'smal'"),
        ('fallback = "wide"', "its fallback 'wide' gives 'y' as FP32 [-1, 8]"),
        ("default = { y = [1, 2] }", "must be one row of FP32 [-1, 4], but its shape is [2]"),
    ],
)
def test_a_wrong_ladder_stops_the_node_with_one_line(tmp_path, keys, message):
    doubler(tmp_path / "m.onnx")
    onnx_model(tmp_path / "wide.onnx", "g (float[N, 4] x) => (float[N, 8] y) { y = Concat<axis = 1>(x, x) }")
    (tmp_path / "node.toml").write_text(f'[models.m]\npath = "m.onnx"\n{keys}')
    command = [*COMMAND, "serve", "wide.onnx", "--config", "node.toml", "--port", "0"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode and "model 'm'" in line and message in line
