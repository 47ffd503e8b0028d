"""What every format gives, and how its columns are found."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from duetime.errors import SetupError, quoted

BATCH_ROWS = 512  # so that their cells stay in the CPU's cache
BATCH_CHARACTERS = 2**22
MAX_NAMES_SHOWN = 10

_GAPS = re.compile(r"[\s_-]+")


class BadFile(SetupError):
    """The message says where in the file, but not which file. It quotes no cell, as that may be private."""


class Busy(BadFile):
    """Another program is writing the file, so a later try may work."""


class Batch(NamedTuple):
    places: Sequence[int]
    """The line on which each row begins; or its number, in a file that has no lines."""
    columns: Sequence[Any]
    """In the order asked for. Each is a sequence of cells with None for a null, or an array of numbers."""


def folded(name: str) -> str:
    """`Ad ID` is `ad_id`."""
    return _GAPS.sub("_", name.strip("\ufeff").strip().casefold())


def positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each wanted column is. Its exact name comes before one that is spelled another way."""
    found, loose = [], list(map(folded, names))
    for name in wanted:
        among, sought = (names, name) if name in names else (loose, folded(name))
        if sought not in among:
            raise no_such("column", name, names)
        if among.count(sought) > 1:
            raise BadFile(f"it has {among.count(sought)} columns named {name!r}; rename all but one")
        found.append(among.index(sought))
    return found


def no_such(kind: str, name: str, names: Sequence[str]) -> BadFile:
    spelled = {folded(each): each for each in names}
    if nearest := get_close_matches(folded(name), spelled, n=1):
        return BadFile(f"it has no {kind} {name!r}; did you mean {quoted(spelled[nearest[0]])}?")
    shown = ", ".join(map(quoted, names[:MAX_NAMES_SHOWN])) + ", ..." * (len(names) > MAX_NAMES_SHOWN)
    return BadFile(f"it has no {kind} {name!r}" + (f", only {shown}" if names else ""))
