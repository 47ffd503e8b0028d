"""Each limit of a request, on both sides of its edge."""

import json
import tracemalloc

import numpy as np
import pytest

from duetime import errors
from duetime.errors import Invalid
from duetime.protocol.infer_request import MAX_CACHED_LAYOUTS, MAX_ID_LENGTH, RequestDecoder
from duetime.protocol.layout import MAX_ELEMENTS, MAX_EMPTY_SPAN
from duetime.protocol.statuses import HTTP_STATUS
from duetime.tensors import DTYPES, MAX_RANK, Signature, TensorSpec


def decoder(datatype="FP32", declared=None):
    return RequestDecoder(Signature([TensorSpec("x", datatype, declared)], []))


def body(shape, data, datatype="FP32", **fields):
    inputs = [{"name": "x", "shape": shape, "datatype": datatype, "data": data}]
    return json.dumps({"inputs": inputs, **fields}).encode()


def read(shape, data, datatype="FP32", declared=None, **fields):
    return decoder(datatype, declared).decode(body(shape, data, datatype, **fields))[1]["x"]


@pytest.mark.parametrize("datatype", [datatype for datatype in DTYPES if "INT" in datatype])
def test_integer_range(datatype):
    limits = np.iinfo(DTYPES[datatype])
    assert read([2], [limits.min, limits.max], datatype).tolist() == [limits.min, limits.max]
    for beyond in (limits.min - 1, limits.max + 1):
        with pytest.raises(Invalid, match=f"range of {datatype}, got {beyond} at index 1"):
            read([2], [0, beyond], datatype)


@pytest.mark.parametrize("datatype", ["FP16", "FP32", "FP64"])
def test_float_range(datatype):
    largest = float(np.finfo(DTYPES[datatype]).max)
    assert read([2], [-largest, largest], datatype).tolist() == [-largest, largest]
    with pytest.raises(Invalid, match=f"range of {datatype}"):
        read([2], ["Infinity", -2 * int(largest)], datatype)


def test_rank():
    assert read([1] * MAX_RANK, [1]).ndim == MAX_RANK
    with pytest.raises(Invalid, match=f"at most {MAX_RANK} axes, got {MAX_RANK + 1}"):
        read([1] * (MAX_RANK + 1), [1])


@pytest.mark.parametrize("datatype", ["FP64", "BYTES"])
@pytest.mark.parametrize(
    ("count", "message"), [(MAX_ELEMENTS, "values for shape"), (MAX_ELEMENTS + 1, "spans at most")]
)
def test_a_huge_shape_allocates_nothing(datatype, count, message):
    tracemalloc.start()
    try:
        with pytest.raises(Invalid, match=message):
            read([count], [], datatype)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_span_of_an_empty_tensor():
    assert read([0, MAX_EMPTY_SPAN], []).shape == (0, MAX_EMPTY_SPAN)
    with pytest.raises(Invalid, match=f"spans at most {MAX_EMPTY_SPAN} elements"):
        read([0, MAX_EMPTY_SPAN + 1], [])


def test_axes_that_the_model_fixes_do_not_count_towards_that_span():
    assert read([0, 3, 1024, 1024], [], declared=(-1, 3, 1024, 1024)).shape == (0, 3, 1024, 1024)


def test_id_length():
    read([], [1], id="é" * MAX_ID_LENGTH)
    with pytest.raises(Invalid, match=f"at most {MAX_ID_LENGTH} characters, got {MAX_ID_LENGTH + 1}"):
        read([], [1], id="é" * (MAX_ID_LENGTH + 1))


@pytest.mark.parametrize("name", ["timeout", "priority"])
def test_parameters_start_at_zero(name):
    read([], [1], parameters={name: 0})
    with pytest.raises(Invalid, match=f"'{name}': expected 0 or more, got -1"):
        read([], [1], parameters={name: -1})


@pytest.mark.parametrize("depth", [50, 900, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_deep_nesting(depth, opening, closing):
    with pytest.raises(Invalid):
        decoder().decode(body([1], "DATA").replace(b'"DATA"', opening * depth + b"1" + closing * depth))


def test_layouts_are_remembered_only_so_far():
    one = decoder()
    for length in range(MAX_CACHED_LAYOUTS + 2):
        assert one.decode(body([0, length], []))[1]["x"].shape == (0, length)
        assert len(one._readers) <= MAX_CACHED_LAYOUTS


def test_every_error_has_a_status():
    assert set(HTTP_STATUS) == {
        kind.code for kind in errors.RequestError.__subclasses__() if kind.__module__ == errors.__name__
    }
