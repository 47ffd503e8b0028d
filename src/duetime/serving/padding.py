"""Opt-in padding of the second axis, so that sequences of similar length can share a batch."""

import numpy as np

from duetime.config.settings import ModelSettings
from duetime.errors import SetupError
from duetime.tensors import DTYPES, Shape, Signature, Tensor, Tensors, TensorSpec


class Padding:
    def __init__(self, name: str, signature: Signature, settings: ModelSettings) -> None:
        self._multiple = settings.pad_to_multiple
        self._outputs = signature.outputs
        specs = [spec for spec in signature.inputs.values() if spec.shape and spec.shape[1:2] == (-1,)]
        self._fillers = {
            spec.name: _filler(name, spec, settings.pad_values.get(spec.name, 0)) for spec in specs
        }
        self._axis_name = specs[0].axis_name(1) if specs else None
        if unknown := settings.pad_values.keys() - self._fillers.keys():
            raise SetupError(
                f"model {name!r}: pad_values names {min(unknown)!r}, which is no input of variable length"
            )

    def shapes(self, inputs: Tensors) -> dict[str, Shape]:
        """The shapes of the inputs once padded."""
        length, padded = self._lengths(inputs)
        return {
            name: (t.shape[0], padded, *t.shape[2:])
            if padded != length and name in self._fillers
            else t.shape
            for name, t in inputs.items()
        }

    def pad(self, inputs: Tensors) -> Tensors:
        padded = dict(inputs)
        for name, shape in self.shapes(inputs).items():
            if shape != inputs[name].shape:
                padded[name] = np.full(shape, self._fillers[name])
                padded[name][:, : inputs[name].shape[1]] = inputs[name]
        return padded

    def trim(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        length, padded = self._lengths(inputs)
        if padded == length:
            return outputs
        trimmed = {}
        for name, tensor in outputs.items():
            axes = [
                axis
                for axis in self._sequence_axes(self._outputs[name])
                if tensor.shape[axis : axis + 1] == (padded,)
            ]
            index = tuple(slice(length if axis in axes else None) for axis in range(tensor.ndim))
            trimmed[name] = tensor[index] if axes else tensor
        return trimmed

    def _lengths(self, inputs: Tensors) -> tuple[int, int]:
        """The request's length, and that rounded up. A request of several lengths is left as it is."""
        lengths = {inputs[name].shape[1] for name in self._fillers}
        if len(lengths) != 1:
            return 0, 0
        length = lengths.pop()
        return length, -(-length // self._multiple) * self._multiple

    def _sequence_axes(self, output: TensorSpec) -> list[int]:
        named = [
            axis for axis, name in enumerate(output.axis_names) if axis and name and name == self._axis_name
        ]
        return named or ([1] if output.shape is None or output.shape[1:2] == (-1,) else [])


def _filler(model: str, spec: TensorSpec, value: float) -> Tensor:
    dtype = DTYPES[spec.datatype]
    if dtype.kind == "O":
        return np.array("" if spec.text else b"", dtype)
    with np.errstate(all="ignore"):
        filler = np.array(value).astype(dtype)
    if dtype.kind != "f" and filler != value:
        raise SetupError(
            f"model {model!r}: pad_values gives {value} for {spec.name!r}, which is {spec.datatype}"
        )
    return filler
