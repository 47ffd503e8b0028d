"""Reads a trace of real arrivals, and compresses it in time."""

import csv
import math
from pathlib import Path

import numpy as np

from benchmarks.errors import BenchmarkError

COLUMN = "t_s"
SEPARATORS = ",;\t|"


def read_trace(path: Path) -> np.ndarray:
    """Returns the times in a CSV file's column `t_s`, in order and counted from the first."""
    try:
        cells = _column(path, path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    except (OSError, csv.Error) as error:
        raise BenchmarkError(f"cannot read the trace {path}: {error}") from error
    if not cells:
        raise BenchmarkError(f"{path} has no times under {COLUMN}")
    # Beside decimal points, a comma would be a separator of thousands.
    decimal_mark = "." if any("." in cell for cell in cells.values()) else ","
    times_s = np.sort([_seconds(f"{path}, line {line}", cell, decimal_mark) for line, cell in cells.items()])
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


def _column(path: Path, lines: list[str]) -> dict[int, str]:
    """Its cells by line number. The header is the first line that names it, and shows the separator."""
    for start, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            names = [name.strip().lower() for name in _cells(line, separator)]
            if COLUMN in names:
                rows = {n: _cells(row, separator) for n, row in enumerate(lines[start:], start + 1)}
                return {
                    number: _cell(f"{path}, line {number}", row, names)
                    for number, row in rows.items()
                    if any(cell.strip() for cell in row)
                }
    raise BenchmarkError(
        f"{path} has no column {COLUMN}; give a CSV file in UTF-8, with seconds under that name"
    )


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _cell(where: str, row: list[str], names: list[str]) -> str:
    if any(cell.strip() for cell in row[len(names) :]):
        raise BenchmarkError(f"{where} has more cells than the header; write decimals with a point")
    return dict(zip(names, row, strict=False)).get(COLUMN, "")


def _seconds(where: str, cell: str, decimal_mark: str) -> float:
    try:
        seconds = float(cell.replace(decimal_mark, "."))
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise BenchmarkError(f"{where}: {COLUMN} is {cell!r}; it should be seconds, such as 1234.5")
    return seconds
