"""What a worker and the process that reads its table tell each other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from duetime.config.table_settings import TableSettings
from duetime.tensors import Shape, Tensors, TensorSpec

# Two rows come before the file's own, so that a lookup needs no branch for a key that has no usable row.
UNKNOWN_ROW, OLD_ROW, FIRST_ROW = range(3)
# A row's flaw. LACKS_FIELD is followed by one for each further field.
SOUND, UNKNOWN, OLD, LACKS_FIELD = range(4)

ALIGNMENT = 64
LENGTH_BYTES = 8  # before each message


@dataclass(frozen=True)
class Order:
    source: TableSettings
    key_datatypes: tuple[str, ...]
    """For each key column: BYTES, INT64 or UINT64."""
    specs: dict[str, TensorSpec]
    numbers: list[str]
    missing: Tensors
    default: Tensors | None
    timestamp: str | None
    needs_line_end: bool = False


class Placed(NamedTuple):
    offset: int
    dtype: np.dtype[Any]
    shape: Shape


class Contents(NamedTuple):
    """The reply. `size` bytes follow it, which hold the arrays."""

    size: int
    arrays: dict[str, Placed]
    rows: int
    key_widths: tuple[int, ...]
    has_flaws: bool
    ends_its_lines: bool
    note: str | None


class Refusal(NamedTuple):
    """The other reply."""

    cause: str
    is_lasting: bool = False
    """The same file would be refused again."""
    is_busy: bool = False
