"""The classification extension: an output's highest values, as `value:index[:label]`."""

import math

import numpy as np

from duetime.errors import Invalid
from duetime.protocol.layout import shortened
from duetime.tensors import Tensor, TensorSpec, object_tensor

MAX_CLASS_RESULTS = 2**16  # of one output; each is written out while other requests wait


def check_classification(spec: TensorSpec, k: int) -> None:
    """Raises Invalid unless the output can give its `k` best classes. Zero asks for the plain tensor."""
    if k < 0:
        raise Invalid(
            f"output {spec.name!r}: expected a classification of 0 or more, got {shortened(str(k))}"
        )
    if k and spec.datatype == "BYTES":
        raise Invalid(
            f"output {spec.name!r} is BYTES, which has no scores; ask for it without classification"
        )


def classify(tensor: Tensor, spec: TensorSpec, k: int, *, batch_axis: bool) -> Tensor:
    """The `k` best of each row, or of the whole tensor if it has no batch axis. Raises Invalid for too many.

    Ties go to the lower index, and NaN comes last.
    """
    if tensor.dtype.kind == "O":
        return tensor  # an upstream has done it
    rows = tensor.shape[:1] if batch_axis else ()
    scores = tensor.reshape(math.prod(rows), math.prod(tensor.shape[len(rows) :]))
    k = min(k, scores.shape[1])
    if len(scores) * k > MAX_CLASS_RESULTS:
        raise Invalid(
            f"output {spec.name!r}: classification gives at most {MAX_CLASS_RESULTS} results, not "
            f"{len(scores) * k}; ask for fewer classes, or for the tensor itself"
        )
    is_float = scores.dtype.kind == "f"
    # Negation would wrap an unsigned integer and the lowest signed one. The complement reverses any order.
    best = np.argsort(-scores if is_float else ~scores, axis=1, kind="stable")[:, :k]
    values = np.take_along_axis(scores, best, axis=1)
    form = b"%f:%d" if is_float else b"%d:%d"  # six decimals, as Triton writes them
    labels = spec.labels or spec.classes
    results = []
    for value, index in zip(values.ravel().tolist(), best.ravel().tolist(), strict=True):
        result, label = form % (value, index), str(labels[index]) if index < len(labels) else ""
        results.append(b"%b:%b" % (result, label.encode()) if label else result)
    return object_tensor(results, (*rows, k))
