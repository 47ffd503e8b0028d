"""The `boxes` stage: a detector's output in, the things that it found out, in the frame's own pixels."""

import math
from collections.abc import Sequence

import numpy as np

from duetime.config.built_in_settings import BoxesSettings
from duetime.errors import Failed, SetupError
from duetime.pipelines.built_in.base import BuiltIn
from duetime.pipelines.built_in.box_layouts import CANDIDATES, CLASSES, ROWS, Layout
from duetime.pipelines.built_in.candidates import Candidates, candidates, size_with_cells
from duetime.pipelines.built_in.labels import labels_for
from duetime.pipelines.built_in.placement import Placement
from duetime.pipelines.built_in.suppression import survivors
from duetime.tensors import DTYPES, Signature, Tensor, Tensors, TensorSpec

MAX_CANDIDATES = 30_000  # of one frame; the best go on to suppression
MAX_CLASSES = 2**24  # FP32 holds every whole number up to this
SAMPLE_COUNTS = {CANDIDATES: 8400, CLASSES: 80}  # where nothing says how many there are


class BoxesRuntime(BuiltIn):
    """It never runs on the loop, since its time depends on what is in the frame."""

    def __init__(self, settings: BoxesSettings, specs: Sequence[TensorSpec]) -> None:
        """`specs` are of `settings.values`."""
        self._settings, self._layout = settings, Layout(settings)
        tensors = specs[: len(settings.tensors)]
        _check_types(tensors, specs[-1] if settings.placement else None)
        shapes = [spec.shape for spec in tensors]
        try:
            classes = self._layout.counts(shapes).get(CLASSES, -1)
            self._labels = labels_for(settings.labels, tensors[1 if settings.scores else 0], classes)
        except ValueError as error:
            raise SetupError(str(error)) from None
        self._classes = 0 if self._labels is None else len(self._labels)
        labels = {} if self._labels is None else {"labels": ("BYTES", (-1, -1))}
        outputs = {
            "boxes": ("FP32", (-1, -1, 4)),
            "scores": ("FP32", (-1, -1)),
            "classes": ("INT64", (-1, -1)),
            **labels,
            "count": ("INT64", (-1,)),
        }
        self.signature = Signature(
            [TensorSpec(spec.name, spec.datatype, spec.shape) for spec in specs],
            [TensorSpec(settings.prefix + name, *each) for name, each in outputs.items()],
        )
        self.description = f"NumPy, up to {settings.max_boxes} boxes from {settings.format}"
        counts = SAMPLE_COUNTS | self._layout.counts(shapes, self._classes) | {ROWS: 1}
        self.sample = {
            spec.name: np.zeros(shape, DTYPES[spec.datatype])
            for spec, shape in zip(tensors, self._layout.shapes(counts), strict=True)
        }
        if settings.placement:
            size = size_with_cells(counts[CANDIDATES])
            row = Placement(*size, *size, 1, 1, 0, 0)
            self.sample[settings.placement] = np.array([row], DTYPES[specs[-1].datatype])

    def run(self, inputs: Tensors) -> Tensors:
        settings = self._settings
        given = [inputs[name] for name in settings.tensors]
        try:
            rows = self._layout.counts([tensor.shape for tensor in given], self._classes)[ROWS]
        except ValueError as error:
            raise Failed(str(error)) from None
        placements = _placements(settings.placement, inputs) if settings.placement else [None] * rows
        with np.errstate(all="ignore"):
            found = [self._find(row, placement) for placement, *row in zip(placements, *given, strict=True)]
        count = np.array([len(each.scores) for each in found], np.int64)
        shape = (rows, count.max(initial=0))
        boxes, scores = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32)
        classes = np.full(shape, -1, np.int64)
        for row, each in enumerate(found):
            boxes[row, : count[row]], scores[row, : count[row]], classes[row, : count[row]] = each
        outputs = [boxes, scores, classes, count]
        if self._labels is not None:
            outputs.insert(3, labels := self._labels[classes])
            labels[classes < 0] = b""
        return dict(zip(self.signature.outputs, outputs, strict=True))

    def _find(self, given: Sequence[Tensor], placement: Placement | None) -> Candidates:
        settings = self._settings
        corners, scores, classes = candidates(settings, given, placement)
        if len(corners) and not np.isfinite(corners).all(axis=1).any():
            raise Failed(f"every box in {settings.input!r} is NaN or infinite; check the model and its input")
        self._check_classes(classes)
        sound = np.flatnonzero(_have_area(corners))
        best = sound[np.argsort(-scores[sound], kind="stable")[:MAX_CANDIDATES]]
        rivals = classes[best] if settings.per_class else np.zeros(len(best))
        best = best[survivors(corners[best], rivals, settings.iou, settings.max_boxes)]
        corners = corners[best] if placement is None else placement.to_frame(corners[best])
        inside = _have_area(corners)  # not wholly in the padding
        return Candidates(corners[inside], scores[best[inside]], classes[best[inside]])

    def _check_classes(self, classes: Tensor) -> None:
        limit = self._classes or MAX_CLASSES
        if len(odd := classes[(classes < 0) | (classes >= limit) | (classes % 1 != 0)]):
            wanted = f"there are {limit} labels" if self._classes else "a class is a whole number from 0"
            raise Failed(
                f"{self._settings.classes or self._settings.input!r} has the class {odd[0]:g}, but {wanted}; "
                "check the stage's format and labels"
            )


def _have_area(corners: Tensor) -> Tensor:
    width, height = (corners[:, 2:] - corners[:, :2]).T
    have: Tensor = (width > 0) & (height > 0) & np.isfinite(width * height)
    return have


def _check_types(tensors: Sequence[TensorSpec], placement: TensorSpec | None) -> None:
    for spec in tensors:
        if DTYPES[spec.datatype].kind not in "fiu":
            raise SetupError(f"{spec.name!r} is {spec.datatype}; give it a detector's numbers")
    wanted = (-1, len(Placement._fields))
    if placement and (DTYPES[placement.datatype].kind != "f" or placement.shape != wanted):
        raise SetupError(
            f"a placement is FP32 {list(wanted)}, but {placement.name!r} is {placement.datatype} "
            f"{placement.listed_shape}; name the one that the image stage makes"
        )


def _placements(name: str, inputs: Tensors) -> Sequence[Placement | None]:
    """A caller or a python stage may have made them."""
    placements = [Placement(*row) for row in inputs[name].tolist()]
    if not all(math.isfinite(sum(each)) and min(each[:6]) > 0 for each in placements):
        raise Failed(f"{name!r} must hold finite numbers, with sizes and scales above 0")
    return placements
