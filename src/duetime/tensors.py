"""Tensors and the signatures that describe them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[Any]
Tensors = dict[str, Tensor]
Shape = tuple[int, ...]

MAX_RANK = 32
LIGHTGBM, XGBOOST = "lightgbm", "xgboost"  # the platforms whose inputs are features

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "FP16": np.dtype(np.float16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "BYTES": np.dtype(object),
}
_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


@dataclass(frozen=True, slots=True)
class TensorSpec:
    name: str
    datatype: str
    shape: Shape | None
    """-1 marks an axis of any length. None is any rank."""
    axis_names: tuple[str | None, ...] = ()
    text: bool = False
    """BYTES elements are `str`, and so must be UTF-8. Otherwise they are `bytes`."""
    classes: tuple[int | str, ...] = ()
    """The class of each column, for a classifier's scores."""
    labels: tuple[str, ...] = ()
    """The lines of an output's label file."""
    columns: tuple[str, ...] = ()
    """The name of each column, for an input that is a table of features."""

    @property
    def listed_shape(self) -> list[int]:
        """The shape as the protocol lists it, which has no way to say "any rank"."""
        return [-1] if self.shape is None else list(self.shape)

    def axis_name(self, axis: int) -> str | None:
        return self.axis_names[axis] if axis < len(self.axis_names) else None

    def accepts(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            wanted in (-1, length) for wanted, length in zip(self.shape, shape, strict=True)
        )


class Signature:
    """A model's inputs and outputs by name, in the model's own order."""

    def __init__(
        self,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        *,
        batch_axis: bool = True,
        is_open: bool = False,
        of_features: bool = False,
    ) -> None:
        self.of_features = of_features
        """The inputs are one matrix of features, or a vector for each. They may come in other forms."""
        self.is_open = is_open
        """The model is another server's, and may have tensors that are not listed."""
        self.inputs = {spec.name: spec for spec in inputs}
        self.outputs = {spec.name: spec for spec in outputs}
        specs = [*self.inputs.values(), *self.outputs.values()]
        self.batch_axis = batch_axis and all(spec.shape and spec.shape[0] == -1 for spec in specs)
        """Whether every first axis counts rows. That alone does not make the rows independent."""


def datatype_of(tensor: Tensor) -> str:
    return _DATATYPES[tensor.dtype]


def object_tensor(elements: Sequence[bytes | str], shape: Shape) -> Tensor:
    """A BYTES tensor. NumPy's own string types would strip trailing zero bytes."""
    tensor = np.empty(len(elements), dtype=object)
    tensor[:] = elements
    return tensor.reshape(shape)
