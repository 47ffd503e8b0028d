"""What an upstream's answer must be like before a caller is given it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from duetime.errors import Failed
from duetime.protocol.caller import binary_offsets, decode_answer
from duetime.tensors import DTYPES, Shape, Signature, Tensors, datatype_of

MAX_KNOWN = 256
MAX_KNOWN_JSON = 4096


@dataclass(frozen=True, slots=True)
class Expected:
    signature: Signature
    row_for_row: bool
    """Each output is known to have as many rows as the inputs."""
    classifies: bool
    """The upstream turns scores into classes, as only it has the labels."""
    version: str = ""
    digest: str = ""
    """With either of these, no other version will do."""

    def is_the_version(self, version: str | None, digest: str) -> bool:
        if self.digest and digest:
            return digest == self.digest
        return not self.version or version == self.version

    def rows(self, inputs: Tensors) -> int:
        return (next(iter(inputs.values())).shape or (1,))[0] if self.signature.batch_axis and inputs else 1

    def check(self, outputs: Tensors, named: Sequence[tuple[str, int]], asked_rows: int) -> Tensors:
        """The outputs that were asked for. Raises Failed."""
        specs, checked = self.signature.outputs, {}
        if self.signature.is_open and any(name not in outputs and name not in specs for name, _ in named):
            named = ()  # the caller's mistake, which the front end reports, must not count against it
        for name, classes in named or [(name, 0) for name in specs or outputs]:
            if (tensor := outputs.get(name)) is None:
                raise Failed(f"it has no output {name!r}")
            spec = specs.get(name)
            if spec is not None and not (classes and self.classifies and tensor.dtype.kind == "O"):
                if not spec.accepts(tensor.shape) and tensor.shape[-1:] == (1,):
                    tensor = tensor.reshape(tensor.shape[:-1])  # Triton and MLServer make a vector a column
                rows = (asked_rows,) if self.row_for_row else tensor.shape[:1]
                if (
                    tensor.dtype != DTYPES[spec.datatype]
                    or not spec.accepts(tensor.shape)
                    or tensor.shape[:1] != rows
                ):
                    got = f"{datatype_of(tensor)} {list(tensor.shape)}"
                    wanted = [*rows, *spec.listed_shape[1:]] if self.row_for_row else spec.listed_shape
                    raise Failed(f"output {name!r} is {got}, not {spec.datatype} {wanted}")
            checked[name] = tensor
        if not checked:
            raise Failed("it has no outputs")
        return checked


class AnswerReader:
    """Hot path: with binary numbers, an answer's JSON is always the same, so it is checked only once."""

    def __init__(self, expected: Expected) -> None:
        self._expected = expected
        self._known: dict[Hashable, tuple[list[tuple[str, Shape, np.dtype[Any], slice]], str | None]] = {}

    def read(
        self, body: bytes, json_length: bytes | None, named: tuple[tuple[str, int], ...], rows: int
    ) -> tuple[Tensors, str | None]:
        """The outputs, and the version that gave them. Raises Failed."""
        size = int(json_length) if json_length and len(json_length) < 9 and json_length.isdigit() else 0
        key = (body[:size], len(body), named, rows) if 0 < size <= MAX_KNOWN_JSON else None
        if (known := self._known.get(key)) is not None:
            return {
                name: np.ndarray(shape, dtype, body[part]) for name, shape, dtype, part in known[0]
            }, known[1]
        outputs, version = decode_answer(body, json_length)
        outputs = self._expected.check(outputs, named, rows)
        if key is not None and all(tensor.dtype.kind in "iuf" for tensor in outputs.values()):
            parts = binary_offsets(body[:size])
            if outputs.keys() <= parts.keys():
                if len(self._known) >= MAX_KNOWN:
                    self._known.clear()
                self._known[key] = (
                    [(name, t.shape, t.dtype, parts[name]) for name, t in outputs.items()],
                    version,
                )
        return outputs, version
