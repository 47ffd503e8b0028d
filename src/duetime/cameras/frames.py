"""A frame as a pipeline's request, and the pipeline's values as a camera has them."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from duetime.cameras.messages import Brief, Picture
from duetime.cameras.verdicts import as_json
from duetime.config.camera_settings import CameraSettings
from duetime.config.pipeline_settings import PipelineSettings
from duetime.config.units import format_size
from duetime.errors import Failed, RequestError, SetupError
from duetime.pipelines.defaults import rows_of
from duetime.protocol.infer_response import texts_of
from duetime.request import Request
from duetime.serving.ladder import row_of
from duetime.serving.version import Target
from duetime.tensors import Signature, Tensors, TensorSpec, object_tensor

MAX_ELEMENTS = 2**14  # in the outputs of one verdict
MAX_OUTPUTS = 256 * 2**10  # bytes of JSON


class Form:
    """How a camera's frames are given to its pipeline."""

    def __init__(self, camera: CameraSettings, pipeline: PipelineSettings, working_ns: int) -> None:
        """Raises SetupError for a constant of the wrong type."""
        self._input = camera.input
        datatype, shape = pipeline.inputs[camera.input]
        height, width = (None if side == -1 else side for side in shape[1:3] or (-1, -1))
        self.brief = Brief(camera.source, working_ns, width, height, as_ppm=datatype == "BYTES")
        specs = {name: TensorSpec(name, *pipeline.inputs[name]) for name in camera.constants}
        try:
            self._constants = rows_of(camera.constants, specs, "constant")
        except SetupError as error:
            raise SetupError(f"[cameras.{camera.name}]: {error}") from None

    def inputs(self, picture: Picture, pixels: bytes) -> Tensors:
        if self.brief.as_ppm:
            frame = object_tensor([pixels], (1,))
        else:
            frame = np.frombuffer(pixels, np.uint8).reshape(1, picture.height, picture.width, 3)
        return {self._input: frame, **self._constants}


class Frame(Request):
    """It is counted like any request. `on_end` gets its outputs or its error, unless it is given up."""

    __slots__ = ("_on_end", "_target", "error", "id")

    error: RequestError
    """Set once it has failed. A decision log reads it, and the id."""

    def __init__(
        self,
        frame_id: str,
        target: Target,
        inputs: Tensors,
        picture: Picture,
        on_end: "Callable[[Frame, msgspec.Raw | RequestError], None]",
    ) -> None:
        super().__init__(inputs, picture.size, picture.captured_ns, target.model.budget_ns, 0)
        self.id, self._target, self._on_end = frame_id, target, on_end

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        try:
            record = record_of(self._target.model.signature, outputs)
        except RequestError as error:
            self.fail(Failed(str(error)))
        else:
            self._target.answered(self, outputs, self.arrival_ns, queue_ns, run_ns)
            self._on_end(self, record)

    def fail(self, error: RequestError) -> None:
        self.error = error
        self._target.failed(error, self.arrival_ns)
        self._on_end(self, error)

    def give_up(self, error: RequestError) -> None:
        self.error = error
        self._target.model.cancel(self)
        self._target.failed(error, self.arrival_ns)


def record_of(signature: Signature, outputs: Tensors) -> msgspec.Raw:
    if sum(tensor.size for tensor in outputs.values()) <= MAX_ELEMENTS:
        values = {}
        for name, tensor in outputs.items():
            if tensor.dtype.kind == "O":
                tensor = object_tensor(texts_of(name, tensor), tensor.shape)
            rows = (tensor[:, 0] if signature.outputs[name].shape == (-1, 1) else tensor).tolist()
            values[name] = rows[0] if len(rows) == 1 else rows
        if len(record := as_json(values)) <= MAX_OUTPUTS:
            return record
    limits = f"{MAX_ELEMENTS} elements or {format_size(MAX_OUTPUTS)}"
    raise Failed(f"the outputs are over {limits}, too much for a verdict; add a stage that sums them up")


def check_fail_safe(camera: CameraSettings, signature: Signature) -> None:
    """It is sent as it is written, so it must have a result's form. Raises SetupError."""
    for name, spec in signature.outputs.items():
        value: Any = camera.fail_safe[name]
        declared = [] if spec.shape == (-1, 1) else spec.listed_shape[1:]
        if value == [] and (declared or spec.shape is None):
            continue
        try:
            row = row_of(value, spec, "fail_safe")
        except SetupError as error:
            raise SetupError(f"[cameras.{camera.name}]: {error}") from None
        if spec.shape is not None and np.shape(value) != (row.shape if declared else ()):
            form = f"[], or a list of shape {declared}" if declared else "one value, and not a list"
            raise SetupError(f"[cameras.{camera.name}]: its fail_safe for {name!r} must be {form}")
