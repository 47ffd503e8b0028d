"""What every measure takes and gives back."""

import sys
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Options:
    seconds: float  # one closed-loop run; the other lengths are multiples of it
    rounds: int
    peers: bool
    server_core: int


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float | None  # None when it could not be taken, which misses any target
    unit: str
    bound: Literal["at most", "at least"] | None = None
    target: float = 0
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.bound is None:
            return None
        if self.value is None:
            return False
        return self.value <= self.target if self.bound == "at most" else self.value >= self.target


@dataclass(frozen=True)
class Result:
    figures: list[Figure]
    runs: dict[str, Any]  # everything that the figures were computed from


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
