"""What a pipeline's decision log can be told, with the defaults."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class LogSettings:
    path: Path
    """A folder."""
    redact: tuple[str, ...] = ()
    hash_key: bytes = field(default=b"", repr=False)
    on_full: Literal["drop", "refuse"] = "drop"
    buffer: int = 64 * 2**20
    """Of records that wait for the disk, in one worker."""
    max_value: int = 64 * 2**10
    rotate_size: int = 256 * 2**20
    rotate_age_ns: int = 3600 * 10**9
    keep_size: int = 0
    keep_age_ns: int = 0
    """With 0 for both, nothing is ever deleted."""
