"""Reads named columns of a CSV file as people save it: any usual separator, a title line, empty rows."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError

SEPARATORS = ",;\t|"
_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}([.,]\d{3})+\s*")


def read_table(path: Path, *, texts: Sequence[str] = (), numbers: Sequence[str] = ()) -> dict[str, list[Any]]:
    try:
        separator, rows = _rows(
            path, path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), [*texts, *numbers]
        )
    except (OSError, csv.Error) as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from error
    if not rows:
        raise BenchmarkError(f"{path} has no rows under its header")
    table: dict[str, list[Any]] = {
        name: [row.get(name, "").strip() for row in rows.values()] for name in texts
    }
    for name in numbers:
        cells = {line: row.get(name, "") for line, row in rows.items()}
        # Beside decimal points, a comma would be a separator of thousands.
        mark = "." if any("." in cell for cell in cells.values()) else ","
        marked = {line: cell for line, cell in cells.items() if mark in cell}
        if marked and (mark, separator) != (".", ",") and all(map(_GROUPED.fullmatch, marked.values())):
            line, cell = next(iter(marked.items()))
            raise BenchmarkError(
                f"{path}, line {line}: {name} is {cell!r}, which may be in thousands; "
                "save the file with commas between cells, decimal points, and no separator of thousands"
            )
        table[name] = [_number(f"{path}, line {line}: {name}", cell, mark) for line, cell in cells.items()]
    return table


def _rows(path: Path, lines: list[str], wanted: list[str]) -> tuple[str, dict[int, dict[str, str]]]:
    """The separator, which the first line that names the columns shows; and the rows, by line number."""
    lacking = wanted
    for start, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            names = [name.strip().lower() for name in _cells(line, separator)]
            lacking = min(lacking, [name for name in wanted if name not in names], key=len)
            if not lacking:
                rows = {n: _cells(row, separator) for n, row in enumerate(lines[start:], start + 1)}
                return separator, {
                    number: _named(f"{path}, line {number}", row, names)
                    for number, row in rows.items()
                    if any(cell.strip() for cell in row)
                }
    raise BenchmarkError(f"{path} has no header that names {', '.join(lacking)}; give a CSV file in UTF-8")


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _named(where: str, row: list[str], names: list[str]) -> dict[str, str]:
    if any(cell.strip() for cell in row[len(names) :]):
        raise BenchmarkError(f"{where} has more cells than the header; write decimals with a point")
    return dict(zip(names, row, strict=False))


def _number(where: str, cell: str, decimal_mark: str) -> float:
    try:
        number = float(cell.replace(decimal_mark, "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise BenchmarkError(f"{where} is {cell!r}; it should be a number, such as 1234.5")
    return number
