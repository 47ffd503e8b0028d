"""Which requests may share a batch: those whose rows have the same shapes, and so the same lane."""

import math

from duetime.errors import Invalid
from duetime.scheduling.work import Lane, Workload
from duetime.serving.padding import Padding
from duetime.tensors import Signature, Tensors


class Grouping:
    def __init__(
        self, signature: Signature, workload: Workload, max_batch: int, padding: Padding | None
    ) -> None:
        self.by_rows = False  # whether the model's rows are known to be independent
        self._names = list(signature.inputs)
        self._workload = workload
        self._max_batch = max_batch
        self._padding = padding
        self._ties = _ties(signature)
        self._one_shape = all(spec.shape and -1 not in spec.shape[1:] for spec in signature.inputs.values())
        self._only_lane: Lane | None = None

    def lane(self, inputs: Tensors) -> tuple[Lane, int]:
        """The lane of a request, and the rows that it counts for. Raises Invalid if its inputs disagree."""
        if not self.by_rows:
            return self._alone(inputs)
        for first, other, axis in self._ties:
            expected, got = inputs[first].shape[axis], inputs[other].shape[axis]
            if got != expected:
                what = f"length {expected} on axis {axis}" if axis else f"{expected} rows"
                raise Invalid(f"input {other!r}: expected {what}, as {first!r} has, got {got}")
        rows = len(inputs[self._names[0]])
        if not rows:
            return self._alone(inputs)
        if self._only_lane is not None:
            return self._only_lane, rows
        shapes = self._padding.shapes(inputs) if self._padding else {n: t.shape for n, t in inputs.items()}
        row_shapes = tuple(shapes[name][1:] for name in self._names)
        lane = self._workload.lane(row_shapes, sum(map(math.prod, row_shapes)), self._max_batch)
        if self._one_shape:
            self._only_lane = lane
        return lane, rows

    def _alone(self, inputs: Tensors) -> tuple[Lane, int]:
        shapes = ("alone", *(inputs[name].shape for name in self._names))
        return self._workload.lane(shapes, sum(tensor.size for tensor in inputs.values()), max_rows=1), 1


def _ties(signature: Signature) -> list[tuple[str, str, int]]:
    """Pairs of inputs that must be equally long on an axis: the first axis, and any that they name alike."""
    firsts: dict[tuple[int, str | None], str] = {}
    ties = []
    for spec in signature.inputs.values():
        for axis in range(len(spec.shape or ())):
            if axis == 0 or spec.axis_name(axis):
                first = firsts.setdefault((axis, spec.axis_name(axis) if axis else None), spec.name)
                if first != spec.name:
                    ties.append((first, spec.name, axis))
    return ties
