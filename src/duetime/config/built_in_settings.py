"""What the built-in stages can be told, with the defaults. `built_in_stages.py` reads these."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ImageSettings:
    input: str
    output: str = "pixels"
    size: tuple[int, int] = (224, 224)
    """Width and height."""
    fit: Literal["crop", "stretch"] = "crop"
    crop_share: float = 1
    """Of the largest centred part that has the right proportions."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Literal["chw", "hwc"] = "chw"
    datatype: Literal["FP32", "FP16", "UINT8"] = "FP32"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    """For each channel or for all, on a scale of 0 to 1."""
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


BuiltInSettings = ImageSettings | TextSettings | TopKSettings
