"""The statement that reads a batch of rows from SQLite, and how its result is decoded.

Rules:
- A key matches text or a blob of the same bytes, or the whole number that it spells in plain decimal.
- The result is one value, with a line of JSON for each row. `sqlite3` lets go of the GIL for every row and
  every column, and beside a busy loop it waits each time to get it back.
"""

import json
import re
from collections.abc import Sequence

from duetime.config.units import format_size
from duetime.datafiles.sqlite import named
from duetime.pipelines.features.store import MAX_ROW, Row, Unreadable

_SEVERAL = Unreadable("several rows have this key; make the key column unique, or read a view that does")
_TOO_LARGE = Unreadable(f"the row is over {format_size(MAX_ROW)}; store less in it")
_NOT_UTF8 = Unreadable("the row has text that is not UTF-8; store such bytes as a BLOB")
_FAULTS = (None, _SEVERAL, _TOO_LARGE)  # by the number that a line starts with

_is_whole = re.compile(rb"-?[0-9]{1,19}").fullmatch
_decode = json.JSONDecoder(object_hook=lambda blob: bytes.fromhex(blob["hex"])).raw_decode


def statement(table: str, key: str, columns: Sequence[str], places: int) -> str:
    key, names = named(key), [named(column) for column in columns]
    sizes = [
        f"CASE WHEN typeof({n}) IN ('text', 'blob') THEN length(CAST({n} AS BLOB)) ELSE 0 END" for n in names
    ]
    line = f"""
        CASE WHEN count(*) > 1 THEN '[1,' || {_as_json(key)}
        WHEN {_joined(sizes, "+")} > {MAX_ROW} THEN '[2,' || {_as_json(key)}
        ELSE '[0,' || {_joined([_as_json(name) for name in (key, *names)], "|| ',' ||")} END || ']'"""
    return f"""
        SELECT group_concat(line, char(10)) FROM (
            SELECT {line} AS line FROM {named(table)} AS source
            WHERE source.{key} IN ({",".join("?" * places)}) GROUP BY source.{key} COLLATE BINARY
        )"""


def parameters(keys: Sequence[bytes]) -> list[object]:
    """Each key in every form that a column may hold it in, padded so that few statements are prepared."""
    forms: list[object] = []
    for key in keys:
        forms.append(bytearray(key))  # which `sqlite3` binds faster than bytes
        forms.append(key.decode(errors="replace"))
        if _is_whole(key) and -(2**63) <= (number := int(key)) < 2**63:
            forms.append(number)
    return forms + forms[-1:] * ((1 << (len(forms) - 1).bit_length()) - len(forms))


def rows_of(result: bytes | None, keys: Sequence[bytes]) -> list[Row]:
    """SQLite matches more loosely, such as 007 with 7. Rows that no key spells exactly are dropped here."""
    found: dict[bytes, Row] = {}
    for line in result.split(b"\n") if result else ():
        try:
            fault, key, *values = _decode(line.decode())[0]
            row = _FAULTS[fault] or values
        except UnicodeDecodeError:
            key, row = _decode(line.decode(errors="replace"))[0][1], _NOT_UTF8
        if not isinstance(key, bytes):
            key = str(int(key) if isinstance(key, float) and key.is_integer() else key).encode()
        found[key] = _SEVERAL if key in found else row
    return [found.get(key) for key in keys]


def _as_json(name: str) -> str:
    """SQLite's own JSON has no blobs, and rounds numbers to 15 digits."""
    return f"""
        CASE typeof({name})
        WHEN 'real' THEN replace(printf('%!.18e', {name}), 'Inf', 'Infinity')
        WHEN 'blob' THEN '{{"hex":"' || hex({name}) || '"}}'
        WHEN 'text' THEN json_quote({name} || '')
        ELSE ifnull({name}, 'null') END"""


def _joined(terms: Sequence[str], operator: str) -> str:
    """As a balanced tree, since a chain of some hundred columns is deeper than SQLite allows."""
    if not (middle := len(terms) // 2):
        return terms[0]
    return f"({_joined(terms[:middle], operator)} {operator} {_joined(terms[middle:], operator)})"
