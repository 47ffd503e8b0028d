"""A Triton repository, through Triton's own HTTP client. `test_grpc.py` has the other transport."""

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.support.models import python_model
from tests.support.node import serving
from tests.support.repository import scaler

SCORE = """
name: "score"
platform: "onnxruntime_onnx"
max_batch_size: 8
input [{ name: "x", data_type: TYPE_FP32, dims: [4] }]
output [{ name: "y", data_type: TYPE_FP32, dims: [4], label_filename: "labels.txt" }]
version_policy { latest { num_versions: 2 } }
dynamic_batching { preferred_batch_size: [4, 8] }
optimization { cuda { graphs: true } }
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for version in (1, 2, 3):
        scaler(root / f"score/{version}/model.onnx", version)
    scaler(root / "named/1/net.bin", 1)
    for path, text in {
        "score/config.pbtxt": SCORE,
        "score/labels.txt": "ant\nbee\ncat\ndog\n",
        "named/config.pbtxt": 'backend: "onnxruntime" default_model_filename: "net.bin" max_batch_size: 0',
        "engine/config.pbtxt": 'platform: "tensorrt_plan"',
        "engine/1/model.plan": "",
    }.items():
        python_model(root / path, text)
    with serving(root) as node:
        yield node


@pytest.fixture
def client(node):
    with triton.InferenceServerClient(node.address) as client:
        yield client


def infer(client, rows, **options):
    x = triton.InferInput("x", [len(rows), 4], "FP32").set_data_from_numpy(np.array(rows, np.float32))
    return client.infer("score", [x], **options)


def test_start_up_names_what_it_ignores_and_what_it_cannot_serve(node, client):
    assert "ignored: dynamic_batching.preferred_batch_size, optimization" in node.stderr
    assert "model 'engine' is not served" in node.stderr and "tensorrt_plan" in node.stderr
    assert client.is_server_ready() and client.is_model_ready("named") and not client.is_model_ready("engine")


def test_the_index_lists_every_version(client):
    index = client.get_model_repository_index()
    assert [(entry["name"], entry["version"], entry["state"]) for entry in index] == [
        ("engine", "", "UNAVAILABLE"),
        ("named", "1", "READY"),
        ("score", "1", "UNAVAILABLE"),
        ("score", "2", "READY"),
        ("score", "3", "READY"),
    ]
    assert "tensorrt_plan" in index[0]["reason"]


def test_the_index_can_leave_out_what_is_not_ready(node):
    assert len(node.post("/v2/repository/index", '{"ready": true}').json) == 3
    assert node.post("/v2/repository/index", "[]").status == 400


@pytest.mark.parametrize(("name", "most", "dims"), [("score", 8, [4]), ("named", 0, [-1, 4])])
def test_the_configuration_leaves_out_the_batch_axis_only_if_it_has_one(client, name, most, dims):
    config = client.get_model_config(name)
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (most, dims)
    assert config["output"][0]["data_type"] == "TYPE_FP32" and ("dynamic_batching" in config) == bool(most)


def test_classification_uses_the_label_file(client):
    top = triton.InferRequestedOutput("y", class_count=2)
    classes = infer(client, [[1, 4, 3, 2]], outputs=[top]).as_numpy("y")
    assert [[each.split(b":")[1:] for each in row] for row in classes] == [[[b"1", b"bee"], [b"2", b"cat"]]]


def test_statistics_count_rows_batches_and_failures_by_version(client):
    for rows in (1, 3):
        assert infer(client, [[1] * 4] * rows, model_version="2").as_numpy("y")[0, 0] == 2
    with pytest.raises(InferenceServerException, match="unknown output"):
        infer(client, [[1] * 4], model_version="2", outputs=[triton.InferRequestedOutput("z")])
    (stats,) = client.get_inference_statistics("score", "2")["model_stats"]
    durations = stats["inference_stats"]
    assert (stats["inference_count"], stats["execution_count"]) == (4, 2)
    assert [durations[kind]["count"] for kind in ("success", "fail", "queue", "cache_hit")] == [2, 1, 2, 0]
    parts = ("queue", "compute_input", "compute_infer", "compute_output")
    assert sum(durations[part]["ns"] for part in parts) == durations["success"]["ns"] > 0
    assert len(client.get_inference_statistics()["model_stats"]) == 3


def test_load_and_unload(client):
    client.unload_model("named")
    assert not client.is_model_ready("named") and client.is_server_ready()
    client.load_model("named")
    assert client.is_model_ready("named")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent", {}, "no model 'absent'"),
        ("../score", {}, "no (model|route)"),
        ("engine", {}, "tensorrt_plan"),
        ("score", {"config": "{}"}, "cannot carry files or a configuration"),
    ],
)
def test_a_load_that_cannot_be_done_says_why(client, name, options, message):
    with pytest.raises(InferenceServerException, match=message):
        client.load_model(name, **options)
