"""The codec reads exactly what a stock client's messages hold, and they read exactly what it writes."""

import contextlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.grpc import InferResult, service_pb2
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from duetime.errors import Invalid, Refused
from duetime.protocol.grpc_codec import GrpcCodec, InferRequest, parse, streamed_answer, streamed_error
from duetime.tensors import DTYPES, Signature, TensorSpec

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)

FIELDS = {
    "BOOL": "bool",
    "INT64": "int64",
    "UINT64": "uint64",
    "FP32": "fp32",
    "FP64": "fp64",
    "BYTES": "bytes",
}
ROW = np.float32([[1, 2]])
X = {"name": "x", "datatype": "FP32", "shape": [1, 2]}
RAW = {"inputs": [X], "raw_input_contents": [ROW.tobytes()]}


def tensors_of(datatype):
    elements = st.binary(max_size=200) if datatype == "BYTES" else None
    shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
    return arrays.arrays(DTYPES[datatype], shapes, elements=elements)


any_tensors = st.lists(st.sampled_from(list(DTYPES)).flatmap(tensors_of), min_size=1, max_size=3).map(
    lambda tensors: {f"t{index}": tensor for index, tensor in enumerate(tensors)}
)


def echo_codec(tensors):
    specs = [TensorSpec(name, np_to_triton_dtype(tensor.dtype), None) for name, tensor in tensors.items()]
    return GrpcCodec("echo", "7", Signature(specs, specs))


def written(tensors, typed=False, **fields):
    request = service_pb2.ModelInferRequest(**fields)
    for name, tensor in tensors.items():
        datatype = np_to_triton_dtype(tensor.dtype)
        entry = request.inputs.add(name=name, datatype=datatype, shape=tensor.shape)
        if typed:
            field = FIELDS.get(datatype, datatype.lower().rstrip("0123456789"))
            getattr(entry.contents, f"{field}_contents").extend(tensor.ravel().tolist())
        elif datatype == "BYTES" and tensor.size:
            request.raw_input_contents.append(serialize_byte_tensor(tensor).item())
        else:
            request.raw_input_contents.append(tensor.tobytes())
    return request.SerializeToString()


def decode(fields, datatype="FP32", text=False):
    signature = Signature(
        [TensorSpec("x", datatype, (-1, 2), text=text)], [TensorSpec("y", datatype, (-1, 2))]
    )
    message = service_pb2.ModelInferRequest(**fields).SerializeToString()
    return GrpcCodec("m", "1", signature).decode_message(parse(InferRequest, message))


@seeded
@given(any_tensors, st.booleans(), st.text(max_size=200))
def test_tensors_come_back_as_they_were_sent(tensors, typed, request_id):
    typed = typed and all(tensor.dtype != np.float16 for tensor in tensors.values())
    codec = echo_codec(tensors)
    envelope, inputs = codec.decode_message(parse(InferRequest, written(tensors, typed, id=request_id)))
    response = service_pb2.ModelInferResponse.FromString(codec.encode(envelope, inputs))
    assert (response.model_name, response.model_version, response.id) == ("echo", "7", request_id)
    for name, sent in tensors.items():
        for got in (inputs[name], InferResult(response).as_numpy(name)):
            assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
            np.testing.assert_array_equal(got, sent)


@seeded
@given(any_tensors, st.lists(st.tuples(st.integers(0, 10**6), st.binary(max_size=3)), min_size=1, max_size=3))
def test_a_damaged_message_is_read_or_invalid(tensors, edits):
    message = bytearray(
        written(tensors, outputs=[{"name": "t0"}], parameters={"timeout": {"int64_param": 9}})
    )
    for place, new in edits:
        start = place % len(message)
        message[start : start + 1] = new
    with contextlib.suppress(Invalid):
        echo_codec(tensors).decode_message(parse(InferRequest, bytes(message)))


