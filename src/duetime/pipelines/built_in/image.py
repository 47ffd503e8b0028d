"""The `image` stage: JPEG, PNG or PPM files in, a resized and normalised tensor out."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from duetime.config.built_in_settings import ImageSettings
from duetime.config.units import format_size
from duetime.errors import Invalid, SetupError, TooLarge, needs_extra
from duetime.pipelines.built_in.base import BuiltIn, row_of
from duetime.pipelines.built_in.placement import Placement, fit
from duetime.tensors import DTYPES, Signature, Tensor, Tensors, TensorSpec, object_tensor

if TYPE_CHECKING:
    from duetime.pipelines.built_in.pictures import Picture

MAX_IMAGE_SIDE = 65_500  # the JPEG decoder's own; a PNG one pixel wide costs far more than its pixels
MAX_REQUEST_PIXELS = 2**28
MAX_OUTPUT_BYTES = 256 * 2**20


class ImageRuntime(BuiltIn):
    def __init__(self, settings: ImageSettings) -> None:
        if find_spec("PIL") is None:
            raise needs_extra("an image stage", "image")
        from duetime.pipelines.built_in import pictures

        self._settings = settings
        self._picture = pictures.Picture
        (width, height), channels = settings.size, 1 if settings.channels == "grey" else 3
        self._shape = (channels, height, width) if settings.layout == "chw" else (height, width, channels)
        self._dtype = DTYPES[settings.datatype]
        self._max_rows = MAX_OUTPUT_BYTES // (math.prod(self._shape) * self._dtype.itemsize)
        if not self._max_rows:
            raise SetupError(
                f"one {width}x{height} image is over {format_size(MAX_OUTPUT_BYTES)} as {settings.datatype}; "
                "lower size"
            )
        mean, std = (np.array(numbers).reshape(-1, 1, 1) for numbers in (settings.mean, settings.std))
        brightest = 255 if settings.rescale else 1
        self._scale, self._offset = (1 / brightest / std).astype(np.float32), (-mean / std).astype(np.float32)
        self._pad = np.empty((channels, 1, 1), self._dtype)
        self._normalise(np.array(settings.pad, np.uint8).reshape(-1, 1, 1), self._pad)
        outputs = [TensorSpec(settings.output, settings.datatype, (-1, *self._shape))]
        if settings.placement:
            outputs.append(TensorSpec(settings.placement, "FP32", (-1, len(Placement._fields))))
        self.signature = Signature([TensorSpec(settings.input, "BYTES", (-1,))], outputs)
        self.description = f"Pillow, to {width}x{height} {settings.channels.upper()}"
        self.sample = {settings.input: object_tensor([pictures.sample_jpeg(settings.max_pixels)], (1,))}

    def run(self, inputs: Tensors) -> Tensors:
        settings = self._settings
        waiting = self._read_headers(inputs[settings.input])
        output = np.empty((len(waiting), *self._shape), self._dtype)
        placements = np.empty((len(waiting), len(Placement._fields)), np.float32)
        for row, planes in enumerate(output if settings.layout == "chw" else output.transpose(0, 3, 1, 2)):
            with self._naming(row):
                placements[row] = self._draw(waiting.popleft(), planes)  # one at a time is in memory
        return {settings.output: output} | ({settings.placement: placements} if settings.placement else {})

    def _draw(self, picture: "Picture", planes: Tensor) -> Placement:
        settings = self._settings
        fitting = fit(picture.width, picture.height, settings)
        pixels = picture.pixels(fitting, settings).transpose(2, 0, 1)
        (left, top), (width, height) = fitting.at, fitting.size
        band = planes[:, top : top + height]
        for bar in planes[:, :top], planes[:, top + height :], band[..., :left], band[..., left + width :]:
            bar[...] = self._pad
        self._normalise(
            pixels[::-1] if settings.channels == "bgr" else pixels, band[..., left : left + width]
        )
        return fitting.placement((picture.width, picture.height), settings.size)

    def _normalise(self, pixels: Tensor, planes: Tensor) -> None:
        if self._settings.datatype == "UINT8":
            planes[...] = pixels
        elif self._offset.any():
            np.add(np.ascontiguousarray(pixels) * self._scale, self._offset, out=planes)
        else:
            np.multiply(np.ascontiguousarray(pixels), self._scale, out=planes)

    def _read_headers(self, files: Tensor) -> "deque[Picture]":
        """Every limit is checked before anything is decoded."""
        name, limit = self._settings.input, self._settings.max_pixels
        if len(files) > self._max_rows:
            raise TooLarge(
                f"{name!r}: {len(files)} images make a tensor of over {format_size(MAX_OUTPUT_BYTES)}; "
                f"send at most {self._max_rows} in one request"
            )
        pictures: deque[Picture] = deque()
        total = 0
        for row, file in enumerate(files):
            with self._naming(row):
                pictures.append(picture := self._picture(file))
                width, height = picture.width, picture.height
                if width * height > limit:
                    raise TooLarge(
                        f"the image is {width}x{height}, over the limit of {limit} pixels; "
                        "send a smaller one, or raise max_pixels"
                    )
                if max(width, height) > MAX_IMAGE_SIDE:
                    raise TooLarge(
                        f"the image is {width}x{height}, and a side may be at most {MAX_IMAGE_SIDE}; crop it"
                    )
                if (total := total + width * height) > MAX_REQUEST_PIXELS:
                    raise TooLarge(
                        f"the images so far have over {MAX_REQUEST_PIXELS} pixels; send fewer in one request"
                    )
        return pictures

    @contextmanager
    def _naming(self, row: int) -> Iterator[None]:
        try:
            yield
        except (Invalid, TooLarge) as error:
            raise type(error)(f"{row_of(self._settings.input, row)}: {error}") from None
