"""Bilinear resizing as OpenCV does it, from the four nearest pixels. Pillow's always averages over more."""

import numpy as np

from duetime.pipelines.built_in.placement import Box
from duetime.tensors import Tensor

BAND_BYTES = 2**17  # of a frame at a time, so that the floats made from them stay in the processor's cache


def sampled(frame: Tensor, part: Box, size: tuple[int, int]) -> Tensor:
    """UINT8, from [height, width, channels] to the same. Only the rows that it needs are read."""
    (height, width, channels), (across, down) = frame.shape, size
    above, below, to_below = _neighbours(part[1], part[3], down, height)
    left, right, to_right = _neighbours(part[0], part[2], across, width)
    # A row comes out one channel after another, which is the order that most models want.
    left, right = ((each * channels + np.arange(channels)[:, None]).ravel() for each in (left, right))
    to_right = np.tile(to_right, channels)
    mixes_rows, mixes_columns = to_below.any(), to_right.any()
    rows, output = frame.reshape(height, -1), np.empty((down, channels * across), np.uint8)
    step = max(1, BAND_BYTES // (max(width, across) * channels))
    for band in (slice(start, start + step) for start in range(0, down, step)):
        tall = rows[above[band]]
        if mixes_rows:
            tall = _mixed(tall, rows[below[band]], to_below[band, None])
        wide = tall.take(left, axis=1, mode="wrap")  # the mode that checks least
        if mixes_columns:
            wide = _mixed(wide, tall.take(right, axis=1, mode="wrap"), to_right)
        output[band] = wide + 0.5 if mixes_rows or mixes_columns else wide
    return output.reshape(down, channels, across).transpose(0, 2, 1)


def _neighbours(start: float, end: float, count: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each new pixel, the old ones on either side of its centre, and how far it is towards the second."""
    centres = np.clip(start + (np.arange(count) + 0.5) * ((end - start) / count) - 0.5, 0, length - 1)
    first = centres.astype(np.intp)
    return first, np.minimum(first + 1, length - 1), (centres - first).astype(np.float32)


def _mixed(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    first = first.astype(np.float32, copy=False)
    mixed: Tensor = second - first
    mixed *= share
    mixed += first
    return mixed
