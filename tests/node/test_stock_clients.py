"""Stock `tritonclient.http` and curl work unchanged."""

import email.parser
import json
import re
import subprocess

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import duetime
from duetime.tensors import DTYPES
from tests.support.models import doubler, onnx_model, python_model
from tests.support.node import Reply, need, serving, tensor

ODD_NAME = "café 100% +1?"
ONNX_TYPES = {"FP16": "float16", "FP32": "float", "FP64": "double", "BYTES": "string"}
ROW = np.array([[1, 2, 3, 4]], np.float32)
BODY = json.dumps({"inputs": [tensor("x", ROW)]})
INFER = "/v2/models/doubler/infer"

each_form = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
each_runtime = pytest.mark.parametrize("runtime", ["onnx", "python"])


def save_echoes(repository, name, shape):
    """An ONNX and a Python model that take one tensor of each datatype, and give it back."""
    axes = f"[{', '.join('N' if length == -1 else str(length) for length in shape)}]" if shape else ""
    inputs, outputs = (
        ", ".join(f"{ONNX_TYPES.get(kind, kind.lower())}{axes} {side}_{kind}" for kind in DTYPES)
        for side in "xy"
    )
    nodes = " ".join(f"y_{kind} = Identity(x_{kind})" for kind in DTYPES)
    onnx_model(repository / f"onnx_{name}/1/model.onnx", f"echo ({inputs}) => ({outputs}) {{ {nodes} }}")
    python_model(
        repository / f"python_{name}/1/model.py",
        f"""
        class Model:
            inputs = {{"x_" + kind: (kind, {shape}) for kind in {list(DTYPES)}}}
            outputs = {{"y" + name[1:]: spec for name, spec in inputs.items()}}

            def predict(self, inputs):
                return {{"y" + name[1:]: value for name, value in inputs.items()}}
        """,
    )


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    doubler(repository / "doubler/3/model.onnx")
    doubler(repository / ODD_NAME / "1/model.onnx")
    save_echoes(repository, "rows", [-1, 2])
    save_echoes(repository, "scalars", [])
    with serving(repository) as node:
        yield node


@pytest.fixture
def client(node):
    with triton.InferenceServerClient(node.address) as client:
        yield client


@pytest.fixture
def curl(node):
    def run(path, *options):
        command = [need("curl"), "-qsSi", "--noproxy", "*", *options, f"http://{node.address}{path}"]
        head, _, body = subprocess.check_output(command, timeout=60).partition(b"\r\n\r\n")
        status, _, headers = head.partition(b"\r\n")
        return Reply(int(status.split()[1]), email.parser.BytesParser().parsebytes(headers), body)

    return run


def extremes(datatype):
    dtype = DTYPES[datatype]
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        values = [limits.min, limits.max, limits.smallest_subnormal, 0.1, np.nan, np.inf, -np.inf, 0]
    elif dtype.kind in "iu":
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 3, 4, 5]
    else:
        values = (
            [True, False] * 4 if dtype.kind == "b" else ["café", "", "🙂", "a\0b", "NaN", "null", '"', "\n"]
        )
    return np.array(values, dtype).reshape(4, 2)


def as_input(name, array, binary=True):
    return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
        array, binary
    )


def assert_echoed(client, model, part, is_binary, **options):
    arrays = {kind: extremes(kind)[part] for kind in DTYPES}
    inputs = [as_input(f"x_{kind}", array, is_binary(kind)) for kind, array in arrays.items()]
    outputs = [triton.InferRequestedOutput(f"y_{kind}", is_binary(kind)) for kind in DTYPES]
    result = client.infer(model, inputs, outputs=outputs, **options)
    for kind, array in arrays.items():
        got = result.as_numpy(f"y_{kind}")
        assert ("data" in result.get_output(f"y_{kind}")) != is_binary(kind)
        if kind == "BYTES" and is_binary(kind):
            got = np.vectorize(bytes.decode, otypes=[object])(got)
        np.testing.assert_array_equal(got, array, err_msg=kind, strict=True)


def test_health(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("doubler") and client.is_model_ready("doubler", "3")
    assert not client.is_model_ready("doubler", "1") and not client.is_model_ready("absent")


def test_server_metadata(client):
    metadata = client.get_server_metadata()
    assert (metadata["name"], metadata["version"]) == ("duetime", duetime.__version__)
    assert "binary_tensor_data" in metadata["extensions"]


@pytest.mark.parametrize("version", ["", "3"])
def test_model_metadata(client, version):
    assert client.get_model_metadata("doubler", version) == {
        "name": "doubler",
        "versions": ["3"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 4]}],
    }


@each_runtime
@pytest.mark.parametrize(("name", "shape"), [("rows", [-1, 2]), ("scalars", [])])
def test_metadata_lists_every_datatype(client, runtime, name, shape):
    listed = client.get_model_metadata(f"{runtime}_{name}")["inputs"]
    assert listed == [{"name": f"x_{kind}", "datatype": kind, "shape": shape} for kind in DTYPES]


@each_runtime
@each_form
@pytest.mark.parametrize(
    ("name", "part"),
    [("rows", np.s_[:]), ("rows", np.s_[:0]), ("scalars", np.s_[0, 0, ...]), ("scalars", np.s_[2, 0, ...])],
    ids=["rows", "empty", "scalar", "nan"],
)
def test_every_datatype_comes_back_exactly(client, runtime, binary, name, part):
    assert_echoed(client, f"{runtime}_{name}", part, lambda kind: binary)


