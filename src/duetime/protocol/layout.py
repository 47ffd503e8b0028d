"""One input as a request declares it, checked against the signature before any of its data is read."""

import math

from duetime.errors import Invalid, quoted
from duetime.protocol.features import as_sent, features_of
from duetime.tensors import DTYPES, MAX_RANK, Shape, Signature, TensorSpec

MAX_ELEMENTS = 2**31
MAX_EMPTY_SPAN = 2**20  # an empty tensor costs nothing to send, but its axes can size the model's outputs
MAX_SHOWN = 400  # characters of a request that a message repeats


class Layout:
    __slots__ = ("count", "dtype", "shape", "spec")

    def __init__(self, signature: Signature, name: str, datatype: str, shape: Shape) -> None:
        spec = signature.inputs.get(name)
        if signature.of_features:
            spec = as_sent(signature, name, datatype.upper(), shape)
        if spec is None and signature.is_open:
            if datatype.upper() not in DTYPES:
                raise Invalid(
                    f"input {quoted(name)}: expected one of {', '.join(DTYPES)}, got {quoted(datatype)}"
                )
            spec = TensorSpec(name, datatype.upper(), None)
        if spec is None:
            taken = shortened(listed(signature.inputs | features_of(signature)))
            raise Invalid(f"unknown input {quoted(name)}; the model takes {taken}")
        self.spec, self.shape, self.dtype = spec, shape, DTYPES[spec.datatype]
        if datatype.upper() != spec.datatype:
            raise self.mismatch(f"datatype {spec.datatype}", quoted(datatype))
        if len(shape) > MAX_RANK:
            raise self.mismatch(f"at most {MAX_RANK} axes", str(len(shape)))
        if any(length < 0 for length in shape):
            raise self.mismatch("a shape with no negative length", str(list(shape)))
        if not spec.accepts(shape):
            raise self.mismatch(f"shape {spec.listed_shape}", str(list(shape)))
        self.count = math.prod(shape)
        span, limit = (self.count, MAX_ELEMENTS) if self.count else (_free_span(shape, spec), MAX_EMPTY_SPAN)
        if span > limit:
            raise self.mismatch(f"a shape that spans at most {limit} elements", str(list(shape)))

    def mismatch(self, expected: str, got: str) -> Invalid:
        return Invalid(f"input {self.spec.name!r}: expected {shortened(expected)}, got {shortened(got)}")


def _free_span(shape: Shape, spec: TensorSpec) -> int:
    """The product of the lengths that the caller chose, zeros aside."""
    declared = spec.shape or (-1,) * len(shape)
    return math.prod(length or 1 for length, wanted in zip(shape, declared, strict=True) if wanted == -1)


def shortened(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}..."


def listed(specs: dict[str, TensorSpec]) -> str:
    return ", ".join(map(repr, specs)) or "none"
