"""Reads chosen columns of a data file, a batch of rows at a time. Its content tells its format."""

import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from duetime.datafiles import delimited, json_lines, sqlite
from duetime.datafiles.batch import BadFile, Batch
from duetime.datafiles.decimals import Numbers
from duetime.datafiles.text import Text
from duetime.errors import needs_extra

_SQLITE, _PARQUET = b"SQLite format 3\0", b"PAR1"
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")

_is_json_list = re.compile(r"\s*\[\s*(\{|$)").match


class Rows:
    """Whatever reads it raises BadFile, or OSError. Nothing is sure until `batches` has ended."""

    def __init__(self, path: Path, file: BinaryIO, table: str | None = None) -> None:
        """`file` is `path`, opened. `table` is for a SQLite database."""
        self._path, self._file, self._table = path, file, table
        self._start = file.read(len(_SQLITE))
        file.seek(0)
        if not self._start:
            raise BadFile("it is empty")
        if self._start.startswith(_WORKBOOKS):
            raise BadFile("it is a workbook or a zip archive; save the sheet as CSV")
        if self._start == _SQLITE and table is None:
            raise BadFile('it is a SQLite database; give table = "NAME"')
        if self._start != _SQLITE and table is not None:
            raise BadFile("it is not a SQLite database; check path, or leave table out")
        self.text = None if self._start.startswith((_SQLITE, _PARQUET)) else Text(file)
        self.unit = "row" if self.text is None else "line"
        """What a batch's `places` count."""
        self.numbers = Numbers()
        """For the cells that are text, and should be numbers."""

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        separator = None
        if self._table is not None:
            yield from sqlite.batches(self._path, self._table, wanted)
        elif self.text is None:
            if find_spec("pyarrow") is None:
                raise BadFile(str(needs_extra("Parquet", "parquet")))
            from duetime.datafiles import parquet

            yield from parquet.batches(self._file, wanted)
        else:
            lines, blank = self.text.lines(), 0
            while (first := next(lines, "")).isspace():
                blank += 1
            lines = chain(("\n" for _ in range(blank)), [first], lines)
            if not first:
                raise BadFile("it is empty")
            if _is_json_list(first):
                raise BadFile("it is one JSON list; write an object on each line, as jq -c '.[]' does")
            if first.lstrip().startswith("{"):
                yield from json_lines.batches(lines, wanted)
            else:
                header = delimited.find_header(lines, wanted)
                separator = header.separator
                yield from delimited.batches(lines, header, wanted)
        self.numbers.check(self.unit, presume_point=separator != ";")
