"""A frame with nothing in it makes axes of no length, which every later stage and every route must carry."""

import json

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

import duetime
from duetime.config.load import load_settings
from duetime.errors import SetupError
from tests.support.node import serving, tensor

CONFIG = """
[pipelines.find]
deadline = "60s"
inputs = { found = ["FP32", [-1, -1, 6]] }
outputs = ["boxes", "scores", "classes", "labels", "count", "widths"]

[[pipelines.find.stages]]
name = "boxes"
budget = "20s"
boxes = { input = "found", format = "end_to_end", placement = "none", labels = "labels.txt" }

[[pipelines.find.stages]]
name = "measure"
budget = "20s"
python = "rules.py:widths"
outputs = { widths = ["FP32", [-1, -1]] }

[[pipelines.find.stages]]
name = "safety"
budget = "20s"
check = "rules.py:has_no_hand"
"""
RULES = """
def widths(values):
    return values["boxes"][..., 2] - values["boxes"][..., 0]

def has_no_hand(values):
    return ~(values["labels"] == b"hand").any(axis=1)
"""
NOTHING, NUT, HAND = [[0] * 6], [[1, 2, 4, 8, 0.5, 0]], [[1, 2, 4, 8, 0.5, 1]]
EMPTY = {"boxes": (1, 0, 4), "scores": (1, 0), "classes": (1, 0), "labels": (1, 0), "widths": (1, 0)}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("find")
    for name, text in {"duetime.toml": CONFIG, "rules.py": RULES, "labels.txt": "nut\nhand\n"}.items():
        (folder / name).write_text(text)
    with serving("--config", folder / "duetime.toml", "--grpc-port", 0) as node:
        yield node


def test_a_record_lists_exactly_what_was_found(node):
    def ask(found):
        return node.post("/v2/models/find/infer", json.dumps({"found": found}))

    assert ask(NOTHING).json == {name: [] for name in EMPTY} | {"count": 0}
    assert ask(NUT).json == {
        "boxes": [[1, 2, 4, 8]],
        "scores": [0.5],
        "classes": [0],
        "labels": ["nut"],
        "count": 1,
        "widths": [3],
    }
    assert ask(HAND).status == 422


def test_json_tensors_may_be_empty(node):
    reply = node.infer("find", tensor("found", [NOTHING]))
    assert {name: reply.output(name).shape for name in EMPTY} == EMPTY


def test_the_client_takes_empty_tensors(node):
    with duetime.Client(f"http://{node.address}") as client:
        answer = client.infer("find", {"found": np.float32([NOTHING])})
    assert {name: answer[name].shape for name in EMPTY} == EMPTY


@pytest.mark.parametrize("triton", [tritonclient.http, tritonclient.grpc])
def test_binary_tensors_and_grpc_may_be_empty(node, triton):
    address = node.address if triton is tritonclient.http else node.grpc_address
    found = triton.InferInput("found", [1, 1, 6], "FP32").set_data_from_numpy(np.float32([NOTHING]))
    with triton.InferenceServerClient(address) as client:
        result = client.infer("find", [found])
    assert {name: result.as_numpy(name).shape for name in EMPTY} == EMPTY
    assert result.as_numpy("count").tolist() == [0]


def test_an_image_stage_that_makes_no_placement_is_pointed_at(tmp_path):
    (config := tmp_path / "duetime.toml").write_text("""
        [pipelines.find]
        deadline = "1s"
        inputs = { frame = "BYTES" }
        outputs = ["boxes"]
        stages = [
            { name = "resize", budget = "1ms", image = { input = "frame", fit = "stretch" } },
            { name = "detect", budget = "1ms", model = "yolo" },
            { name = "boxes", budget = "1ms", boxes = { input = "output0", format = "yolov8" } },
        ]""")
    with pytest.raises(
        SetupError, match=r"""stage 'boxes': .*add placement = "placement" to the image stage"""
    ):
        load_settings([], config)
