"""A value as JSON, and back, with nothing lost.

- A value is a list, with an item for each row.
- A float has the digits of its exact value as a double. NaN and infinity are strings, as in a request.
- Bytes are text if they are UTF-8, and else `{"base64": ...}`.
- An object stands in for a whole value that is redacted, or too large.
"""

import base64
import hashlib
import hmac
import math
from typing import Any

import msgspec
import numpy as np

from duetime.protocol.json_tensors import spell_non_finite
from duetime.tensors import DTYPES, Tensor, TensorSpec, datatype_of, object_tensor

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}


def written(tensor: Tensor, max_size: int, *, spelled: bool) -> object:
    """Unless it is `spelled`, which is slow, NaN and infinity stay floats."""
    if tensor.dtype.kind == "O":
        elements = tensor.ravel().tolist()
        if sum(map(len, elements)) > max_size:
            return summary(tensor)
        return _nested([_text(each) for each in elements], tensor)
    if tensor.nbytes > max_size:
        return summary(tensor)
    if spelled and tensor.dtype.kind == "f":
        return _nested(spell_non_finite(tensor.ravel().tolist()), tensor)
    return tensor.tolist()


def summary(tensor: Tensor) -> dict[str, Any]:
    """The digest is of the elements end to end, so that of one file is the file's own."""
    digest, size = hashlib.sha256(), 0
    for piece in tensor.ravel().tolist() if tensor.dtype.kind == "O" else [tensor.tobytes()]:
        digest.update(piece)
        size += len(piece)
    return {
        "datatype": datatype_of(tensor),
        "shape": list(tensor.shape),
        "size": size,
        "sha256": digest.hexdigest(),
    }


def redacted(tensor: Tensor, keyed: hmac.HMAC | None) -> dict[str, Any]:
    """Each row is hashed as its bytes, or else as the JSON that it would have had."""
    if keyed is None:
        return {"redacted": True}
    if tensor.dtype.kind == "O" and tensor.ndim == 1:
        rows = tensor.tolist()
    else:
        listed: Any = written(tensor, 2**63, spelled=True)
        rows = map(msgspec.json.encode, listed)
    hashes = []
    for row in rows:  # `hmac.digest` would let go of the GIL, and so cost two switches of thread
        own = keyed.copy()
        own.update(row)
        hashes.append(own.hexdigest())
    return {"redacted": True, "hmac": hashes}


def read(rows: object, spec: TensorSpec) -> Tensor:
    """Raises ValueError if they are not of that datatype and shape."""
    if not isinstance(rows, list):
        raise ValueError
    dtype, shape, elements = DTYPES[spec.datatype], [len(rows)], rows
    while elements and isinstance(elements[0], list):
        shape.append(len(elements[0]))
        if not all(isinstance(each, list) and len(each) == shape[-1] for each in elements):
            raise ValueError
        elements = [element for each in elements for element in each]
    if not elements:  # an empty list hides the axes within it
        shape += [max(length, 0) for length in spec.listed_shape[len(shape) :]]
    if not spec.accepts(tuple(shape)):
        raise ValueError
    if dtype.kind == "O":
        return object_tensor([_bytes(each) for each in elements], tuple(shape))
    return numbers(elements, dtype).reshape(shape)


def numbers(elements: list[Any], dtype: np.dtype[Any]) -> Tensor:
    """Raises ValueError."""
    if dtype.kind == "f" and str in set(map(type, elements)):
        elements = [float(each) if each in _NON_FINITE else each for each in elements]
    if not set(map(type, elements)) <= _TYPES[dtype.kind]:
        raise ValueError
    try:
        return np.array(elements, dtype)
    except OverflowError as error:
        raise ValueError from error


def is_same(old: object, new: object, tolerance: float) -> bool:
    """Of two values as they are written. Floats may differ by `tolerance`, times their size if over 1."""
    if old == new:
        return True
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(is_same(a, b, tolerance) for a, b in zip(old, new, strict=True))
    if isinstance(new, float) and isinstance(old, int | float):  # jq writes 1.0 as 1
        return math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance)
    return False


def _nested(elements: list[Any], like: Tensor) -> object:
    return elements if like.ndim == 1 else object_tensor(elements, like.shape).tolist()


def _text(element: bytes) -> str | dict[str, str]:
    try:
        return element.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(element).decode()}


def _bytes(element: object) -> bytes:
    match element:
        case str():
            return element.encode()
        case {"base64": str(text)}:
            return base64.b64decode(text, validate=True)
    raise ValueError
