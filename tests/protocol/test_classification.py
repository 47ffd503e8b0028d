import json

import numpy as np
import pytest
import tritonclient.http as triton

from duetime.errors import Invalid
from duetime.protocol.classification import MAX_CLASS_RESULTS, check_classification, classify
from duetime.protocol.infer_request import RequestDecoder
from duetime.protocol.infer_response import ResponseEncoder
from duetime.tensors import Signature, TensorSpec

PLAIN = TensorSpec("y", "FP32", None)
FRUIT = TensorSpec("y", "FP32", (-1, 3), labels=("fig", "açaí", "plum"))
SIGNATURE = Signature([TensorSpec("x", "FP32", (-1, 3))], [FRUIT, TensorSpec("name", "BYTES", (-1,))])
SCORES = np.array([[0.25, 0.5, 0.125], [3, 1, 2]], np.float32)
BEST_TWO = [["0.500000:1:açaí", "0.250000:0:fig"], ["3.000000:0:fig", "2.000000:2:plum"]]


def best(values, dtype, k, spec=PLAIN):
    return [text.decode() for text in classify(np.array(values, dtype), spec, k, batch_axis=False)]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1.1, 3.3, -0.5], np.float32, ["3.300000:1", "1.100000:0", "-0.500000:2"]),
        ([0.5, 2], np.float16, ["2.000000:1", "0.500000:0"]),
        ([np.nan, -np.inf, np.inf], np.float64, ["inf:2", "-inf:1", "nan:0"]),
        ([0, 255, 1], np.uint8, ["255:1", "1:2", "0:0"]),
        ([2**64 - 2, 2**64 - 1], np.uint64, [f"{2**64 - 1}:1", f"{2**64 - 2}:0"]),
        ([-128, 127, 0], np.int8, ["127:1", "0:2", "-128:0"]),
        ([False, True], np.bool_, ["1:1", "0:0"]),
        ([7, 7, 9, 7], np.int32, ["9:2", "7:0", "7:1", "7:3"]),
        (5, np.int64, ["5:0"]),
        ([], np.float32, []),
    ],
)
def test_best_first_and_no_more_than_there_are(values, dtype, expected):
    assert best(values, dtype, 2**70) == expected


@pytest.mark.parametrize(
    ("shape", "batch_axis", "expected"),
    [
        ((2, 3), True, [[b"2:2", b"1:1"], [b"5:2", b"4:1"]]),
        ((2, 3, 1, 1), True, [[b"2:2", b"1:1"], [b"5:2", b"4:1"]]),
        ((2,), True, [[b"0:0"], [b"1:0"]]),
        ((2, 3), False, [b"5:5", b"4:4"]),
    ],
)
def test_everything_after_the_batch_axis_is_one_list_of_classes(shape, batch_axis, expected):
    tensor = np.arange(np.prod(shape)).reshape(shape)
    assert classify(tensor, PLAIN, 2, batch_axis=batch_axis).tolist() == expected


def test_no_rows_give_an_empty_tensor():
    assert classify(np.zeros((0, 3)), PLAIN, 2, batch_axis=True).shape == (0, 2)


def test_labels_come_from_the_file_or_else_the_classifier():
    from_file = TensorSpec("y", "INT32", (3,), classes=(7, 8, 9), labels=("a", ""))
    assert best([3, 2, 1], np.int32, 3, from_file) == ["3:0:a", "2:1", "1:2"]
    assert best([1, 2], np.int32, 2, TensorSpec("y", "INT32", (2,), classes=(0, 9))) == ["2:1:9", "1:0:0"]


def test_the_number_of_results_is_limited():
    assert classify(np.zeros((2, 2**16)), PLAIN, 2**15, batch_axis=True).size == MAX_CLASS_RESULTS
    with pytest.raises(Invalid, match="at most 65536 results"):
        classify(np.zeros((2, 2**16)), PLAIN, 2**15 + 1, batch_axis=True)


def test_only_a_request_for_classes_needs_numbers():
    names = SIGNATURE.outputs["name"]
    check_classification(names, 0)
    with pytest.raises(Invalid, match="'name' is BYTES"):
        check_classification(names, 1)


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_reads_the_classes(binary):
    given = triton.InferInput("x", [2, 3], "FP32").set_data_from_numpy(SCORES)
    wanted = triton.InferRequestedOutput("y", binary_data=binary, class_count=2)
    request = triton.InferenceServerClient.generate_request_body([given], outputs=[wanted])
    envelope, inputs = RequestDecoder(SIGNATURE).decode(*request)
    body, json_length = ResponseEncoder("m", "1", SIGNATURE).encode(envelope, {"y": inputs["x"]})
    result = triton.InferenceServerClient.parse_response_body(body, header_length=json_length)
    assert result.get_output("y")["datatype"] == "BYTES"
    assert [[text.decode() if binary else text for text in row] for row in result.as_numpy("y")] == BEST_TWO


@pytest.mark.parametrize(
    ("name", "k", "cause"),
    [("y", -1, "0 or more, got -1"), ("y", "2", "classification"), ("name", 1, "is BYTES")],
)
def test_a_bad_request_for_classes_never_reaches_the_model(name, k, cause):
    request = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}],
        "outputs": [{"name": name, "parameters": {"classification": k}}],
    }
    with pytest.raises(Invalid, match=cause):
        RequestDecoder(SIGNATURE).decode(json.dumps(request).encode())
