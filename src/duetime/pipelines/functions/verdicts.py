"""Reads what a check returned.

1. Only a real bool passes a row. Nothing is judged by its truthiness: "no", NaN and 2 are all true to Python.
2. A tuple is always the verdicts and then the reason, never two rows.
3. Whatever is not understood is an error, even if an earlier row was blocked.
"""

from typing import Any

import numpy as np

from duetime.errors import quoted

MAX_REASON = 64

_EXPECTED = "return one bool a row, as an array or a list"


class BadReturn(Exception):
    """The function did not raise, but what it returned cannot be used."""


def objection(returned: object, rows: int) -> tuple[str, str | None] | None:
    """The message and the reason for the first row that is blocked, or None if all pass."""
    reasons: list[Any] | None = None
    if isinstance(returned, tuple):
        if len(returned) != 2:
            raise BadReturn(f"the check returned a tuple of {len(returned)}; a tuple must be (bools, reason)")
        returned, reasons = returned[0], _reasons(returned[1], rows)
    verdicts = _verdicts(returned, rows)
    if verdicts.count(True) == rows:
        return None
    row, verdict = next((row, verdict) for row, verdict in enumerate(verdicts) if verdict is not True)
    message = "the check said no" if rows == 1 else f"the check said no to row {row}"
    if not (reason := verdict or (reasons and reasons[row])):
        return message, None
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise BadReturn(
            f"the check gave the reason {quoted(reason)}; use at most {MAX_REASON} printable characters"
        )
    code = reason.encode().decode()  # a plain str, even from a member of an enum
    return f"{message}: {code}", code


def _verdicts(returned: object, rows: int) -> list[bool | str]:
    if type(returned) is np.ndarray and returned.dtype.char == "?" and returned.shape == (rows,):
        verdicts: list[bool | str] = returned.tolist()
        return verdicts
    if isinstance(returned, bool | np.bool_):
        if rows != 1:
            raise BadReturn(f"the check returned a single bool for {rows} rows; {_EXPECTED}")
        return [bool(returned)]
    listed = returned if isinstance(returned, list) else _listed(returned)
    if len(listed) != rows:
        raise BadReturn(f"the check's verdicts have length {len(listed)}, not {rows}; {_EXPECTED}")
    return [_verdict(item, row) for row, item in enumerate(listed)]


def _listed(returned: object) -> list[Any]:
    if not hasattr(returned, "__array__"):
        raise BadReturn(f"the check returned {_name(returned)}; {_EXPECTED}")
    array = np.asanyarray(returned)  # which keeps a mask, so that a masked row is listed as None
    if array.dtype.kind not in "bO":  # where bools and strings are mixed, NumPy turns True into "True"
        raise BadReturn(f"the check returned {array.dtype} values; {_EXPECTED}")
    listed: list[Any] = np.atleast_1d(array).tolist()
    return listed


def _verdict(item: object, row: int) -> bool | str:
    if isinstance(item, np.ndarray):
        item = item.tolist()
    if isinstance(item, list) and len(item) == 1:
        item = item[0]
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, str) and item:
        return item
    raise BadReturn(f"the check returned {_name(item)} for row {row}; give True, False or a reason code")


def _reasons(given: Any, rows: int) -> list[Any]:
    if hasattr(given, "tolist"):
        given = given.tolist()
    reasons = list(given) if isinstance(given, list | tuple) else [given] * rows
    if len(reasons) != rows or not all(reason is None or isinstance(reason, str) for reason in reasons):
        raise BadReturn(
            "the check returned a tuple whose second item is no reason; "
            "return (bools, reason), with one str or one for each row"
        )
    return reasons


def _name(value: object) -> str:
    if value is None:
        return "None"
    return "an empty str" if isinstance(value, str) and not value else f"type {type(value).__name__}"
