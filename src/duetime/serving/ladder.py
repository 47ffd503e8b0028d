"""What answers when no place can: a smaller local model, and then a declared default."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from duetime.errors import SetupError, Unavailable, one_line
from duetime.request import Answerer, Forecast, Origin, Request
from duetime.serving.refit import misfit, refit
from duetime.tensors import DTYPES, Signature, Tensor, Tensors, TensorSpec, datatype_of

_KINDS = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "O": "U"}  # the values that each kind of output takes


class Fallback:
    """It gets those of the inputs that it takes. Raises SetupError if it cannot stand in."""

    def __init__(self, model: Answerer, signature: Signature) -> None:
        if difference := misfit(model.signature, signature, is_fallback=True):
            raise SetupError(f"its fallback {model.name!r} {difference}")
        self._model = model
        self._origin = Origin("fallback", degraded=True, model=model.name)

    @property
    def ready(self) -> bool:
        return self._model.ready

    def forecast(self, now_ns: int, request: Request) -> Forecast:
        inputs = refit(request.inputs, self._model.signature)
        if inputs is None:
            return Forecast(0, 0, 0)
        return self._model.forecast(now_ns, Request(inputs, 0, request.arrival_ns, request.budget_ns, 0))

    def submit(self, request: Request) -> None:
        inputs, signature = refit(request.inputs, self._model.signature), self._model.signature
        if inputs is None or any(name not in signature.outputs for name, _ in request.terms().outputs):
            request.fail(Unavailable(f"the fallback {self._model.name!r} does not take this request"))
        else:
            request.inputs, request.origin = inputs, self._origin
            self._model.submit(request)

    def cancel(self, request: Request) -> None:
        self._model.cancel(request)


class Default:
    """Each value is for one row, and is repeated for the rest. Raises SetupError if they do not suit."""

    def __init__(self, values: Mapping[str, Any], signature: Signature) -> None:
        if not signature.outputs:
            raise SetupError("its upstream lists no tensors, so its default cannot be given a type")
        if values.keys() != signature.outputs.keys():
            listed = ", ".join(map(repr, signature.outputs))
            raise SetupError(f"its default must give each of its outputs, {listed}, and no others")
        self._specs = signature.outputs
        self._rows = {name: row_of(values[name], spec) for name, spec in signature.outputs.items()}
        self._counted = next((name for name, spec in signature.inputs.items() if _has_rows(spec)), None)

    def __call__(self, request: Request) -> Tensors:
        request.rows = rows = (request.inputs[self._counted].shape or (1,))[0] if self._counted else 1
        return {
            name: np.broadcast_to(row, (rows, *row.shape)) if _has_rows(self._specs[name]) else row
            for name, row in self._rows.items()
        }


def _has_rows(spec: TensorSpec) -> bool:
    return spec.listed_shape[:1] == [-1]


def row_of(value: Any, spec: TensorSpec, key: str = "default") -> Tensor:
    dtype, declared = DTYPES[spec.datatype], spec.listed_shape[_has_rows(spec) :]
    try:
        given = np.array(value)
        if given.dtype.kind not in _KINDS[dtype.kind]:
            raise ValueError(f"it holds {'text' if given.dtype.kind == 'U' else datatype_of(given)} values")
        with np.errstate(over="raise"):
            row = given.astype(dtype)
        if dtype.kind in "iu" and row.tolist() != given.tolist():
            raise ValueError("it is out of range")
        if spec.shape is None:
            return row
        if row.ndim == len(declared) + 1 and len(row) == 1:  # written as a batch of one
            row = row[0, ...]
        own = (1,) * (len(declared) - row.ndim) + row.shape
        if len(own) != len(declared) or any(
            a not in (-1, b) and b != 1 for a, b in zip(declared, own, strict=True)
        ):
            raise ValueError(f"its shape is {list(given.shape)}")
        return np.broadcast_to(row, [b if a == -1 else a for a, b in zip(declared, own, strict=True)])
    except (ValueError, FloatingPointError, KeyError) as error:
        wanted = f"one row of {spec.datatype} {spec.listed_shape}"
        raise SetupError(
            f"its {key} for {spec.name!r} must be {wanted}, but {one_line(error, 100)}"
        ) from None
