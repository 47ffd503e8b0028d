"""The decoder reads exactly what a client writes, and a client reads exactly what the encoder writes."""

import codecs
import contextlib
import json
import math
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from duetime.errors import Invalid, RequestError
from duetime.protocol.infer_request import RequestDecoder
from duetime.protocol.infer_response import ResponseEncoder
from duetime.protocol.statuses import error_body
from duetime.tensors import DTYPES, Signature, TensorSpec

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)

FORMS = ["flat", "nested", "binary"]
FLOATS = ["FP16", "FP32", "FP64"]
TEXTS = ["", "café", "🙂", "a\0", "\0", "null", "NaN", '"-Infinity\\']


def tensors_of(datatype):
    elements = st.sampled_from(TEXTS) | st.text() if datatype == "BYTES" else None
    shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
    return arrays.arrays(DTYPES[datatype], shapes, elements=elements)


any_tensors = st.lists(st.sampled_from(list(DTYPES)).flatmap(tensors_of), min_size=1, max_size=3).map(
    lambda tensors: {f"t{index}": tensor for index, tensor in enumerate(tensors)}
)


def datatype_of(tensor):
    return next(datatype for datatype, dtype in DTYPES.items() if dtype == tensor.dtype)


def signature_of(tensors, text=True):
    specs = [TensorSpec(name, datatype_of(tensor), None, text=text) for name, tensor in tensors.items()]
    return Signature(specs, specs)


def as_bytes(tensor):
    if tensor.dtype != object:
        return tensor.tobytes()
    elements = [element.encode() if isinstance(element, str) else element for element in tensor.flat]
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


