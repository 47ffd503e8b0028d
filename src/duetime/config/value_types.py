"""Readers for the names and the types of a pipeline's values. Each raises a ValueError."""

import math
import re

from duetime.config import values
from duetime.config.pipeline_settings import ValueType

MAX_VALUES = 4096  # in one list or table
MAX_AXES = 8
MAX_ROW_ELEMENTS = 2**26

DATATYPES = ("BOOL", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))
DATATYPES += ("FP16", "FP32", "FP64", "BYTES")

_TYPE = 'a datatype such as "FP32", or that and a shape such as ["FP32", [-1, 16]]'


def names(value: object) -> tuple[str, ...]:
    """One name, or a list in which none is repeated."""
    listed = values.names(value)
    if len(listed) > MAX_VALUES:
        raise ValueError(f"expected at most {MAX_VALUES} names, got {len(listed)}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"{next(name for name in listed if listed.count(name) > 1)!r} is listed twice")
    return listed


def token(value: object) -> str:
    """It goes into a header as it is."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name := values.text(value)):
        raise ValueError(f"expected up to 64 letters, digits, _, . or -, got {values.shown(value)}")
    return name


def table(read: values.Reader, example: str) -> values.Reader:
    def read_all(value: object) -> dict[str, object]:
        if not (value and isinstance(value, dict)):
            raise ValueError(f"expected a table such as {example}, got {values.shown(value)}")
        entries = {}
        for name, entry in zip(names(list(value)), value.values(), strict=True):
            try:
                entries[name] = read(entry)
            except ValueError as error:
                raise ValueError(f"{name!r}: {error}") from None
        return entries

    return read_all


def value_type(value: object) -> ValueType:
    match value:
        case str() as datatype:
            shape = [-1]
        case [str() as datatype, [*shape]] if all(type(n) is int and (n > 0 or n == -1) for n in shape):
            pass
        case _:
            raise ValueError(f"expected {_TYPE}, got {values.shown(value)}")
    if (datatype := datatype.strip().upper()) not in DATATYPES:
        raise ValueError(f"expected one of {', '.join(DATATYPES)}, got {values.shown(value)}")
    if shape[:1] != [-1] or len(shape) > MAX_AXES:
        raise ValueError(
            f"expected a shape of up to {MAX_AXES} axes, starting with -1 for the rows, got {shape}"
        )
    if abs(math.prod(shape)) > MAX_ROW_ELEMENTS:
        raise ValueError(f"expected a row of at most {MAX_ROW_ELEMENTS} elements, got the shape {shape}")
    return ValueType(datatype, tuple(shape))


typed_names = table(value_type, '{ card = "BYTES", amount = "FP32" }')
