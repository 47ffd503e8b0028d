"""A node with no copy of a model answers for it as its upstream would."""

import contextlib
import json
import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

import duetime
from duetime.tensors import DTYPES
from tests.support.models import doubler, onnx_model, python_model
from tests.support.node import tensor, wait_for
from tests.support.places import ask, forwarded, free_ports, route_of, site, upstream
from tests.support.repository import scaler

ECHO = f"""
    class Model:
        inputs = {{"x_" + kind: (kind, [-1, 2]) for kind in {list(DTYPES)}}}
        outputs = {{"y" + name[1:]: spec for name, spec in inputs.items()}}

        def predict(self, inputs):
            return {{"y" + name[1:]: value for name, value in inputs.items()}}
"""
LABELLED = """
    max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: 4 }
    output { name: "y" data_type: TYPE_FP32 dims: 4 label_filename: "labels.txt" }
"""
SUMS = """g (float[N, 4] x) => (float[N] total, float[N, 4] y) {
    axes = Constant<value = int64[1] {1}>() total = ReduceSum<keepdims = 0>(x, axes) y = Add(x, x)
}"""
OPEN = ["doubler", "echo", "labelled", "sums", "timed", "tabled", "trial", "later", "nowhere"]
FROM_CENTRE = {"served_by": "centre", "quality": "full", "place": "central", "reason": "no_copy"}
ROW = np.float32([[1, 2, 3, 4]])


def extremes(kind):
    dtype = DTYPES[kind]
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    values = {"f": [[np.nan, -np.inf], [0.1, -0.0]], "b": [[True, False]], "O": [[b"", "é🙂\0".encode()]]}
    return np.array(values[dtype.kind], dtype)[[0, -1]]


