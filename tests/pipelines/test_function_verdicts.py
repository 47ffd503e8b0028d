"""What a check may return. Anything doubtful must be an error, and never a pass."""

import enum

import numpy as np
import pytest

from duetime.pipelines.functions.verdicts import MAX_REASON, BadReturn, objection


class Why(str, enum.Enum):
    LIMIT = "over_limit"


@pytest.mark.parametrize(
    ("returned", "rows"),
    [
        (True, 1),
        (np.True_, 1),
        (np.array(True), 1),
        ([True, np.True_], 2),
        ([[True], [True]], 2),
        (np.ones(2, bool), 2),
        (np.ones((2, 1), bool), 2),
        (np.array([True, True], object), 2),
        (np.ma.array([True, True]), 2),
        ((True, "unused"), 1),
        ((np.ones(2, bool), ["", None]), 2),
    ],
)
def test_yes(returned, rows):
    assert objection(returned, rows) is None


@pytest.mark.parametrize(
    ("returned", "rows", "ending", "reason"),
    [
        (False, 1, "", None),
        ((False, ""), 1, "", None),
        ((np.False_, "x" * MAX_REASON), 1, ": " + "x" * MAX_REASON, "x" * MAX_REASON),
        ((False, Why.LIMIT), 1, ": over_limit", "over_limit"),
        (["True"], 1, ": True", "True"),
        (np.array([[True], [False]]), 2, " to row 1", None),
        ([True, True, "over_limit", False], 4, " to row 2: over_limit", "over_limit"),
        ((np.array([True, False, False]), np.array(["a", "b", "c"])), 3, " to row 1: b", "b"),
    ],
)
def test_no(returned, rows, ending, reason):
    said = objection(returned, rows)
    assert said == ("the check said no" + ending, reason)
    assert reason is None or type(said[1]) is str


@pytest.mark.parametrize(
    ("returned", "rows"),
    [
        *[(value, 1) for value in (None, 1, 1.0, np.nan, "yes", b"y", {"ok": True}, {True}, iter([True]))],
        *[([value], 1) for value in (None, 1, np.nan, "", np.ma.masked, [True, True], np.ones(1))],
        (True, 2),
        ([], 1),
        ([True], 2),
        ([True, True], 1),
        (np.ones(1), 1),
        (np.ones(3, bool), 2),
        (np.ones((2, 2), bool), 2),
        (np.ones((1, 2), bool), 2),
        (np.array([True, "no"]), 2),
        (np.ma.array([True, True], mask=[False, True]), 2),
        (np.ma.masked, 1),
        ((True,), 1),
        ((True, True), 2),
        ((True, False), 1),
        (([True, True], ["one"]), 2),
        ((False, "x" * (MAX_REASON + 1)), 1),
        ((False, "two\r\nlines"), 1),
    ],
)
def test_anything_else_is_an_error(returned, rows):
    with pytest.raises(BadReturn):
        objection(returned, rows)
