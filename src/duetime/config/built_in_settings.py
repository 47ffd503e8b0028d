"""What the built-in stages can be told, with the defaults. `built_in_stages.py` reads these."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

PLACEMENT = "placement"


@dataclass(frozen=True)
class ImageSettings:
    input: str
    output: str = "pixels"
    size: tuple[int, int] = (224, 224)
    """Width and height."""
    fit: Literal["crop", "stretch", "letterbox"] = "crop"
    crop_share: float = 1
    """Of the largest centred part that has the right proportions."""
    pad: tuple[int, ...] = (114,)
    """A letterbox's colour, for each channel or for all, from 0 to 255."""
    top_left: bool = False
    placement: str | None = None
    """The name of a further value, which leads from the tensor back to the frame."""
    antialias: bool = True
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Literal["chw", "hwc"] = "chw"
    datatype: Literal["FP32", "FP16", "UINT8"] = "FP32"
    rescale: bool = True
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    """For each channel or for all, on a scale of 0 to 1, or to 255 without `rescale`."""
    max_pixels: int = 25_000_000


@dataclass(frozen=True)
class TextSettings:
    input: str
    tokenizer: str
    """A tokenizer.json, its folder, or hf://OWNER/REPO[@REVISION][/FILE]."""
    pair: str | None = None
    prefix: str = ""
    """Of the names of the values that it makes."""
    max_length: int = 512
    pad_to_multiple: int = 1
    max_text: int = 64 * 2**10


@dataclass(frozen=True)
class TopKSettings:
    input: str
    k: int = 5
    labels: tuple[str, ...] | Path = ()
    softmax: bool = False
    prefix: str = ""


@dataclass(frozen=True)
class BoxesSettings:
    input: str
    format: Literal["yolov8", "yolov5", "yolox", "end_to_end", "xyxy", "cxcywh"]
    scores: str | None = None
    classes: str | None = None
    """The values that hold these, where `input` has only boxes."""
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    units: Literal["pixels", "fractions"] = "pixels"
    placement: str | None = PLACEMENT
    min_score: float = 0.25
    iou: float = 0.45
    per_class: bool = True
    max_boxes: int = 300
    labels: tuple[str, ...] | Path = ()
    prefix: str = ""

    @property
    def tensors(self) -> tuple[str, ...]:
        """The detector's outputs."""
        return tuple(filter(None, (self.input, self.scores, self.classes)))

    @property
    def values(self) -> tuple[str, ...]:
        """All that the stage takes."""
        return (*self.tensors, self.placement) if self.placement else self.tensors


BuiltInSettings = ImageSettings | TextSettings | TopKSettings | BoxesSettings