INPUTS = {f"x_{kind}": extremes(kind)[[0, -1]] for kind in DTYPES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    models = folder / "centre"
    for name in ("doubler/3", "labelled/1", "timed/1", "tabled/1", "hidden/1"):
        doubler(models / name / "model.onnx")
    for version in (1, 2):
        scaler(models / f"trial/{version}/model.onnx", version)
    onnx_model(models / "sums/1/model.onnx", SUMS)
    python_model(models / "echo/1/model.py", ECHO)
    (models / "labelled/config.pbtxt").write_text(LABELLED)
    (models / "labelled/labels.txt").write_text("ant\nbee\ncat\ndog\n")
    (models / "timed/duetime.toml").write_text('deadline = "7s"')
    (models / "trial/duetime.toml").write_text('canary = { 2 = "50%" }')
    return folder


@pytest.fixture(scope="module")
def nodes(folder):
    """The gateway starts first."""
    (port,) = free_ports(1)
    config = f'[models.tabled]\ndeadline = "9s"\n{upstream(port, name="hq", models=OPEN)}'
    with site(folder, "gateway", config, "--grpc-port", 0) as gateway:
        gateway.early = [ask(gateway, "doubler"), gateway.get("/v2/health/ready")]
        with site(folder, "centre", port=port) as centre:
            wait_for(lambda: all(gateway.get(f"/v2/models/{name}/ready").status == 200 for name in OPEN[:7]))
            wait_for(lambda: ("trial", "2") in gateway.index())
            yield gateway, centre


@pytest.fixture
def gateway(nodes):
    return nodes[0]


@pytest.fixture
def centre(nodes):
    return nodes[1]


def test_before_its_upstream_starts_it_is_ready_and_says_why_it_cannot_answer(gateway):
    answer, ready = gateway.early
    assert (answer.status, ready.status) == (503, 200)
    assert "upstream 'hq' cannot be reached" in answer.json["error"]


def test_an_answer_says_where_it_came_from(gateway):
    labels = {"model": "doubler", "version": "3", "place": "central", "reason": "no_copy"}
    before = gateway.metric("duetime_routed_total", **labels)
    reply = ask(gateway, "doubler", 3, id="r1")
    assert reply.output("y").tolist() == [[6] * 4]
    assert (reply.json["id"], reply.json["model_version"], reply.json["parameters"]) == (
        "r1",
        "3",
        FROM_CENTRE,
    )
    assert {key: reply.headers["Duetime-" + key.replace("_", "-")] for key in FROM_CENTRE} == FROM_CENTRE
    assert "network;dur=" in reply.headers["Server-Timing"]
    assert gateway.metric("duetime_routed_total", **labels) == before + 1


@pytest.mark.parametrize("model", ["doubler", "doubler/versions/3", "echo", "sums", "trial"])
def test_metadata_and_configuration_are_the_upstreams(gateway, centre, model):
    path = f"/v2/models/{model}"
    assert gateway.get(path).json == centre.get(path).json
    ours, theirs = (node.get(f"{path}/config").json for node in (gateway, centre))
    keys = ("name", "platform", "max_batch_size", "input", "output")
    assert [ours[key] for key in keys] == [theirs[key] for key in keys]


def test_statistics_count_rows(gateway):
    def rows():
        (entry,) = gateway.get("/v2/models/sums/stats").json["model_stats"]
        return entry["inference_count"]

    before = rows()
    assert ask(gateway, "sums", rows=3).output("total").tolist() == [4] * 3
    assert rows() == before + 3
    assert "sums" in {entry["name"] for entry in gateway.get("/v2/models/stats").json["model_stats"]}


def test_only_the_listed_models_are_shown_or_sent(gateway, centre):
    assert gateway.index() == {key: state for key, state in centre.index().items() if key[0] != "hidden"}
    described = gateway.get("/openapi.json").body
    assert b"doubler" in described and b"hidden" not in described
    assert [ask(gateway, "hidden").status, gateway.get("/v2/models/hidden").status] == [404, 404]
    assert centre.metric("duetime_requests_total", model="hidden") == 0


def test_an_unknown_name_or_version_is_not_found(gateway):
    unknown, old = ask(gateway, "nowhere"), ask(gateway, "doubler/versions/1")
    assert unknown.status == 404 and "'doubler'" in unknown.json["error"] and b"hidden" not in unknown.body
    assert old.status == 404 and "its upstreams serve 3" in old.json["error"]
    for route in ("", "/ready", "/config", "/stats"):
        assert gateway.get(f"/v2/models/nowhere{route}").status == 404


def test_bad_input_is_not_forwarded(gateway):
    before = forwarded(gateway)
    narrow = gateway.infer("doubler", tensor("x", [[1, 2]]))
    assert narrow.status == 400 and "expected shape [-1, 4]" in narrow.json["error"]
    assert ask(gateway, "doubler", outputs=[{"name": "z"}]).status == 400
    assert forwarded(gateway) == before


def test_named_outputs_come_alone_and_in_their_order(gateway):
    for names in (["y"], ["y", "total"]):
        reply = ask(gateway, "sums", outputs=[{"name": name} for name in names])
        assert [output["name"] for output in reply.json["outputs"]] == names


def assert_echoed(output_of):
    for name, sent in INPUTS.items():
        np.testing.assert_array_equal(output_of(f"y{name[1:]}"), sent, strict=True)


def test_json_is_answered_as_the_upstream_would(gateway, centre):
    inputs = [tensor(name, values, name[2:]) for name, values in INPUTS.items()]
    inputs[-1]["data"] = [value.decode() for value in inputs[-1]["data"]]
    ours, theirs = (node.infer("echo", *inputs).json["outputs"] for node in (gateway, centre))
    assert ours == theirs and "NaN" in json.dumps(ours)


def test_duetimes_client_gets_every_datatype(gateway):
    with duetime.Client(gateway.address) as client:
        answer = client.infer("echo", INPUTS, deadline="20s")
    assert_echoed(answer.__getitem__)
    assert (answer.served_by, answer.place, answer.degraded) == ("centre", "central", False)


def triton_inputs(triton, tensors):
    kinds = {dtype: kind for kind, dtype in DTYPES.items()}
    return [
        triton.InferInput(name, list(each.shape), kinds[each.dtype]).set_data_from_numpy(each)
        for name, each in tensors.items()
    ]


@pytest.mark.parametrize("triton", [triton_http, triton_grpc], ids=["http", "grpc"])
def test_tritonclient_gets_every_datatype_and_the_upstreams_labels(gateway, triton):
    address = gateway.address if triton is triton_http else gateway.grpc_address
    with triton.InferenceServerClient(address) as client:
        assert client.is_model_ready("echo")
        assert_echoed(client.infer("echo", triton_inputs(triton, INPUTS)).as_numpy)
        best = [triton.InferRequestedOutput("y", class_count=2)]
        result = client.infer("labelled", triton_inputs(triton, {"x": ROW}), outputs=best)
    assert result.as_numpy("y").tolist() == [[b"8.000000:3:dog", b"6.000000:2:cat"]]


def test_grpc_shows_the_place_in_parameters_and_trailers(gateway):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": ROW[0]}}
    with grpc.insecure_channel(gateway.grpc_address) as channel:
        request = service_pb2.ModelInferRequest(model_name="doubler", inputs=[x])
        response, call = GRPCInferenceServiceStub(channel).ModelInfer.with_call(request, timeout=20)
    trailers = dict(call.trailing_metadata())
    assert {key: trailers["duetime-" + key.replace("_", "-")] for key in FROM_CENTRE} == FROM_CENTRE
    assert {key: value.string_param for key, value in response.parameters.items()} == FROM_CENTRE
    assert response.model_version == "3"


def test_a_stream_keeps_its_order_round_an_unknown_name(gateway):
    results = queue.Queue()
    with contextlib.closing(triton_grpc.InferenceServerClient(gateway.grpc_address)) as client:
        client.start_stream(lambda result, error: results.put(result or error))
        for name in ("doubler", "nowhere", "sums"):
            client.async_stream_infer(name, triton_inputs(triton_grpc, {"x": ROW}))
        first, error, last = (results.get(timeout=30) for _ in range(3))
    assert first.get_response().parameters["place"].string_param == "central"
    assert "not_found" in str(error) and last.as_numpy("total").tolist() == [10]


def test_the_deadline_is_the_tables_or_else_the_upstreams(gateway):
    reasons = [route_of(ask(gateway, name, deadline=None))[1] for name in ("timed", "tabled", "doubler")]
    assert reasons == ["no_copy", "no_copy", "patient"]
    budgets_ns = {each["name"]: each["budget_ns"] for each in gateway.get("/status").json["versions"]}
    assert budgets_ns["tabled"] == 9 * 10**9 and 7 * 10**9 < budgets_ns["timed"] < 9 * 10**9


def test_a_sticky_key_reaches_the_upstreams_canary(gateway, centre):
    def versions(node):
        replies = (ask(node, "trial", headers={"Duetime-Sticky-Key": f"user-{n}"}) for n in range(24))
        return [(reply.json["model_version"], reply.output("y")[0, 0]) for reply in replies]

    assert versions(gateway) == versions(centre)
    assert set(versions(gateway)) == {("1", 1), ("2", 2)}
    for version in (1, 2):
        assert {ask(gateway, f"trial/versions/{version}").output("y")[0, 0] for _ in range(12)} == {version}


def test_a_model_comes_and_goes_with_the_upstreams(gateway, centre, folder):
    assert ask(gateway, "later").status == 404
    doubler(folder / "centre/later/1/model.onnx")
    wait_for(lambda: ask(gateway, "later").status == 200)
    assert centre.post("/v2/repository/models/later/unload").status == 200
    wait_for(lambda: ask(gateway, "later").status == 404)
    assert ("later", "1") not in gateway.index()
