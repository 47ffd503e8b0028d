import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duetime.scheduling.estimates import MAX_FRESH_NS, RunTimes, size_class

MS = 10**6


def learned(*runs):
    times = RunTimes()
    for rows, took_ms in runs:
        times.record(0, rows, took_ms * MS)
    return times


@given(st.integers(1, 10**6))
@settings(derandomize=True)
def test_a_size_class_is_within_a_quarter_of_its_rows(rows):
    assert rows <= size_class(rows) <= rows * 1.25
    assert size_class(size_class(rows)) == size_class(rows)


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 10**4)), min_size=1), st.integers(1, 5000))
@settings(derandomize=True)
def test_any_history_gives_a_sane_estimate(runs, rows):
    times = learned(*runs)
    assert 0 <= times.median_ns(rows) <= times.high_ns(rows)


def test_one_stall_moves_nothing():
    times = learned((1, 2), (1, 2), (1, 900))
    assert times.median_ns(1) == times.high_ns(1) == 2 * MS


def test_the_high_quantile_sees_a_slow_minority():
    times = learned(*[(1, 2), (1, 2), (1, 2), (1, 9)] * 8)
    assert (times.median_ns(1), times.high_ns(1)) == (2 * MS, 9 * MS)


@pytest.mark.parametrize(("rows", "expected_ms"), [(4, 14), (16, 26)])
def test_other_sizes_follow_the_line_through_the_known(rows, expected_ms):
    assert learned((1, 11), (8, 18)).median_ns(rows) == pytest.approx(expected_ms * MS)


def test_sizes_not_run_lately_follow_those_that_were_and_then_all_decay():
    times = learned((1, 1), (8, 4))
    times.decay(2 * MAX_FRESH_NS)
    for _ in range(8):
        times.record(2 * MAX_FRESH_NS, 1, 10 * MS)
    assert times.median_ns(8) == 40 * MS
    times.decay(4 * MAX_FRESH_NS)
    assert (times.high_ns(1), times.high_ns(8)) == (1 * MS, 4 * MS)
