"""Infer requests and answers as protobuf messages."""

from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from duetime.errors import Invalid, RequestError, quoted
from duetime.protocol.binary_tensors import read_binary, write_binary
from duetime.protocol.classification import classify
from duetime.protocol.grpc_schema import INFERENCE
from duetime.protocol.infer_request import (
    MAX_CACHED_LAYOUTS,
    MAX_ID_LENGTH,
    Envelope,
    Parameters,
    RequestDecoder,
    RequestedOutput,
    TensorParameters,
)
from duetime.protocol.infer_response import AnswerParameters, closed
from duetime.protocol.layout import Layout
from duetime.tensors import Shape, Signature, Tensor, Tensors, object_tensor

MAX_REPEATS_COUNTED = 1000
MAX_UNLISTED_OUTPUTS = 1024

InferRequest = INFERENCE["ModelInferRequest"]
_Response = INFERENCE["ModelInferResponse"]
_StreamResponse = INFERENCE["ModelStreamInferResponse"]

# Messages that are joined end to end merge, so an answer is built from parts, most of them made only once.
_STREAMED_RESPONSE, _ID, _RAW_OUTPUT = 2, 3, 6

_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


def parse(kind: Any, data: bytes | None) -> Any:
    """A message of the class `kind`. `data` is None for a call that ended without one."""
    if data is None:
        raise Invalid(f"the call holds no message; send one {kind.DESCRIPTOR.full_name}")
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise Invalid(
            f"the message cannot be decoded; send a protobuf {kind.DESCRIPTOR.full_name}, with text in UTF-8"
        ) from None


def claims_urgency(request: Any) -> bool:
    """Whether the request may win a place that others are refused."""
    parameters = request.parameters
    return "priority" in parameters or "timeout" in parameters


class GrpcCodec(RequestDecoder):
    """Reads and answers requests for one version. The checks that it inherits are those of HTTP."""

    def __init__(self, name: str, version: str, signature: Signature) -> None:
        super().__init__(signature)
        self._layouts: dict[tuple[str, str, Shape], Layout] = {}
        self._head: bytes = _Response(model_name=name, model_version=version).SerializeToString()
        self._name, self._version = name, version
        self._max_outputs = MAX_UNLISTED_OUTPUTS if signature.is_open else len(signature.outputs)
        self._all_outputs = [RequestedOutput(output) for output in signature.outputs]

    def decode_message(self, request: Any) -> tuple[Envelope[Any], Tensors]:
        inputs, raw = request.inputs, request.raw_input_contents
        if raw and len(raw) != len(inputs):
            raise Invalid(
                f"raw_input_contents: expected one entry for each of the {len(inputs)} inputs, got "
                f"{len(raw)}; send all of them raw, or all of them in contents"
            )
        tensors: Tensors = {}
        for index, given in enumerate(inputs):
            key = (given.name, given.datatype, tuple(given.shape[:]))
            layout = self._layouts.get(key) or self._new_layout(key)
            if "shared_memory_region" in given.parameters:
                raise layout.mismatch("its data in the message", "shared memory, which is not supported")
            if not raw:
                tensors[key[0]] = _read_contents(given.contents, layout)
            elif given.HasField("contents") and given.contents.ListFields():
                raise layout.mismatch("contents or raw_input_contents", "both")
            else:
                tensors[key[0]] = read_binary(raw[index], layout)
            if len(tensors) <= index:  # a repeat, and there may be millions more
                break
        if not len(inputs) == len(tensors) == self._input_count:
            names = [given.name for given in inputs[: len(tensors) + MAX_REPEATS_COUNTED]]
            tensors = self._completed(names, tensors)
        envelope: Envelope[Any] = Envelope([], request.id)
        if outputs := request.outputs:
            # One more than the model has is sure to hold a fault.
            envelope.outputs = [_requested(output) for output in outputs[: self._max_outputs + 1]]
        if parameters := request.parameters:
            envelope.parameters = Parameters(_whole(parameters, "timeout"), _whole(parameters, "priority"))
            envelope.parameters.local_only = _flag(parameters, "local_only")
        if outputs or parameters or envelope.id:
            self._check_options(envelope)
        return envelope, tensors

    def encode(
        self,
        envelope: Envelope[Any],
        tensors: Tensors,
        version: str = "",
        parameters: AnswerParameters | None = None,
    ) -> bytes:
        if self._signature.is_open:
            codec = GrpcCodec(self._name, self._version, closed(self._signature, envelope, tensors))
            return codec.encode(envelope, tensors, version, parameters)
        parts = [self._head]
        if parameters:
            parts.append(_origin(version, tuple(parameters.items())))
        if envelope.id:
            text = envelope.id.encode()
            parts += (_field_start(_ID, len(text)), text)
        for output in envelope.outputs or self._all_outputs:
            spec, tensor = self._signature.outputs[output.name], tensors[output.name]
            datatype = spec.datatype
            if output.parameters is not None and (classes := output.parameters.classification):
                datatype = "BYTES"
                tensor = classify(tensor, spec, classes, batch_axis=self._signature.batch_axis)
            data = write_binary(tensor)
            parts += (_listing(spec.name, datatype, tensor.shape), _field_start(_RAW_OUTPUT, len(data)), data)
        return b"".join(parts)

    def _new_layout(self, key: tuple[str, str, Shape]) -> Layout:
        layout = Layout(self._signature, *key)
        if len(self._layouts) >= MAX_CACHED_LAYOUTS:
            self._layouts.clear()
        self._layouts[key] = layout
        return layout


