import numpy as np
import pytest

from duetime.errors import Failed
from duetime.protocol.infer_request import Envelope, Parameters
from duetime.protocol.infer_response import ResponseEncoder
from duetime.serving.upstreams.answers import AnswerReader, Expected
from duetime.tensors import Signature, TensorSpec

SIGNATURE = Signature([], [TensorSpec("y", "FP32", (-1, 2)), TensorSpec("label", "INT64", (-1,))])


def answer(value, rows):
    outputs = {"y": np.full((rows, 2), value, np.float32), "label": np.full(rows, value, np.int64)}
    binary = Envelope([], parameters=Parameters(binary_data_output=True))
    body, json_length = ResponseEncoder("m", "3", SIGNATURE).encode(binary, outputs)
    return body, b"%d" % json_length


def test_a_known_answer_is_read_as_a_new_one_is_and_still_checked():
    reader = AnswerReader(Expected(SIGNATURE, row_for_row=True, classifies=False))
    for value, rows in [(1, 1), (2, 1), (3, 2), (4, 2)]:
        outputs, version = reader.read(*answer(value, rows), (), rows)
        assert (outputs["y"].tolist(), outputs["label"].tolist()) == ([[value] * 2] * rows, [value] * rows)
        assert version == "3"
    body, json_length = answer(5, 2)
    for spoiled, rows in ((body[:-1], 2), (body, 1)):
        with pytest.raises(Failed):
            reader.read(spoiled, json_length, (), rows)


def test_a_scalar_for_a_model_that_lists_no_tensors_counts_as_one_row():
    expected = Expected(Signature([], [], is_open=True), row_for_row=False, classifies=True)
    assert expected.rows({"s": np.array(1.0)}) == 1
