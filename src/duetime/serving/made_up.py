"""Inputs invented from a signature, for warm-up."""

import math
from collections.abc import Iterator

import numpy as np

from duetime.tensors import DTYPES, Shape, Signature, Tensor, Tensors, TensorSpec, object_tensor

MAX_ELEMENTS = 2**24


def plain_inputs(signature: Signature) -> Iterator[Tensors]:
    """One-row requests to try, the likeliest to work first: zeros, then ones, at a few usual sizes."""
    tried = []
    for length, side in ((16, 224), (1, 64), (128, 640)):
        shapes = {name: _shape(spec, length, side) for name, spec in signature.inputs.items()}
        if shapes not in tried and sum(map(math.prod, shapes.values())) <= MAX_ELEMENTS:
            tried.append(shapes)
            for value in (0, 1):
                yield {
                    name: _tensor(signature.inputs[name], np.full(shape, value))
                    for name, shape in shapes.items()
                }


def varied_rows(signature: Signature, like: Tensors, *, wide: bool) -> list[Tensors]:
    """Three unlike one-row requests. The middle one is far larger, to move any statistic of the batch.

    Wide values are signed and large. Narrow ones stay from 0 to 1, which even a mask or an index accepts.
    """
    random = np.random.default_rng(0)
    rows = []
    values: Tensor
    for row, scale in enumerate((1, 50, 2)):
        inputs = {}
        for name, spec in signature.inputs.items():
            shape = like[name].shape
            if DTYPES[spec.datatype].kind == "f":
                values = (
                    random.normal(0, scale, shape) if wide else random.uniform(0.1, 1, shape) * scale / 50
                )
            elif wide or spec.datatype == "BYTES":
                values = random.integers(row, 2 * scale + 3, shape)
            else:
                values = random.integers(0, 2, shape) if row == 2 else np.full(shape, row)
            inputs[name] = _tensor(spec, values)
        rows.append(inputs)
    return rows


def _shape(spec: TensorSpec, length: int, side: int) -> Shape:
    declared = spec.listed_shape
    is_image = len(declared) == 4
    guesses = (
        [1, side if declared[-1] in (1, 3) else 3, side, side] if is_image else [1] + [length] * len(declared)
    )
    return tuple(guess if axis == -1 else axis for axis, guess in zip(declared, guesses, strict=False))


def _tensor(spec: TensorSpec, values: Tensor) -> Tensor:
    if spec.datatype != "BYTES":
        return values.astype(DTYPES[spec.datatype])
    texts = [str(value) for value in values.flat]
    return object_tensor(texts if spec.text else [text.encode() for text in texts], values.shape)