def streamed_answer(answer: bytes) -> bytes:
    return _field_start(_STREAMED_RESPONSE, len(answer)) + answer


def streamed_error(error: RequestError, request_id: str) -> bytes:
    """A stream has no status for each request, so the error's code leads its message."""
    response = _StreamResponse(error_message=f"{error.code}: {error}")
    response.infer_response.id = request_id[:MAX_ID_LENGTH]
    encoded: bytes = response.SerializeToString()
    return encoded


def _read_contents(contents: Any, layout: Layout) -> Tensor:
    datatype = layout.spec.datatype
    field = _CONTENTS.get(datatype)
    for used, _ in contents.ListFields():
        if used.name != field:
            raise layout.mismatch(f"{datatype} values in {field or 'raw_input_contents'}", used.name)
    values: Any = getattr(contents, field) if field else []
    if len(values) != layout.count:
        raise layout.mismatch(f"{layout.count} values for shape {list(layout.shape)}", str(len(values)))
    values = values[:]  # NumPy reads a list far faster than it reads protobuf's container
    if datatype == "BYTES":
        return object_tensor(_texts(values, layout) if layout.spec.text else values, layout.shape)
    if values and layout.dtype.kind in "iu" and layout.dtype.itemsize < 4:  # these travel as 32 bits
        allowed = np.iinfo(layout.dtype)
        for worst in (min(values), max(values)):
            if not allowed.min <= worst <= allowed.max:
                raise layout.mismatch(
                    f"values in the range of {datatype}", f"{worst} at index {values.index(worst)}"
                )
    return np.array(values, layout.dtype).reshape(layout.shape)


def _texts(elements: list[bytes], layout: Layout) -> list[str]:
    texts = []
    for index, element in enumerate(elements):
        try:
            texts.append(element.decode())
        except UnicodeDecodeError:
            raise layout.mismatch("UTF-8 text", f"other bytes in element {index}") from None
    return texts


def _requested(output: Any) -> RequestedOutput:
    parameters = output.parameters
    if not parameters:
        return RequestedOutput(output.name)
    options = TensorParameters(classification=_whole(parameters, "classification"))
    if "shared_memory_region" in parameters:
        options.shared_memory_region = parameters["shared_memory_region"].string_param
    return RequestedOutput(output.name, options)


def _whole(parameters: Any, name: str) -> int:
    if name not in parameters:
        return 0
    kind = parameters[name].WhichOneof("parameter_choice")
    if kind not in ("int64_param", "uint64_param"):
        raise Invalid(
            f"parameter {quoted(name)}: expected an int64_param or a uint64_param, got {kind or 'no value'}"
        )
    value: int = getattr(parameters[name], kind)
    return value


def _flag(parameters: Any, name: str) -> bool:
    if name in parameters and (kind := parameters[name].WhichOneof("parameter_choice")) != "bool_param":
        raise Invalid(f"parameter {quoted(name)}: expected a bool_param, got {kind or 'no value'}")
    return name in parameters and parameters[name].bool_param


@lru_cache(maxsize=1024)
def _origin(version: str, parameters: tuple[tuple[str, str | bool], ...]) -> bytes:
    fields = {name: {"bool_param" if value is True else "string_param": value} for name, value in parameters}
    encoded: bytes = _Response(model_version=version, parameters=fields).SerializeToString()
    return encoded


@lru_cache(maxsize=1024)
def _listing(name: str, datatype: str, shape: Shape) -> bytes:
    response = _Response(outputs=[{"name": name, "datatype": datatype, "shape": shape}])
    encoded: bytes = response.SerializeToString()
    return encoded


@lru_cache(maxsize=1024)
def _field_start(number: int, size: int) -> bytes:
    """What precedes `size` bytes in a field: its tag, and the size in groups of seven bits."""
    start = bytearray([number << 3 | 2])
    while size > 0x7F:
        start.append(size & 0x7F | 0x80)
        size >>= 7
    start.append(size)
    return bytes(start)
