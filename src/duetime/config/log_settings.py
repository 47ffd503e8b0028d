"""What a pipeline's decision log can be told, with the defaults."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LogSettings:
    path: Path
