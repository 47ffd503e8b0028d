"""Reads what a detector gives for one frame, in each `format`, as boxes that score well enough."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from duetime.config.built_in_settings import BoxesSettings
from duetime.errors import Failed
from duetime.pipelines.built_in.placement import Placement
from duetime.tensors import Tensor

SCORE_SLACK = 0.1  # a quantised model's scores stray a little outside 0 to 1
YOLOX_STRIDES = ((8, 16, 32), (8, 16, 32, 64))


class Candidates(NamedTuple):
    corners: Tensor
    """Rows of x1, y1, x2, y2, in the input's pixels."""
    scores: Tensor
    classes: Tensor


def candidates(settings: BoxesSettings, given: Sequence[Tensor], placement: Placement | None) -> Candidates:
    """`given` is one row of each of `settings.tensors`. What has NaN or infinity in its score is left out."""
    first, *others = (tensor.astype(np.float32, copy=False) for tensor in given)
    if settings.format == "yolov8":
        chosen, scores, classes = _best_classes(first[4:].T, settings)
        boxes = first[:4, chosen].T
    elif settings.format in ("yolov5", "yolox"):
        likely = _passing(first[:, 4], settings)  # no class can score more than the objectness
        chosen, scores, classes = _best_classes(first[likely, 5:] * first[likely, 4:5], settings)
        boxes = first[likely[chosen], :4]
        if settings.format == "yolox":
            assert placement is not None
            cells = _cells(int(placement.input_width), int(placement.input_height), len(first))
            cell, stride = np.hsplit(cells[likely[chosen]], [2])
            boxes = np.hstack([boxes[:, :2] + cell, np.exp(boxes[:, 2:])]) * stride
    elif settings.format == "end_to_end":
        chosen = _passing(first[:, 4], settings)
        boxes, scores, classes = first[chosen, :4], first[chosen, 4], first[chosen, 5]
    elif settings.classes:
        chosen = _passing(scores := _activated(others[0], settings), settings)
        boxes, scores, classes = first[chosen], scores[chosen], others[1][chosen]
    else:
        chosen, scores, classes = _best_classes(_activated(others[0], settings), settings)
        boxes = first[chosen]
    if settings.format not in ("end_to_end", "xyxy"):
        centres, halves = boxes[:, :2], boxes[:, 2:] / 2
        boxes = np.hstack([centres - halves, centres + halves])
    if settings.units == "fractions" and placement is not None:
        boxes = boxes * np.array([placement.input_width, placement.input_height] * 2, np.float32)
    return Candidates(boxes, scores, classes)


def _best_classes(table: Tensor, settings: BoxesSettings) -> tuple[Tensor, Tensor, Tensor]:
    """Of the candidates that pass: their indices, their best scores, and the classes that have those."""
    best = table.max(axis=1)
    chosen = _passing(best, settings)
    return chosen, best[chosen], table[chosen].argmax(axis=1)


def _passing(scores: Tensor, settings: BoxesSettings) -> Tensor:
    """A broken model or a wrong format fails here, since "nothing found" might let a faulty part through."""
    is_finite = np.isfinite(scores)
    if len(scores):
        name, finite = settings.scores or settings.input, scores[is_finite]
        if not len(finite):
            raise Failed(f"every score in {name!r} is NaN or infinite; check the model and its input")
        if abs((wildest := finite[np.abs(finite - 0.5).argmax()]) - 0.5) > 0.5 + SCORE_SLACK:
            remedy = "set activation if they are logits" if settings.scores else "check the stage's format"
            raise Failed(f"scores go from 0 to 1, but {name!r} has one of {wildest:.4g}; {remedy}")
    return np.flatnonzero(is_finite & (scores > settings.min_score))


def _activated(scores: Tensor, settings: BoxesSettings) -> Tensor:
    if settings.activation == "sigmoid":
        scores = 1 / (1 + np.exp(-scores))
    elif settings.activation == "softmax":
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores = weights[:, :-1] / weights.sum(axis=1, keepdims=True)  # the last class is "no object"
    return scores


def size_with_cells(count: int) -> tuple[int, int]:
    """The width and height of some input at which YOLOX has that many candidates, if there is one."""
    for strides in YOLOX_STRIDES:
        side = strides[-1]
        squares, spare = divmod(count, sum((side // stride) ** 2 for stride in strides))
        if not spare:
            break
    return side * max(1, squares), side


@lru_cache(maxsize=8)
def _cells(width: int, height: int, count: int) -> Tensor:
    """The column, row and stride of each of YOLOX's candidates."""
    for strides in YOLOX_STRIDES:
        if count == sum((width // stride) * (height // stride) for stride in strides):
            cells = []
            for stride in strides:
                rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
                cells.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
            return np.concatenate(cells).astype(np.float32)
    raise Failed(
        f"YOLOX's grids do not have {count} cells at {width}x{height}; check the format and the image's size"
    )
