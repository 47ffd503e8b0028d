"""Stock `tritonclient.grpc` and health clients work unchanged."""

import contextlib
import json
import os
import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import duetime
from duetime.tensors import DTYPES
from tests.support.certificates import certify
from tests.support.models import doubler, python_model
from tests.support.node import serving, wait_for

Status = grpc.StatusCode

SERVICE = "inference.GRPCInferenceService"
ROW = np.float32([[1, 2, 3, 4]])
REQUEST = {
    "model_name": "doubler",
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": ROW[0]}}],
}
ECHO = f"""
    class Model:
        inputs = {{"x_" + kind: (kind, [-1, 2]) for kind in {list(DTYPES)}}}
        outputs = {{"y" + name[1:]: spec for name, spec in inputs.items()}}

        def predict(self, inputs):
            if (inputs["x_INT8"] == -13).any():
                raise ValueError("unlucky")
            return {{"y" + name[1:]: value for name, value in inputs.items()}}
"""
LABELLED = """
    max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: 4 }
    output { name: "y" data_type: TYPE_FP32 dims: 4 label_filename: "labels.txt" }
    platform: "onnxruntime_onnx"
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpc")
    for name in ("doubler/3", "labelled/1", "spare/1"):
        doubler(folder / "models" / name / "model.onnx")
    (folder / "models/labelled/config.pbtxt").write_text(LABELLED)
    (folder / "models/labelled/labels.txt").write_text("ant\nbee\ncat\ndog\n")
    python_model(folder / "models/echo/1/model.py", ECHO)
    (folder / "duetime.toml").write_text('[server]\nname = "edge-1"\nmax_body = "8MiB"\n')
    with serving(folder / "models", "--config", folder / "duetime.toml", "--grpc-port", 0) as node:
        yield node


@pytest.fixture
def client(node):
    with triton.InferenceServerClient(node.grpc_address) as client:
        yield client


@pytest.fixture
def channel(node):
    with grpc.insecure_channel(node.grpc_address) as channel:
        yield channel


def inputs(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def of_every_datatype():
    arrays = {"x_BOOL": np.array([[True, False]]), "x_BYTES": np.array([[b"", "é🙂\0".encode()]], object)}
    for kind, dtype in DTYPES.items():
        if dtype.kind in "iu":
            arrays[f"x_{kind}"] = np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
        elif dtype.kind == "f":
            arrays[f"x_{kind}"] = np.array([[np.nan, -np.inf]], dtype)
    return arrays


@contextlib.contextmanager
def fails_with(status, match=None):
    with pytest.raises(InferenceServerException, match=match) as caught:
        yield
    assert caught.value.status() == str(status)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_every_datatype_comes_back_exactly(client, rows):
    sent = {name: array.repeat(rows, axis=0) for name, array in of_every_datatype().items()}
    result = client.infer("echo", inputs(**sent))
    for name, array in sent.items():
        got = result.as_numpy(f"y{name[1:]}")
        assert got.shape == array.shape
        np.testing.assert_array_equal(got, array)


def test_an_answer_names_its_model_and_holds_the_outputs_asked_for(client):
    wanted = [triton.InferRequestedOutput(name) for name in ("y_FP64", "y_BOOL")]
    options = {"request_id": "a-1", "priority": 2, "timeout": 10**8, "parameters": {"mine": 1.5}}
    response = client.infer("echo", inputs(**of_every_datatype()), "1", wanted, **options).get_response()
    assert (response.model_name, response.model_version, response.id) == ("echo", "1", "a-1")
    assert [output.name for output in response.outputs] == ["y_FP64", "y_BOOL"]


def test_typed_contents_are_answered_raw_with_timings(channel):
    infer = GRPCInferenceServiceStub(channel).ModelInfer
    response, call = infer.with_call(service_pb2.ModelInferRequest(**REQUEST), metadata=[("a-bin", b"\xff")])
    assert response.raw_output_contents == [(ROW * 2).tobytes()]
    trailers = dict(call.trailing_metadata())
    assert trailers.pop("server-timing").startswith("queue;dur=")
    assert trailers == {"duetime-served-by": "edge-1", "duetime-quality": "full"}


def test_many_calls_at_once_each_get_their_own_rows(channel):
    infer, calls = GRPCInferenceServiceStub(channel).ModelInfer, []
    for number in range(2000):
        request = service_pb2.ModelInferRequest(**REQUEST)
        request.inputs[0].contents.fp32_contents[0] = number
        calls.append(infer.future(request))
    firsts = [np.frombuffer(call.result().raw_output_contents[0], np.float32)[0] for call in calls]
    assert firsts == list(range(0, 4000, 2))


def test_readiness_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("doubler", "3")
    assert not client.is_model_ready("doubler", "4") and not client.is_model_ready("absent")
    server = client.get_server_metadata()
    assert (server.name, server.version) == ("duetime", duetime.__version__)
    assert "classification" in server.extensions
    model = client.get_model_metadata("doubler")
    assert (model.name, model.versions) == ("doubler", ["3"])
    assert [(x.name, x.datatype, x.shape) for x in model.inputs] == [("x", "FP32", [-1, 4])]


def test_config(client):
    config = client.get_model_config("labelled").config
    assert (config.name, config.max_batch_size, config.input[0].dims) == ("labelled", 8, [4])
    assert config.input[0].data_type == triton.model_config_pb2.TYPE_FP32


def test_statistics_count_rows_and_requests(client):
    (before,) = client.get_inference_statistics("doubler").model_stats
    client.infer("doubler", inputs(x=ROW.repeat(3, axis=0)))
    with fails_with(Status.INVALID_ARGUMENT):
        client.infer("doubler", inputs(z=ROW))
    (after,) = client.get_inference_statistics("doubler", "3").model_stats
    assert after.inference_count == before.inference_count + 3
    assert after.inference_stats.success.count == before.inference_stats.success.count + 1
    assert after.inference_stats.fail.count == before.inference_stats.fail.count + 1
    assert {"doubler", "echo"} <= {model.name for model in client.get_inference_statistics().model_stats}


def test_a_model_is_unloaded_and_loaded_again(client):
    def states():
        return [model.state for model in client.get_model_repository_index().models if model.name == "spare"]

    assert states() == ["READY"]
    client.unload_model("spare")
    wait_for(lambda: states() == ["UNAVAILABLE"])
    assert not client.is_model_ready("spare")
    client.load_model("spare")
    assert states() == ["READY"]
    np.testing.assert_array_equal(client.infer("spare", inputs(x=ROW)).as_numpy("y"), ROW * 2)
    with fails_with(Status.NOT_FOUND):
        client.load_model("absent")
    with fails_with(Status.INVALID_ARGUMENT, "config"):
        client.load_model("spare", config=json.dumps({"max_batch_size": 2}))


def test_classification_uses_the_label_file(client):
    best_two = [triton.InferRequestedOutput("y", class_count=2)]
    result = client.infer("labelled", inputs(x=np.float32([[1, 4, 2, 3]])), outputs=best_two)
    assert result.as_numpy("y").tolist() == [[b"8.000000:1:bee", b"6.000000:3:dog"]]


@pytest.mark.parametrize(
    ("method", "message", "metadata", "status", "code"),
    [
        ("ModelInfer", {"model_name": "absent"}, [], Status.NOT_FOUND, "not_found"),
        ("ModelInfer", {**REQUEST, "model_version": "9"}, [], Status.NOT_FOUND, "not_found"),
        ("ModelInfer", {"model_name": "doubler"}, [], Status.INVALID_ARGUMENT, "invalid"),
        ("ModelInfer", REQUEST, [("duetime-deadline", "20")], Status.INVALID_ARGUMENT, "invalid"),
        ("ModelInfer", b"\xff", [], Status.INVALID_ARGUMENT, "invalid"),
        ("ModelConfig", b"\xff", [], Status.INVALID_ARGUMENT, "invalid"),
        ("ModelMetadata", b"", [], Status.NOT_FOUND, "not_found"),
        ("CudaSharedMemoryStatus", b"", [], Status.UNIMPLEMENTED, "unsupported"),
    ],
)
def test_an_error_has_a_status_and_a_code(channel, method, message, metadata, status, code):
    if isinstance(message, dict):
        message = service_pb2.ModelInferRequest(**message).SerializeToString()
    error = channel.unary_unary(f"/{SERVICE}/{method}").future(message, metadata=metadata).exception()
    assert (error.code(), dict(error.trailing_metadata())) == (status, {"duetime-code": code})


def test_a_call_with_no_message_is_invalid(channel):
    error = channel.stream_unary(f"/{SERVICE}/ModelInfer").future(iter([])).exception()
    assert error.code() == Status.INVALID_ARGUMENT and "no message" in error.details()


def test_a_model_that_raises_is_internal(client):
    with fails_with(Status.INTERNAL, "unlucky"):
        client.infer("echo", inputs(**of_every_datatype() | {"x_INT8": np.int8([[-13, 0]])}))


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_the_size_limit_is_max_body_after_decompression(client, coding):
    large = np.ones((5 * 2**16, 4), np.float32)  # 5 MiB, which is above gRPC's own default
    result = client.infer("doubler", inputs(x=large), compression_algorithm=coding)
    np.testing.assert_array_equal(result.as_numpy("y"), large * 2)
    with fails_with(Status.RESOURCE_EXHAUSTED):
        client.infer("doubler", inputs(x=large.repeat(2, axis=0)), compression_algorithm=coding)


def test_a_stream_answers_in_order_and_outlives_an_error(client):
    replies, count = queue.SimpleQueue(), 1500  # more than a stream holds at once
    client.start_stream(lambda result, error: replies.put(error or result))
    for number in range(count):
        client.async_stream_infer("absent" if number == 2 else "doubler", inputs(x=ROW * number))
    client.stop_stream()
    for number in range(count):
        reply = replies.get_nowait()
        if number == 2:
            assert reply.message().startswith("not_found: ")
        else:
            np.testing.assert_array_equal(reply.as_numpy("y"), ROW * number * 2)


def test_health_is_known_for_the_node_and_its_service(channel):
    health = HealthStub(channel)
    for service in ("", SERVICE):
        assert health.Check(HealthCheckRequest(service=service)).status == HealthCheckResponse.SERVING
    assert health.Check.future(HealthCheckRequest(service="other")).code() == Status.NOT_FOUND
    assert (
        next(health.Watch(HealthCheckRequest(service="other"))).status == HealthCheckResponse.SERVICE_UNKNOWN
    )


def test_keys_and_tls(tmp_path):
    doubler(tmp_path / "models/doubler/1/model.onnx")
    flags = ["--grpc-port", 0, *certify(tmp_path)]
    keys = {"DUETIME_API_KEY": "key-of-a-caller-0123", "DUETIME_ADMIN_KEY": "key-of-an-admin-0123"}
    caller, admin, stranger = ({"authorization": f"Bearer {key}"} for key in (*keys.values(), "guess"))
    with serving(tmp_path / "models", *flags, env=os.environ | keys) as node:
        logged = node.stderr
        with triton.InferenceServerClient(node.grpc_address) as plain, fails_with(Status.UNAVAILABLE):
            plain.is_server_live()
        trust = {"ssl": True, "root_certificates": str(tmp_path / "ca.pem")}
        with triton.InferenceServerClient(node.grpc_address, **trust) as client:
            assert client.is_server_live() and client.is_server_ready()
            assert node.stderr == logged
            for headers in (None, stranger):
                with fails_with(Status.UNAUTHENTICATED):
                    client.infer("doubler", inputs(x=ROW), headers=headers)
                with fails_with(Status.UNAUTHENTICATED):
                    client.get_model_metadata("doubler", headers=headers)
            client.infer("doubler", inputs(x=ROW), headers=caller)
            for control in (client.unload_model, client.load_model):
                with fails_with(Status.PERMISSION_DENIED):
                    control("doubler", headers=caller)
                control("doubler", headers=admin)


def test_workers_share_the_port_and_their_statistics(tmp_path):
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    with serving(doubler(tmp_path / "doubler.onnx"), "--grpc-port", 0, "--workers", 2) as node:
        for _ in range(20):
            with triton.InferenceServerClient(node.grpc_address, channel_args=own_connection) as client:
                np.testing.assert_array_equal(client.infer("doubler", inputs(x=ROW)).as_numpy("y"), ROW * 2)
        with triton.InferenceServerClient(node.grpc_address) as client:
            assert client.get_inference_statistics("doubler").model_stats[0].inference_count == 20