@pytest.mark.parametrize("sent", [None, "gzip", "deflate"])
@pytest.mark.parametrize("accepted", [None, "gzip", "deflate"])
def test_json_and_binary_share_a_message_in_any_coding(client, sent, accepted):
    options = {"request_compression_algorithm": sent, "response_compression_algorithm": accepted}
    assert_echoed(client, "onnx_rows", np.s_[:], lambda kind: "8" in kind or "32" in kind, **options)


def test_all_outputs_come_unless_some_are_named(client):
    inputs = [as_input(f"x_{kind}", extremes(kind)) for kind in DTYPES]

    def names(*wanted):
        result = client.infer("onnx_rows", inputs, outputs=list(map(triton.InferRequestedOutput, wanted)))
        return [output["name"] for output in result.get_response()["outputs"]]

    assert names() == [f"y_{kind}" for kind in DTYPES]
    assert names("y_FP64", "y_BOOL") == ["y_FP64", "y_BOOL"]


@pytest.mark.parametrize(
    "options",
    [
        {"model_version": "3"},
        {"request_id": 'é "1"\r\n'},
        {"query_params": {"trace": "a/b?c"}},
        {"timeout": 0},
        {"timeout": 60_000_000, "priority": 1},
        {"timeout": 2**64 - 1, "priority": 2**64 - 1},
        {"parameters": {"tenant": "a", "retries": 2}, "sequence_id": 7},
        {"headers": {"Duetime-Deadline": "60s"}},
    ],
    ids=lambda options: "+".join(options),
)
def test_request_options(client, options):
    result = client.infer("doubler", [as_input("x", ROW)], **options)
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * ROW)
    answer = result.get_response()
    assert (answer["model_name"], answer["model_version"]) == ("doubler", "3")
    assert answer.get("id") == options.get("request_id")


def test_a_name_is_url_quoted(client):
    assert client.is_model_ready(ODD_NAME, query_params={"a": 1})
    assert client.get_model_metadata(ODD_NAME)["name"] == ODD_NAME
    assert client.infer(ODD_NAME, [as_input("x", ROW)]).get_response()["model_name"] == ODD_NAME


@pytest.mark.parametrize(
    ("model", "options", "statuses", "message"),
    [
        ("absent", {}, ["404"], "no model 'absent'"),
        ("doubler", {"model_version": "1"}, ["404"], "it serves version 3"),
        ("onnx_rows", {"response_compression_algorithm": "gzip"}, ["400"], "unknown input 'x'"),
        ("doubler", {"timeout": 1}, ["429", "504"], "1 ?us"),
        ("doubler", {"timeout": 1, "headers": {"Duetime-Deadline": "60s"}}, ["429", "504"], "1 ?us"),
    ],
)
def test_the_client_raises_the_servers_message(client, model, options, statuses, message):
    with pytest.raises(InferenceServerException, match=message) as raised:
        client.infer(model, [as_input("x", ROW)], **options)
    assert raised.value.status() in statuses


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["-H", "Content-Type: application/json; charset=utf-8"],
        ["-H", "Content-Type:"],
        ["-H", "Transfer-Encoding: chunked"],
        ["--http1.0"],
    ],
    ids=" ".join,
)
def test_curl_infers(curl, options):
    reply = curl(INFER, "-d", BODY, *options)
    assert reply.output("y").tolist() == [[2, 4, 6, 8]]
    assert reply.headers["Content-Type"] == "application/json"
    assert re.fullmatch(r"queue;dur=\d+\.\d{3}, run;dur=\d+\.\d{3}", reply.headers["Server-Timing"])
    assert reply.headers["Duetime-Served-By"]
    assert reply.headers["Duetime-Quality"] == "full"
    assert "Content-Encoding" not in reply.headers


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_curl_reads_a_compressed_answer(curl, coding):
    rows = np.tile(ROW, (500, 1))
    body = json.dumps({"inputs": [tensor("x", rows)]})
    reply = curl(INFER, "-d", body, "--compressed", "-H", f"Accept-Encoding: {coding}", "-H", "Expect:")
    assert reply.headers["Content-Encoding"] == coding
    np.testing.assert_array_equal(reply.output("y"), 2 * rows)


@pytest.mark.parametrize(
    ("method", "path", "status", "expected"),
    [
        ("GET", "/v2/health/live", 200, {"live": True}),
        ("GET", "/v2/health/ready?probe=1", 200, {"ready": True}),
        ("GET", "/v2/", 200, {"name": "duetime"}),
        ("GET", "/v2/models/doubler/versions/3/ready", 200, {"name": "doubler", "ready": True}),
        ("GET", "/v1", 404, {"code": "not_found"}),
        ("GET", "/v2/models/absent", 404, {"code": "not_found"}),
        ("GET", "/v2/models/%ff%0d%0a", 404, {"code": "not_found"}),
        ("POST", "/v2/models/doubler/predict", 404, {"code": "not_found"}),
        ("GET", INFER, 405, {"code": "invalid"}),
        ("POST", "/v2/models/doubler", 405, {"code": "invalid"}),
        ("DELETE", "/v2/health/live", 405, {"code": "invalid"}),
    ],
)
def test_every_route_replies_in_json(curl, method, path, status, expected):
    reply = curl(path, "-X", method)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert expected.items() <= reply.json.items()
    if status == 405:
        assert reply.headers["Allow"] == ("POST" if path == INFER else "GET, HEAD")
