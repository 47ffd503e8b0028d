"""Where a frame lies in a model's input, for each `fit`, and the way back from one to the other."""

import math
from typing import NamedTuple

import numpy as np

from duetime.config.built_in_settings import ImageSettings
from duetime.tensors import Tensor

Box = tuple[float, float, float, float]


class Placement(NamedTuple):
    """A row of the `placement` value. The frame's x is at `x * scale_x + offset_x` in the input."""

    frame_width: float
    frame_height: float
    input_width: float
    input_height: float
    scale_x: float
    scale_y: float
    offset_x: float
    offset_y: float

    def to_frame(self, corners: Tensor) -> Tensor:
        """Rows of x1, y1, x2, y2 in the input's pixels become the frame's own, clipped to it."""
        points = (corners.reshape(-1, 2) - (self.offset_x, self.offset_y)) / (self.scale_x, self.scale_y)
        return np.clip(points, 0, (self.frame_width, self.frame_height)).astype(np.float32).reshape(-1, 4)


class Fitting(NamedTuple):
    """That `part` of the frame is resized to `size`, and put with its top left corner `at` a pixel."""

    part: Box
    size: tuple[int, int]
    at: tuple[int, int] = (0, 0)

    def placement(self, frame: tuple[int, int], whole: tuple[int, int]) -> Placement:
        left, top, right, bottom = self.part
        x, y = self.size[0] / (right - left), self.size[1] / (bottom - top)
        return Placement(*frame, *whole, x, y, self.at[0] - left * x, self.at[1] - top * y)


def fit(width: int, height: int, settings: ImageSettings) -> Fitting:
    if settings.fit == "letterbox":
        return _letterbox(width, height, settings)
    part = _centre(width, height, settings) if settings.fit == "crop" else (0, 0, width, height)
    return Fitting(part, settings.size)


def _centre(width: int, height: int, settings: ImageSettings) -> Box:
    """What resizing the whole and then cropping would keep, rounded as torchvision and timm round it."""
    out_width, out_height = settings.size
    whole_width, whole_height = (math.floor(side / settings.crop_share) for side in settings.size)
    if width * whole_height > height * whole_width:
        whole_width = width * whole_height // height
    else:
        whole_height = height * whole_width // width
    left, top = round((whole_width - out_width) / 2), round((whole_height - out_height) / 2)
    x, y = width / whole_width, height / whole_height
    return left * x, top * y, (left + out_width) * x, (top + out_height) * y


def _letterbox(width: int, height: int, settings: ImageSettings) -> Fitting:
    """Ultralytics rounds the sides, and gives an odd pixel of padding to the far edge. YOLOX rounds down."""
    out_width, out_height = settings.size
    scale = min(out_width / width, out_height / height)
    across, down = (
        max(1, math.floor(side * scale) if settings.top_left else round(side * scale))
        for side in (width, height)
    )
    at = (0, 0) if settings.top_left else ((out_width - across) // 2, (out_height - down) // 2)
    return Fitting((0, 0, width, height), (across, down), at)
