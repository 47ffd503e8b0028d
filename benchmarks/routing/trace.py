"""Reads a trace of real arrivals, and compresses it in time."""

import math
from pathlib import Path

import numpy as np

from benchmarks.errors import BenchmarkError
from benchmarks.tables import read_table

COLUMN = "t_s"


def read_trace(path: Path) -> np.ndarray:
    """Returns the times in a CSV file's column `t_s`, in order and counted from the first."""
    times_s = np.sort(read_table(path, numbers=[COLUMN])[COLUMN])
    return times_s - times_s[0]


def compression_for(times_s: np.ndarray, rate: float) -> float:
    """The least speed-up at which some window of one second holds `rate` arrivals."""
    count = max(2, math.ceil(rate))
    if count > len(times_s):
        raise BenchmarkError(
            f"a trace of {len(times_s):,} arrivals cannot reach {count:,}/s; use a longer one"
        )
    tightest_s = float(np.min(times_s[count - 1 :] - times_s[: 1 - count]))
    if not tightest_s:
        raise BenchmarkError(f"the trace has {count:,} arrivals at one instant; use one with finer times")
    return tightest_s * (1 + 1e-9)  # rounding must not push the last one out


def busiest_second(times_s: np.ndarray) -> tuple[float, int]:
    """When it starts, and how many arrivals it holds. The window slides, and is not tied to whole seconds."""
    counts = np.searchsorted(times_s, times_s + 1) - np.arange(len(times_s))
    return float(times_s[counts.argmax()]), int(counts.max())
