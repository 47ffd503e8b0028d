"""Finds the columns that LightGBM's lists of labels belong to. The file gives only their order.

Usually they are just the features that it calls categorical. But an ordered pandas category is trained as a
number, and a column of whole numbers may have been called categorical. So each list goes to a column whose
values could be its codes: to as many categorical ones as can be, and then to as many as can be whose highest
value is the last code. A tie is an error.
"""

from typing import NamedTuple

from duetime.errors import quoted
from duetime.runtimes.trees.facts import Label, Unusable, damaged


class _Placing(NamedTuple):
    merit: tuple[int, int]
    columns: tuple[int, ...]
    rival: tuple[int, ...] | None = None
    """Other columns of the same merit."""


def place_categories(
    lists: list[list[Label]], names: list[str], ranges: list[str], declared: set[int]
) -> dict[int, list[Label]]:
    # For each count of lists, the best way to place that many in the columns so far.
    best: list[_Placing | None] = [_Placing((0, 0), ()), *[None] * len(lists)]
    for column, seen in enumerate(ranges):
        highest = _highest_code(seen)
        is_categorical = column in declared or (seen != "none" and not seen.startswith("["))
        for index in reversed(range(len(lists))):
            before, count = best[index], len(lists[index])
            if before is not None and highest is not None and highest < count:
                merit = before.merit[0] + is_categorical, before.merit[1] + (highest == count - 1)
                placing = _Placing(merit, (*before.columns, column), before.rival and (*before.rival, column))
                best[index + 1] = _better(best[index + 1], placing)
    if (found := best[-1]) is None:
        raise damaged("its pandas_categorical fits none of its features")
    if found.rival is not None:
        one, other = next(pair for pair in zip(found.columns, found.rival, strict=True) if pair[0] != pair[1])
        raise Unusable(
            f"does not show whether {quoted(names[one])} or {quoted(names[other])} is a pandas category; "
            "train it with just its category columns as categorical_feature, or save it with "
            "pandas_categorical = None and send codes"
        )
    return dict(zip(found.columns, lists, strict=True))


def _better(old: _Placing | None, new: _Placing) -> _Placing:
    if old is None or new.merit > old.merit:
        return new
    return old._replace(rival=new.columns) if new.merit == old.merit else old


def _highest_code(seen: str) -> int | None:
    """Of a feature's entry in feature_infos. None if its values cannot be codes, and -1 if it has none."""
    if seen == "none":
        return -1
    values = [float(each) for each in seen.strip("[]").split(":")]
    if seen.startswith("[") and not all(value >= 0 and value.is_integer() for value in values):
        return None
    return int(max(values))
