"""The shapes that each `format` of a `boxes` stage takes. One check serves at start-up and for a request."""

from collections.abc import Sequence
from typing import NamedTuple

from duetime.config.built_in_settings import BoxesSettings
from duetime.tensors import Shape


class Axis(NamedTuple):
    """Its length is `plus` the number of what it `counts`, if anything."""

    counts: str = ""
    plus: int = 0

    def __str__(self) -> str:
        return " + ".join(str(term) for term in (self.plus, self.counts) if term)


ROWS, CANDIDATES, CLASSES = "rows", "candidates", "classes"
_ROWS, _CANDIDATES = Axis(ROWS), Axis(CANDIDATES)
_PACKED = {
    "yolov8": (_ROWS, Axis(CLASSES, 4), _CANDIDATES),
    "yolov5": (_ROWS, _CANDIDATES, Axis(CLASSES, 5)),
    "yolox": (_ROWS, _CANDIDATES, Axis(CLASSES, 5)),
    "end_to_end": (_ROWS, _CANDIDATES, Axis(plus=6)),
}


class Layout:
    def __init__(self, settings: BoxesSettings) -> None:
        self._format, self._has_labels = settings.format, bool(settings.labels)
        axes: list[tuple[Axis, ...]] = [_PACKED.get(settings.format, (_ROWS, _CANDIDATES, Axis(plus=4)))]
        if settings.classes:
            axes += [(_ROWS, _CANDIDATES)] * 2
        elif settings.scores:
            axes.append((_ROWS, _CANDIDATES, Axis(CLASSES, int(settings.activation == "softmax"))))
        self._axes = dict(zip(settings.tensors, axes, strict=True))

    def counts(self, shapes: Sequence[Shape | None], classes: int = 0) -> dict[str, int]:
        """The rows, candidates and classes, where `shapes` tell. Raises a ValueError if they do not suit."""
        counts = {CLASSES: classes} if classes else {}
        for (name, axes), shape in zip(self._axes.items(), shapes, strict=True):
            if shape is not None and not _suits(shape, axes, counts):
                known = [f"{counts[each.counts]} {each.counts}" for each in axes[1:] if each.counts in counts]
                raise ValueError(
                    f'format "{self._format}" needs {name!r} of shape [{", ".join(map(str, axes))}]'
                    f"{', with ' * bool(known)}{' and '.join(known)}, but it is {list(shape)}; "
                    "set format to the model's own"
                )
        # YOLOv5's tensor has YOLOv8's rank. Only labels can vouch for more classes than candidates.
        is_on_its_side = 0 < counts.get(CANDIDATES, 0) < counts.get(CLASSES, 0)
        if is_on_its_side and self._format in _PACKED and not (classes or self._has_labels):
            raise ValueError(
                f'format "{self._format}" would read {next(iter(self._axes))!r} as {counts[CLASSES]} classes '
                f"and only {counts[CANDIDATES]} candidates; set format to the model's own, or give labels"
            )
        return counts

    def shapes(self, counts: dict[str, int]) -> list[Shape]:
        return [tuple(counts.get(each, 0) + plus for each, plus in axes) for axes in self._axes.values()]


def _suits(shape: Shape, axes: tuple[Axis, ...], counts: dict[str, int]) -> bool:
    """If so, what it tells is added to `counts`."""
    if len(shape) != len(axes):
        return False
    told = {each: length - plus for length, (each, plus) in zip(shape, axes, strict=True) if length >= 0}
    if (
        told.pop("", 0)
        or told.get(CLASSES, 1) < 1
        or any(counts.get(each, n) != n for each, n in told.items())
    ):
        return False
    counts |= told
    return True
