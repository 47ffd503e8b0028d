import numpy as np
import pytest

from duetime.errors import SetupError
from duetime.request import Request
from duetime.serving.ladder import Default
from duetime.tensors import DTYPES, Signature, TensorSpec


def default_of(value, datatype, shape, rows=2):
    signature = Signature([TensorSpec("x", "FP32", (-1, 4))], [TensorSpec("y", datatype, shape)])
    return Default({"y": value}, signature)(Request({"x": np.zeros((rows, 4))}, 0, 0, 0, 0))["y"]


@pytest.mark.parametrize(
    ("value", "datatype", "shape", "expected"),
    [
        (1, "FP32", (-1,), [1, 1]),
        (0.5, "FP16", (-1, 2), [[0.5, 0.5]] * 2),
        ([1, 2], "UINT8", (-1, 2), [[1, 2]] * 2),
        ([[1, 2]], "INT64", (-1, 2), [[1, 2]] * 2),
        ([1, 2, 3], "INT32", (-1, -1), [[1, 2, 3]] * 2),
        ([1, 2, 3], "FP64", (3,), [1, 2, 3]),
        (3, "FP32", (), 3),
        (float("nan"), "FP32", (-1, 1), [[np.nan]] * 2),
        (True, "BOOL", None, [True, True]),
        ("review", "BYTES", (-1,), ["review"] * 2),
    ],
)
def test_a_default_is_repeated_for_each_row(value, datatype, shape, expected):
    given = default_of(value, datatype, shape)
    np.testing.assert_array_equal(given, np.array(expected, DTYPES[datatype]), strict=True)


def test_no_rows_get_no_rows():
    assert default_of(1, "FP32", (-1, 3), rows=0).shape == (0, 3)


@pytest.mark.parametrize(
    ("value", "datatype", "message"),
    [
        (0.5, "INT64", "it holds FP64 values"),
        ("0.5", "FP32", "it holds text values"),
        (1, "BOOL", "it holds INT64 values"),
        (300, "UINT8", "out of range"),
        (1e9, "FP16", "overflow"),
        ([1, 2, 3], "FP32", r"its shape is \[3\]"),
        ([[1], [1, 2]], "FP32", "must be one row"),
        ({"a": 1}, "FP32", "must be one row"),
    ],
)
def test_a_value_that_the_model_could_not_give_is_a_mistake(value, datatype, message):
    with pytest.raises(SetupError, match=message):
        default_of(value, datatype, (-1, 2))


@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_default_gives_every_output_and_no_other(names):
    signature = Signature([], [TensorSpec(name, "FP32", (-1,)) for name in "ab"])
    with pytest.raises(SetupError, match="each of its outputs, 'a', 'b', and no others"):
        Default(dict.fromkeys(names, 0), signature)