def write_request(tensors, forms, prefix=b"", ascii_only=False, **fields):
    inputs, blobs = [], []
    for (name, tensor), form in zip(tensors.items(), forms, strict=False):
        inputs.append({"name": name, "shape": tensor.shape, "datatype": datatype_of(tensor)})
        if form == "binary":
            blobs.append(as_bytes(tensor))
            inputs[-1]["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            inputs[-1]["data"] = (tensor.ravel() if form == "flat" else tensor).tolist()
    text = prefix + json.dumps({"inputs": inputs, **fields}, ensure_ascii=ascii_only).encode()
    return text + b"".join(blobs), len(text) if blobs else None


def decode(tensors, forms, **options):
    return RequestDecoder(signature_of(tensors)).decode(*write_request(tensors, forms, **options))


def encode(tensors, **fields):
    """The answer's JSON, which must be strict, and the bytes after it."""
    envelope, _ = RequestDecoder(Signature([], signature_of(tensors).outputs.values())).decode(
        *write_request({}, [], **fields)
    )
    body, json_length = ResponseEncoder("m", "7", signature_of(tensors)).encode(envelope, tensors)
    answer = json.loads(body[:json_length], parse_constant=pytest.fail)
    return answer, None if json_length is None else body[json_length:]


def read_data(datatype, shape, data):
    """Read one tensor whose data is given as JSON text."""
    body = f'{{"inputs": [{{"name": "x", "shape": {shape}, "datatype": "{datatype}", "data": {data}}}]}}'
    return RequestDecoder(Signature([TensorSpec("x", datatype, None, text=True)], [])).decode(body.encode())[
        1
    ]["x"]


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert repr(got.tolist()) == repr(expected.tolist())  # tells -0.0 from 0.0, and takes NaN for NaN


@pytest.mark.parametrize("datatype", DTYPES)
@seeded
@given(data=st.data(), prefix=st.sampled_from([b"", codecs.BOM_UTF8]), ascii_only=st.booleans())
def test_every_form_of_a_tensor_is_read_exactly(datatype, data, prefix, ascii_only):
    tensor = data.draw(tensors_of(datatype))
    for form in FORMS:
        _, decoded = decode({"x": tensor}, [form], prefix=prefix, ascii_only=ascii_only)
        assert_same(decoded["x"], tensor)
        assert decoded["x"].flags.aligned


@settings(seeded, max_examples=100)
@given(any_tensors, st.lists(st.sampled_from(FORMS), min_size=3, max_size=3))
def test_json_and_binary_inputs_share_a_request(tensors, forms):
    _, decoded = decode(tensors, forms, extra={"key": [math.nan]})
    for name, tensor in tensors.items():
        assert_same(decoded[name], tensor)


@pytest.mark.parametrize("datatype", DTYPES)
@seeded
@given(data=st.data())
def test_a_tensor_is_written_exactly(datatype, data):
    tensor = data.draw(tensors_of(datatype)).T  # not in row-major order in memory
    answer, rest = encode({"y": tensor})
    (output,) = answer["outputs"]
    assert (output["datatype"], rest) == (datatype, None)
    assert_same(np.array(output["data"], tensor.dtype).reshape(output["shape"]), tensor)
    assert_same(read_data(datatype, output["shape"], json.dumps(output["data"])), tensor)

    answer, rest = encode({"y": tensor}, parameters={"binary_data_output": True})
    assert rest == as_bytes(tensor.copy(order="C"))
    del output["data"]
    assert answer["outputs"] == [output | {"parameters": {"binary_data_size": len(rest)}}]


@seeded
@given(any_tensors, st.data(), st.booleans(), st.text())
def test_an_answer_holds_the_outputs_asked_for_each_in_its_form(tensors, data, default, request_id):
    choices = data.draw(
        st.dictionaries(st.sampled_from(list(tensors)), st.sampled_from([True, False, None]), min_size=1)
    )
    outputs = [{"name": name, "parameters": {"binary_data": choice}} for name, choice in choices.items()]
    answer, rest = encode(tensors, id=request_id, outputs=outputs, parameters={"binary_data_output": default})
    binary = [name for name, choice in choices.items() if (default if choice is None else choice)]
    assert (answer["model_name"], answer["model_version"], answer["id"]) == ("m", "7", request_id)
    assert [output["name"] for output in answer["outputs"]] == list(choices)
    assert [output["name"] for output in answer["outputs"] if "data" not in output] == binary
    assert rest == (b"".join(as_bytes(tensors[name]) for name in binary) if binary else None)


@pytest.mark.parametrize("datatype", FLOATS)
@pytest.mark.parametrize(
    "data",
    ["[NaN, Infinity, -Infinity, 1]", '["NaN", "Infinity", "-Infinity", 1]', '["nan", "inf", "-inf", 1]'],
)
def test_non_finite_numbers_are_read_bare_or_quoted_and_written_quoted(datatype, data):
    tensor = read_data(datatype, [4], data)
    assert_same(tensor, np.array([math.nan, math.inf, -math.inf, 1], DTYPES[datatype]))
    assert encode({"y": tensor})[0]["outputs"][0]["data"] == ["NaN", "Infinity", "-Infinity", 1]


def test_binary_keeps_the_bits_of_a_nan():
    tensors = {"x": np.frombuffer(struct.pack("<2I", 0x7FC01234, 0xFF800001), np.float32)}
    _, decoded = decode(tensors, ["binary"])
    assert encode(decoded, parameters={"binary_data_output": True})[1] == tensors["x"].tobytes()


@pytest.mark.parametrize("form", FORMS)
def test_a_bare_nan_leaves_the_strings_beside_it_alone(form):
    tensors = {"text": np.array(TEXTS, object), "number": np.array([math.nan])}
    assert decode(tensors, [form, "flat"])[1]["text"].tolist() == TEXTS


@seeded
@given(st.lists(st.binary()))
def test_any_bytes_travel_in_binary(elements):
    tensors = {"x": np.array([*elements, b"\xff\0"], object)}
    _, decoded = RequestDecoder(signature_of(tensors, text=False)).decode(*write_request(tensors, ["binary"]))
    assert_same(decoded["x"], tensors["x"])
    assert encode(decoded, parameters={"binary_data_output": True})[1] == as_bytes(tensors["x"])
    with pytest.raises(Invalid, match=r"output 'x' is not UTF-8.*binary_data"):
        encode(decoded)


def test_any_byte_but_zero_is_stored_as_true():
    tensors = {"x": np.frombuffer(bytes([0, 1, 2, 255]), np.bool_)}
    assert decode(tensors, ["binary"])[1]["x"].tobytes() == bytes([0, 1, 1, 1])


def test_utf16_with_a_byte_order_mark_is_read():
    tensors = {"x": np.array(TEXTS, object)}
    body = write_request(tensors, ["flat"])[0].decode().encode("utf-16")
    assert_same(RequestDecoder(signature_of(tensors)).decode(body)[1]["x"], tensors["x"])


@pytest.mark.parametrize(
    ("datatype", "data", "expected"),
    [("INT32", "[1.0, -2e3]", [1, -2000]), ("BOOL", "[0, 1]", [False, True]), ("FP32", "[1, -2]", [1, -2])],
)
def test_a_value_of_another_kind_is_read_if_nothing_is_lost(datatype, data, expected):
    assert_same(read_data(datatype, [2], data), np.array(expected, DTYPES[datatype]))


@pytest.mark.parametrize(
    ("datatype", "value"),
    [
        ("INT32", "1.5"),
        ("INT32", "true"),
        ("INT32", "NaN"),
        ("INT64", "9007199254740993.0"),
        ("BOOL", "2"),
        ("BOOL", '"true"'),
        ("FP32", "null"),
        ("FP32", "false"),
        ("FP32", '"1.5"'),
        ("FP32", "{}"),
        ("BYTES", "7"),
        ("BYTES", "null"),
        ("BYTES", "NaN"),  # how pandas writes a missing string
        ("BYTES", "-Infinity"),
    ],
)
def test_a_value_that_would_change_is_an_error(datatype, value):
    with pytest.raises(Invalid, match=r"input 'x': expected .*, got .* at index 0") as raised:
        read_data(datatype, [1], f"[{value}]")
    assert f"got {value[:15]}" in str(raised.value)


@pytest.mark.parametrize(
    "data",
    ["[[1,2],[3,4],[5,6]]", "[[1,2,3,4],[5,6]]", "[[1,2,3],4,5,6]", "[1,2,3,[4,5,6]]", "[[[1,2,3],[4,5,6]]]"],
)
def test_nesting_must_follow_the_shape(data):
    with pytest.raises(Invalid, match="input 'x': expected"):
        read_data("FP32", [2, 3], data)


def assert_read_or_explained(tensors, body, json_length):
    signature = signature_of(tensors)
    try:
        envelope, decoded = RequestDecoder(signature).decode(body, json_length)
    except RequestError as error:
        assert len(error_body(error.code, str(error))) < 2000
        return
    assert {name: got.dtype for name, got in decoded.items()} == {n: t.dtype for n, t in tensors.items()}
    with contextlib.suppress(RequestError):
        ResponseEncoder("m", "1", signature).encode(envelope, decoded)


OPTIONS = {"id": "a", "outputs": [{"name": "t0"}], "parameters": {"timeout": 1, "priority": 1}}
SPLINTERS = [
    b"",
    b"[",
    b"]",
    b'"',
    b"\\",
    b",",
    b"-",
    b"0",
    b"1e999",
    b"NaN",
    b"\xff",
    b"\\ud800",
    b"9" * 5000,
]
ODD_VALUES = [None, True, -1, 0, 1.5, 2**64, 10**400, math.nan, "", "\ud800", "x" * 5000, [], [[]], {}]


@settings(seeded, max_examples=60)
@given(
    any_tensors, st.lists(st.sampled_from(FORMS), min_size=3, max_size=3), st.randoms(use_true_random=True)
)
def test_a_damaged_body_gives_only_a_request_error(tensors, forms, random):
    body, json_length = write_request(tensors, forms, **OPTIONS)
    for end in range(len(body)):
        with pytest.raises(Invalid):
            RequestDecoder(signature_of(tensors)).decode(body[:end], json_length)
        splinter, dropped = random.choice([*SPLINTERS, random.randbytes(2)]), random.randrange(3)
        grown = len(splinter) - dropped if end < (json_length or 0) else 0
        damaged = body[:end] + splinter + body[end + dropped :]
        assert_read_or_explained(tensors, damaged, json_length and json_length + grown)


def with_one_part_replaced(value, odd):
    yield odd
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        for changed in with_one_part_replaced(part, odd):
            copy = value.copy()
            copy[key] = changed
            yield copy


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("datatype", DTYPES)
def test_an_odd_value_in_any_field_gives_only_a_request_error(datatype, form):
    tensors = {"t0": np.full((2, 1), "a" if datatype == "BYTES" else 1, DTYPES[datatype])}
    body, json_length = write_request(tensors, [form], **OPTIONS)
    request, rest = json.loads(body[:json_length]), body[json_length or len(body) :]
    for odd in [*ODD_VALUES, 10**4000, -(10**4000)]:
        for changed in with_one_part_replaced(request, odd):
            text = json.dumps(changed).encode()
            assert_read_or_explained(tensors, text + rest, json_length and len(text))
