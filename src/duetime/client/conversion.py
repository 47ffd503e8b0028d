"""A caller's values, as the tensors that a model takes. No value changes, except by rounding to a float."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from duetime.errors import Invalid, one_line, quoted
from duetime.protocol.caller import Takes
from duetime.protocol.features import NO_CATEGORY, absent, as_stored
from duetime.tensors import DTYPES, Tensor

Inputs = Mapping[str, ArrayLike] | ArrayLike

_DATATYPES = {(dtype.kind, dtype.itemsize): datatype for datatype, dtype in DTYPES.items()}
_EXACT_IN_FLOAT = 2**53


def convert_inputs(inputs: Inputs, takes: Takes) -> list[tuple[str, str, Tensor]]:
    """An input that the model does not list goes as it is: some servers list none."""
    datatypes = takes.inputs
    if takes.features and hasattr(inputs, "iloc") and hasattr(inputs, "columns"):
        inputs, datatypes = _by_name(inputs, takes.features), takes.features
    elif not isinstance(inputs, Mapping):
        if len(datatypes) != 1:
            raise Invalid(f"the model lists the inputs {list(datatypes)}; give a dict from names to arrays")
        inputs = dict.fromkeys(datatypes, inputs)
    tensors = []
    for name, value in inputs.items():
        try:
            datatype = datatypes.get(name) or _own_datatype(np.asarray(value))
            tensors.append((name, datatype, _convert(value, datatype)))
        except (ValueError, OverflowError) as error:
            raise Invalid(f"input {name!r}: {one_line(error)}") from None
    return tensors


def _by_name(frame: Any, features: dict[str, str]) -> dict[str, Tensor]:
    """As a matrix, a pandas frame with its columns in another order would get wrong answers."""
    places = {as_stored(str(title)): at for at, title in enumerate(frame.columns)}
    places |= {str(title): at for at, title in enumerate(frame.columns)}
    columns = {}
    for name, datatype in features.items():
        if name not in places:
            raise absent(name, map(str, frame.columns), features, "add that column, or give frame.to_numpy()")
        column = frame.iloc[:, places[name]]
        columns[name] = np.asarray(column)
        if datatype == "BYTES" or columns[name].dtype.kind == "O":
            missing = NO_CATEGORY if datatype == "BYTES" else np.nan
            columns[name] = columns[name].astype(object)
            columns[name][np.asarray(column.isna())] = missing
    return columns


def _own_datatype(array: Tensor) -> str:
    if array.dtype.kind in "OSUT":
        return "BYTES"
    return _DATATYPES.get((array.dtype.kind, array.dtype.itemsize), "FP64")


def _convert(value: Any, datatype: str) -> Tensor:
    dtype = DTYPES.get(datatype)
    if dtype is None:
        raise ValueError(f"the model takes {quoted(datatype)}, which NumPy lacks; give it another input type")
    if dtype.kind == "O":
        strings = np.asarray(value, object)  # NumPy's own string types would strip trailing zero bytes
        _check_elements(strings, (str, bytes), "str or bytes elements, in rows of one length")
        return strings
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "O":
        _check_elements(array, (numbers.Real, np.bool_), f"numbers for {datatype}")
    elif array.dtype.kind not in "biuf":
        raise ValueError(f"expected numbers for {datatype}, got an array of {array.dtype}")
    if dtype.kind == "f":
        return _rounded(array, datatype)
    if array.dtype.kind == "f" and isinstance(value, list | tuple) and (abs(array) >= _EXACT_IN_FLOAT).any():
        array = np.asarray(value, object)  # NumPy makes floats of some lists of large integers
    return _exact(array, datatype)


def _check_elements(array: Tensor, kinds: tuple[type, ...], expected: str) -> None:
    for element in array.flat:
        if not isinstance(element, kinds):
            raise ValueError(f"expected {expected}, got {type(element).__name__}")


def _rounded(array: Tensor, datatype: str) -> Tensor:
    with np.errstate(over="ignore", under="ignore"):
        result = array.astype(DTYPES[datatype])
    infinite = np.isinf(result)
    if infinite.any() and (overflowed := infinite & (result != array)).any():
        raise ValueError(f"expected values in the range of {datatype}, got {array[overflowed][0]}")
    return result


def _exact(array: Tensor, datatype: str) -> Tensor:
    dtype = DTYPES[datatype]
    if array.size:
        with np.errstate(invalid="ignore"):
            if array.dtype.kind in "fO" and (fractional := np.asarray(array % 1 != 0, bool)).any():
                raise ValueError(f"expected whole numbers for {datatype}, got {array[fractional][0]}")
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise ValueError(f"expected values in the range of {datatype}, got {extreme}")
    return array.astype(dtype)
