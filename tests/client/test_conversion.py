import numpy as np
import pytest

from duetime.client.conversion import convert_inputs
from duetime.errors import Invalid
from duetime.protocol.caller import Takes
from duetime.tensors import DTYPES

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("value", "datatype", "expected"),
    [
        ([0.1, np.inf], "FP32", [np.float32(0.1), np.inf]),
        ([1e-60, True], "FP16", [0, 1]),
        ([10**30], "FP64", [1e30]),
        (np.array([-(2**31), 2**31 - 1]), "INT32", [-(2**31), 2**31 - 1]),
        (np.array([3.0, -0.0]), "UINT8", [3, 0]),
        ([2**64 - 1, 1], "UINT64", [2**64 - 1, 1]),
        ([2**53 + 1, 1.0], "INT64", [2**53 + 1, 1]),
        (np.array([1, 2.0], object), "INT8", [1, 2]),
        ([0, 1], "BOOL", [False, True]),
        ([], "INT16", []),
        (2.0, "INT8", 2),
        (b"a\0", "BYTES", b"a\0"),
    ],
)
def test_values_that_fit(value, datatype, expected):
    ((_, _, tensor),) = convert_inputs(value, Takes({"x": datatype}, {}))
    assert (tensor.dtype, tensor.tolist()) == (DTYPES[datatype], expected)


@pytest.mark.parametrize(
    ("value", "datatype", "complaint"),
    [
        ([1, 1.5], "INT32", "whole numbers for INT32, got 1.5"),
        (0.5, "BOOL", "whole numbers"),
        ([np.nan], "INT64", "got nan"),
        ([np.inf], "INT64", "got inf"),
        ([2**31], "INT32", "range of INT32, got 2147483648"),
        (np.array([2.0**63]), "INT64", "range of INT64"),
        (np.uint64([2**63]), "INT64", "range of INT64"),
        ([2**64], "UINT64", "range of UINT64"),
        ([-1], "UINT8", "range of UINT8, got -1"),
        ([2], "BOOL", "range of BOOL"),
        (1e39, "FP32", "range of FP32"),
        ([70000], "FP16", "range of FP16"),
        ([10**400], "FP64", "too large"),
        ([1j], "FP32", "expected numbers"),
        (["1"], "FP32", "expected numbers"),
        ([1.0, None], "FP32", "got NoneType"),
        ([[1], [1, 2]], "FP32", "shape"),
        (["a", 1], "BYTES", "got int"),
        ([["a"], ["a", "b"]], "BYTES", "rows of one length"),
        ([1], "BF16", "NumPy lacks"),
    ],
)
def test_values_that_would_change(value, datatype, complaint):
    with pytest.raises(Invalid, match=f"input 'x': .*{complaint}"):
        convert_inputs({"x": value}, Takes({"x": datatype}, {}))


def test_inputs_that_the_model_does_not_list_keep_their_own_types():
    converted = convert_inputs({"a": np.ones(1, ">i2"), "b": ["text"], "c": [0.5]}, Takes({}, {}))
    assert [datatype for _, datatype, _ in converted] == ["INT16", "BYTES", "FP64"]
