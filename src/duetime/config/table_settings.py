"""What a `table` stage can be told, with the defaults."""

from dataclasses import dataclass
from pathlib import Path

MAX_ROWS = 50_000_000


@dataclass(frozen=True)
class TableSettings:
    path: Path
    key_columns: tuple[str, ...]
    """One for the whole key, or one for each of its values."""
    table: str | None = None
    """Of a SQLite file."""
    refresh_ns: int = 10 * 10**9
    min_rows: int = 1
    max_size: int = 2**30
    """In memory."""
