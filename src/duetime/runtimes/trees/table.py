"""A model's inputs, and the matrix that they make."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from duetime.errors import Failed
from duetime.runtimes.trees.facts import Facts, Label
from duetime.tensors import DTYPES, Tensor, Tensors, TensorSpec

INPUT = "input"


class Matrix:
    """Every feature is a number, so callers send the matrix itself."""

    def __init__(self, facts: Facts, name: str, datatype: str, *, wanted: str) -> None:
        self.specs = [TensorSpec(name, datatype, (-1, facts.width), columns=tuple(facts.names))]
        self._name, self._dtype = name, DTYPES[wanted]

    def __call__(self, inputs: Tensors) -> Tensor:
        return inputs[self._name].astype(self._dtype, copy=False)


class Columns:
    """Each feature is an input, and categories come by label: their codes differ from version to version."""

    def __init__(self, facts: Facts, datatype: str) -> None:
        self.specs: list[TensorSpec] = []
        self._names = facts.names or [f"f{column}" for column in range(facts.width)]
        self._dtype = DTYPES[datatype]
        self._codes: list[tuple[int, Mapping[Label, int]]] = []
        for column, name in enumerate(self._names):
            kind = datatype
            if (labels := facts.categories.get(column)) is not None:
                kind = "FP64" if labels and all(map(_fits_a_float, labels)) else "BYTES"
                keys = labels if kind == "FP64" else map(str, labels)
                self._codes.append((column, {label: code for code, label in enumerate(keys)}))
            self.specs.append(TensorSpec(name, kind, (-1,), text=kind == "BYTES"))

    def __call__(self, inputs: Tensors) -> Tensor:
        columns: list[Any] = [inputs[name] for name in self._names]
        for column, codes in self._codes:
            columns[column] = [codes.get(label, math.nan) for label in columns[column].tolist()]
        try:
            return np.array(columns, self._dtype).T
        except ValueError:
            raise Failed("the inputs differ in their number of rows") from None


def _fits_a_float(label: Label) -> bool:
    return isinstance(label, float) or (isinstance(label, int) and abs(label) <= 2**53)
