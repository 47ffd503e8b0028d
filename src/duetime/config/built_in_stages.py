"""The `image`, `text` and `top_k` tables of a stage."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from duetime.config import values
from duetime.config.built_in_settings import BuiltInSettings, ImageSettings, TextSettings, TopKSettings
from duetime.config.keys import Keys, read_table, require
from duetime.config.units import parse_size
from duetime.errors import SetupError

MAX_SIDE = 8192


def _size(value: object) -> tuple[int, ...]:
    sides = value if isinstance(value, list) else [value, value]
    if len(sides) != 2:
        raise ValueError(f"expected a side, or [width, height], got {values.shown(value)}")
    return tuple(map(values.whole(1, MAX_SIDE), sides))


def _channels(value: Any) -> tuple[float, ...]:
    listed = value if isinstance(value, list) else [value]
    if len(listed) not in (1, 3) or not all(type(n) in (int, float) and abs(n) < math.inf for n in listed):
        raise ValueError(f"expected a number, or one for each of three channels, got {values.shown(value)}")
    return tuple(map(float, listed))


def _share(value: object) -> float:
    if not 0.01 <= (share := values.amount("0.875")(value)) <= 1:
        raise ValueError(f"expected a number from 0.01 to 1, got {values.shown(value)}")
    return float(share)


_IMAGE_KEYS: Keys = {
    "input": ("input", values.text),
    "output": ("output", values.text),
    "size": ("size", _size),
    "fit": ("fit", values.one_of("crop", "stretch")),
    "crop_share": ("crop_share", _share),
    "interpolation": ("interpolation", values.one_of("nearest", "bilinear", "bicubic", "lanczos")),
    "channels": ("channels", values.one_of("rgb", "bgr", "grey")),
    "layout": ("layout", values.one_of("chw", "hwc")),
    "datatype": ("datatype", lambda value: values.one_of("fp32", "fp16", "uint8")(value).upper()),
    "mean": ("mean", _channels),
    "std": ("std", _channels),
    "max_pixels": ("max_pixels", values.whole(1, 2**28)),
}
_TEXT_KEYS: Keys = {
    "input": ("input", values.text),
    "tokenizer": ("tokenizer", values.text),
    "pair": ("pair", values.text),
    "prefix": ("prefix", values.text),
    "max_length": ("max_length", values.whole(1, 2**20)),
    "pad_to_multiple": ("pad_to_multiple", values.whole(1, 2**16)),
    "max_text": ("max_text", values.with_unit(parse_size)),
}
_TOP_K_KEYS: Keys = {
    "input": ("input", values.text),
    "k": ("k", values.whole(1, 2**16)),
    "labels": (
        "labels",
        lambda value: values.names(value) if isinstance(value, list) else values.text(value),
    ),
    "softmax": ("softmax", values.flag),
    "prefix": ("prefix", values.text),
}


def read_image(table: object, where: str, locate: Callable[[str], Path]) -> ImageSettings:
    fields = read_table(table, _IMAGE_KEYS, where)
    require(fields, _IMAGE_KEYS, ["input"], where)
    image = ImageSettings(**fields)
    if not all(image.std):
        raise SetupError(f"{where} std: it divides, so it cannot be 0")
    if image.channels == "grey" and len(image.mean + image.std) > 2:
        raise SetupError(f"{where}: a grey image has one channel, so mean and std are one number each")
    if image.datatype == "UINT8" and fields.keys() & {"mean", "std"}:
        raise SetupError(f"{where}: UINT8 pixels stay from 0 to 255; leave mean and std out")
    if image.fit != "crop" and "crop_share" in fields:
        raise SetupError(f'{where}: crop_share needs fit = "crop"')
    return image


def read_text_stage(table: object, where: str, locate: Callable[[str], Path]) -> TextSettings:
    fields = read_table(table, _TEXT_KEYS, where)
    require(fields, _TEXT_KEYS, ["input", "tokenizer"], where)
    if "://" not in fields["tokenizer"]:
        fields["tokenizer"] = str(locate(fields["tokenizer"]))
    return TextSettings(**fields)


def read_top_k(table: object, where: str, locate: Callable[[str], Path]) -> TopKSettings:
    fields = read_table(table, _TOP_K_KEYS, where)
    require(fields, _TOP_K_KEYS, ["input"], where)
    if isinstance(fields.get("labels"), str):
        fields["labels"] = locate(fields["labels"])
    return TopKSettings(**fields)


BUILT_IN: dict[str, Callable[[object, str, Callable[[str], Path]], BuiltInSettings]] = {
    "image": read_image,
    "text": read_text_stage,
    "top_k": read_top_k,
}
