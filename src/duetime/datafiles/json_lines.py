"""An object on each line. A key that one of them lacks is a null, and one that all lack is a mistake."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from duetime.datafiles.batch import BATCH_CHARACTERS, BATCH_ROWS, BadFile, Batch, folded, no_such, positions


def batches(lines: Iterator[str], wanted: Sequence[str]) -> Iterator[Batch]:
    unseen = dict.fromkeys(wanted)

    @lru_cache(maxsize=1024)
    def spellings(names: tuple[str, ...]) -> list[str | None]:
        loose = set(map(folded, names))
        present = [name for name in wanted if folded(name) in loose]
        spelled = {name: names[at] for name, at in zip(present, positions(present, names), strict=True)}
        for name in present:
            unseen.pop(name, None)
        return [spelled.get(name) for name in wanted]

    rows: list[list[Any]] = []
    places: list[int] = []
    record, characters = None, 0
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        record = _record(line, number)
        rows.append(list(map(record.get, spellings(tuple(record)))))
        places.append(number)
        characters += len(line)
        if len(rows) == BATCH_ROWS or characters > BATCH_CHARACTERS:
            yield Batch(places, list(zip(*rows, strict=True)))
            rows, places, characters = [], [], 0
    if unseen and record is not None:
        raise no_such("column", next(iter(unseen)), list(record))
    if rows:
        yield Batch(places, list(zip(*rows, strict=True)))


def _record(line: str, number: int) -> dict[Any, Any]:
    try:
        record = json.loads(line.lstrip("\ufeff"))  # files that were joined keep their marks
    except (ValueError, RecursionError) as error:
        why = error.msg if isinstance(error, json.JSONDecodeError) else "it is too long or too deep"
        raise BadFile(f"line {number} is not JSON ({why}); write one whole object on each line") from None
    if not isinstance(record, dict):
        raise BadFile(f"line {number} is not a JSON object; write one on each line")
    return record