@pytest.mark.parametrize("kind", ["int64_param", "uint64_param"])
def test_whole_numbers_may_be_signed_or_not(kind):
    envelope, _ = decode({**RAW, "parameters": {"timeout": {kind: 500}, "priority": {kind: 2}, "other": {}}})
    assert (envelope.parameters.timeout, envelope.parameters.priority) == (500, 2)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"inputs": [], "raw_input_contents": []}, "'x': expected FP32 .* missing"),
        ({"inputs": [X] * 3, "raw_input_contents": [ROW.tobytes()] * 3}, "expected once, got 3 times"),
        ({"inputs": [{**X, "name": "z"}]}, "unknown input 'z'"),
        ({"inputs": [{**X, "datatype": "BF16"}]}, "expected datatype FP32"),
        ({"inputs": [{**X, "shape": [-1, 2]}]}, "no negative length"),
        ({"inputs": [{**X, "shape": [2**62, 2]}]}, "spans at most"),
        ({"raw_input_contents": [b"1234"]}, "expected 8 bytes"),
        ({"raw_input_contents": [b"", b""]}, "one entry for each of the 1 inputs, got 2"),
        ({"raw_input_contents": []}, "expected 2 values .* got 0"),
        ({"inputs": [{**X, "contents": {"fp32_contents": [1, 2]}}]}, "got both"),
        (
            {"inputs": [{**X, "contents": {"fp64_contents": [1, 2]}}], "raw_input_contents": []},
            "in fp32_contents, got fp64_contents",
        ),
        ({"inputs": [{**X, "parameters": {"shared_memory_region": {"string_param": "r"}}}]}, "shared memory"),
        (
            {"outputs": [{"name": "y", "parameters": {"shared_memory_region": {"string_param": "r"}}}]},
            "shared",
        ),
        ({"outputs": [{"name": "y", "parameters": {"classification": {"int64_param": -1}}}]}, "0 or more"),
        ({"outputs": [{"name": "z"}]}, "unknown output 'z'"),
        ({"outputs": [{"name": "y"}] * 5}, "asked for twice"),
        ({"parameters": {"timeout": {"int64_param": -1}}}, "'timeout': expected 0 or more"),
        ({"parameters": {"priority": {"string_param": "1"}}}, "'priority': expected an int64_param"),
        ({"id": "x" * 1025}, "id: expected at most 1024"),
    ],
)
def test_a_bad_request_says_what_is_wrong(change, complaint):
    with pytest.raises(Invalid, match=complaint):
        decode(RAW | change)


@pytest.mark.parametrize(
    ("datatype", "contents", "complaint"),
    [
        ("INT8", {"int_contents": [0, 128]}, "range of INT8, got 128 at index 1"),
        ("INT16", {"int_contents": [-32769, 0]}, "range of INT16, got -32769 at index 0"),
        ("UINT8", {"uint_contents": [256, 0]}, "range of UINT8"),
        ("UINT16", {"uint_contents": [65536, 0]}, "range of UINT16"),
        ("FP16", {"fp32_contents": [1, 2]}, "FP16 values in raw_input_contents"),
        ("BYTES", {"bytes_contents": [b"", b"\xff"]}, "UTF-8 text, got other bytes in element 1"),
    ],
)
def test_contents_must_fit_their_datatype(datatype, contents, complaint):
    with pytest.raises(Invalid, match=complaint):
        decode({"inputs": [{**X, "datatype": datatype, "contents": contents}]}, datatype, text=True)


@pytest.mark.parametrize("message", [None, b"\xff", b"\x0a\x01\xff"], ids=["none", "cut", "not UTF-8"])
def test_what_is_not_a_request_is_invalid(message):
    with pytest.raises(Invalid, match=r"inference\.ModelInferRequest"):
        parse(InferRequest, message)


def test_a_stream_carries_answers_and_errors():
    tensors = {"t": np.arange(50_000)}
    codec = echo_codec(tensors)
    answer = codec.encode(*codec.decode_message(parse(InferRequest, written(tensors))))
    read = service_pb2.ModelStreamInferResponse.FromString
    assert read(streamed_answer(answer)).infer_response == service_pb2.ModelInferResponse.FromString(answer)
    failure = read(streamed_error(Refused("busy"), "a"))
    assert (failure.error_message, failure.infer_response.id) == ("refused: busy", "a")
