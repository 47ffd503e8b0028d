"""Greedy non-maximum suppression: best first, a box stays unless one that stayed overlaps it too much."""

import numpy as np

from duetime.tensors import Tensor

BLOCK = 128  # candidates that are compared at once; a NumPy call for each would cost more than the arithmetic


def survivors(corners: Tensor, classes: Tensor, iou: float, most: int) -> Tensor:
    """The indices of the first `most` that stay. `corners` are best first, finite, and have an area.

    Boxes of different classes leave each other alone. No candidate is compared with more than `most` + BLOCK.
    """
    if iou >= 1:
        return np.arange(min(len(corners), most))
    x1, y1, x2, y2 = corners.T
    boxes = np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), classes], dtype=np.float32)
    kept = np.empty(0, np.intp)
    for start in range(0, len(corners), BLOCK):
        block = np.arange(start, min(start + BLOCK, len(corners)))
        if len(kept):
            block = block[~_overlapping(boxes.take(kept, 1), boxes.take(block, 1), iou).any(axis=0)]
        rivals, is_out, stayed = boxes.take(block, 1), np.zeros(len(block), bool), []
        for index, beaten in enumerate(_overlapping(rivals, rivals, iou)):
            if not is_out[index]:
                stayed.append(index)
                is_out |= beaten
        kept = np.concatenate([kept, block[stayed]])
        if len(kept) >= most:
            break
    return kept[:most]


def _overlapping(ours: Tensor, theirs: Tensor, iou: float) -> Tensor:
    """A row for each of `ours`, and a column for each of `theirs`."""
    x1, y1, x2, y2, area, kind = ours[:, :, None]
    shared = np.maximum(np.minimum(x2, theirs[2]) - np.maximum(x1, theirs[0]), 0)
    shared *= np.minimum(y2, theirs[3]) - np.maximum(y1, theirs[1])  # below zero, it is over no threshold
    overlapping: Tensor = (shared / (area + theirs[4] - shared) > iou) & (kind == theirs[5])
    return overlapping
