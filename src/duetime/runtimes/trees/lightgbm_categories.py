"""Finds the columns that LightGBM's lists of labels belong to. The file gives only their order.

Usually they are just the features that it calls categorical. But an ordered pandas category is trained as a
number, and a column of whole numbers may have been called categorical. So each list goes to a column whose
values could be its codes: to as many categorical ones as can be, and then to as many as can be whose highest
value is the last code. A tie is an error, and so are other columns whose values look more like the codes.
"""

from collections.abc import Callable
from typing import NamedTuple

from duetime.errors import quoted
from duetime.runtimes.trees.facts import Label, Unusable, damaged

_Merit = tuple[int, int]


class _Column(NamedTuple):
    place: int
    is_categorical: bool
    lowest: int
    highest: int


class _Labels(NamedTuple):
    last_code: int
    are_numbers: bool


class _Placing(NamedTuple):
    merit: _Merit
    columns: tuple[int, ...]
    rival: tuple[int, ...] | None = None
    """Other columns of the same merit."""


def place_categories(
    lists: list[list[Label]], names: list[str], ranges: list[str], declared: set[int]
) -> dict[int, list[Label]]:
    wanted = [_Labels(len(each) - 1, all(map(_is_number, each))) for each in lists]
    columns = {
        place: column for place, seen in enumerate(ranges) if (column := _column(place, seen, declared))
    }
    found, closest = (_best(wanted, list(columns.values()), merit) for merit in (_usualness, _likeness))
    likeness = sum(_likeness(each, columns[at])[0] for each, at in zip(wanted, found.columns, strict=True))
    if rival := (closest.columns if closest.merit[0] > likeness else found.rival):
        one, other = min(set(found.columns) - set(rival)), min(set(rival) - set(found.columns))
        raise Unusable(
            f"does not show whether {quoted(names[one])} or {quoted(names[other])} is a pandas category; "
            "train it with just its category columns as categorical_feature and no unused label, or save it "
            "with pandas_categorical = None and send codes"
        )
    return dict(zip(found.columns, lists, strict=True))


def _usualness(labels: _Labels, column: _Column) -> _Merit:
    return column.is_categorical, column.highest == labels.last_code


def _likeness(labels: _Labels, column: _Column) -> _Merit:
    """Text in the wrong column fails every request. Numbers there would pass, so any wider range counts."""
    span = column.highest - column.lowest
    return span if labels.are_numbers else span == labels.last_code, column.is_categorical


def _best(
    wanted: list[_Labels], columns: list[_Column], merit_of: Callable[[_Labels, _Column], _Merit]
) -> _Placing:
    # For each count of lists, the best way to place that many in the columns so far.
    best: list[_Placing | None] = [_Placing((0, 0), ()), *[None] * len(wanted)]
    for column in columns:
        for index in reversed(range(len(wanted))):
            if (before := best[index]) is not None and column.highest <= wanted[index].last_code:
                first, second = merit_of(wanted[index], column)
                placing = _Placing(
                    (before.merit[0] + first, before.merit[1] + second),
                    (*before.columns, column.place),
                    before.rival and (*before.rival, column.place),
                )
                best[index + 1] = _better(best[index + 1], placing)
    if (found := best[-1]) is None:
        raise damaged("its pandas_categorical fits none of its features")
    return found


def _better(old: _Placing | None, new: _Placing) -> _Placing:
    if old is None or new.merit > old.merit:
        return new
    return old._replace(rival=new.columns) if new.merit == old.merit else old


def _column(place: int, seen: str, declared: set[int]) -> _Column | None:
    """From a feature's entry in feature_infos. None if its values cannot be codes."""
    if seen == "none":
        return _Column(place, place in declared, -1, -1)
    values, is_range = [float(each) for each in seen.strip("[]").split(":")], seen.startswith("[")
    if is_range and not all(value >= 0 and value.is_integer() for value in values):
        return None
    lowest = min((value for value in values if value >= 0), default=-1)  # -1 is the bin for missing values
    return _Column(place, place in declared or not is_range, int(lowest), int(max(values)))


def _is_number(label: Label) -> bool:
    """As a record's value: it may come as text."""
    try:
        float(label)
    except ValueError:
        return False
    return True
