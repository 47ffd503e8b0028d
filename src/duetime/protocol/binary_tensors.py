"""Tensor data as bytes: little-endian and row-major, with a 4-byte length before each BYTES element."""

import struct

import numpy as np

from duetime.protocol.layout import Layout
from duetime.tensors import Tensor, object_tensor

_LENGTH = struct.Struct("<I")


def read_binary(data: bytes, layout: Layout) -> Tensor:
    if layout.dtype.kind == "O":
        return object_tensor(_read_elements(data, layout), layout.shape)
    size = layout.count * layout.dtype.itemsize
    if len(data) != size:
        raise layout.mismatch(f"{size} bytes for shape {list(layout.shape)}", str(len(data)))
    if layout.dtype.kind == "b":  # any byte but 0 and 1 in a bool is undefined behaviour for a runtime
        return np.ndarray(layout.shape, np.uint8, data).astype(np.bool_)
    return np.ndarray(layout.shape, layout.dtype, data)


def write_binary(tensor: Tensor) -> bytes:
    if tensor.dtype.kind != "O":
        return tensor.tobytes()
    elements = (element.encode() if isinstance(element, str) else element for element in tensor.flat)
    return b"".join(_LENGTH.pack(len(element)) + element for element in elements)


def _read_elements(data: bytes, layout: Layout) -> list[bytes | str]:
    expected = f"{layout.count} elements for shape {list(layout.shape)}"
    elements: list[bytes | str] = []
    end = 0
    for index in range(layout.count):
        start = end + _LENGTH.size
        if start > len(data):
            raise layout.mismatch(expected, f"data that ends after {index}")
        (length,) = _LENGTH.unpack_from(data, end)
        end = start + length
        if end > len(data):
            raise layout.mismatch(
                f"{length} bytes for element {index}, as its prefix says", str(len(data) - start)
            )
        try:
            elements.append(data[start:end].decode() if layout.spec.text else data[start:end])
        except UnicodeDecodeError:
            raise layout.mismatch("UTF-8 text", f"other bytes in element {index}") from None
    if end != len(data):
        raise layout.mismatch(expected, f"{len(data) - end} more bytes after them")
    return elements
