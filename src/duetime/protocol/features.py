"""The other tensors in which a model's features may come: any numeric datatype, or one for each feature."""

import difflib
from collections.abc import Collection, Iterable
from functools import lru_cache

import numpy as np

from duetime.errors import Invalid, quoted
from duetime.tensors import DTYPES, Shape, Signature, Tensor, Tensors, TensorSpec

NO_CATEGORY = "\0"  # the empty text may well be one
MAX_COMPARED = 100  # names that may be a misspelt feature


def are_features(specs: list[TensorSpec]) -> bool:
    """Whether inputs that another server lists could be those of one of our tree models."""
    is_matrix = len(specs) == 1 and len(specs[0].listed_shape) == 2 and specs[0].datatype != "BYTES"
    is_shaped = is_matrix or all(spec.shape == (-1,) for spec in specs)
    return is_shaped and all(spec.datatype in ("FP32", "FP64", "BYTES") for spec in specs)


@lru_cache(maxsize=16)  # it is asked for each tensor of a new shape
def features_of(signature: Signature) -> dict[str, TensorSpec]:
    """Each feature that has a name, as an input of its own."""
    if not signature.of_features:
        return {}
    first = next(iter(signature.inputs.values()))
    if first.shape == (-1,):
        return signature.inputs
    return {name: TensorSpec(name, first.datatype, (-1,)) for name in first.columns}


def as_stored(name: str) -> str:
    """LightGBM stores a name with underscores for its spaces."""
    return name.replace(" ", "_")


def as_sent(signature: Signature, name: str, datatype: str, shape: Shape) -> TensorSpec | None:
    """What to read a tensor as. None if it is neither an input nor a feature."""
    spec = signature.inputs.get(name)
    if spec is None or not spec.accepts(shape):
        features = features_of(signature)
        spec = features.get(name) or features.get(as_stored(name)) or spec
    if spec is None:
        return None
    is_number = spec.datatype != "BYTES" and datatype in DTYPES and datatype != "BYTES"
    is_column = spec.shape == (-1,) and shape[1:] == (1,)
    return TensorSpec(
        name, datatype if is_number else spec.datatype, (-1, 1) if is_column else spec.shape, text=spec.text
    )


def absent(name: str, given: Iterable[str], known: Collection[str], remedy: str, where: str = "") -> Invalid:
    others = [each[:200] for each in given if each not in known and as_stored(each) not in known]
    lowered = {each.lower(): each for each in others[:MAX_COMPARED]}
    close = difflib.get_close_matches(name.lower(), lowered, 1, 0.7)
    advice = f"is {quoted(lowered[close[0]])} meant to be it?" if close else remedy
    return Invalid(f"feature {quoted(name)} is absent{where}; {advice}")


def converted(tensor: Tensor, datatype: str) -> Tensor:
    if tensor.dtype == DTYPES[datatype]:
        return tensor
    if datatype == "FP64":
        return tensor.astype(np.float64)
    with np.errstate(over="ignore"):  # what is too large becomes an infinity, as it does in the libraries
        return tensor.astype(DTYPES[datatype])


class Features:
    """From the tensors that were sent to the model's own inputs."""

    def __init__(self, signature: Signature) -> None:
        self.specs = features_of(signature)
        first = next(iter(signature.inputs.values()))
        self.matrix = None if first.shape == (-1,) else first
        self._row_shape = tuple(first.listed_shape[1:])

    def inputs(self, tensors: Tensors) -> Tensors:
        if (matrix := self.matrix) is not None and (whole := tensors.get(matrix.name)) is not None:
            if len(tensors) == 1 and whole.shape[1:] == self._row_shape:
                return {matrix.name: converted(whole, matrix.datatype)}
            if matrix.name not in self.specs or whole.shape[1:] not in ((), (1,)):
                raise Invalid(
                    f"send either the matrix {matrix.name!r} or a tensor for each feature, not both"
                )
        if matrix is not None and not tensors:
            raise Invalid(
                f"input {matrix.name!r}: expected {matrix.datatype} {matrix.listed_shape}, but it is missing"
            )
        named = {name if name in self.specs else as_stored(name): each for name, each in tensors.items()}
        if len(named) < len(tensors):
            raise Invalid("a feature is given twice, with spaces and with underscores; send it once")
        columns: list[Tensor] = []
        for name, spec in self.specs.items():
            if name not in named:
                raise absent(name, (), (), "send a tensor for each, with NaN for a value that is missing")
            columns.append(converted(named[name].ravel(), spec.datatype))
            if len(columns[-1]) != len(columns[0]):
                raise Invalid(
                    f"input {name!r}: expected {len(columns[0])} rows, as {next(iter(self.specs))!r} has, "
                    f"got {len(columns[-1])}"
                )
        return self.of_columns(columns)

    def of_columns(self, columns: list[Tensor]) -> Tensors:
        if self.matrix is None:
            return dict(zip(self.specs, columns, strict=True))
        return {self.matrix.name: np.stack(columns, axis=1)}
