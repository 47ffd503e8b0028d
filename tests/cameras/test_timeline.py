"""The time of capture, from seeded streams whose true captures are known."""

import random

import pytest

from duetime.cameras.timeline import Timeline

MS, S = 10**6, 10**9
STEP = 40 * MS
TOLERATED = 100 * MS


def dated(frames, **options):
    """`frames` are (arrival, stamp). Gives each one's age on arrival, and whether the stream was given up."""
    timeline, ages, gave_up = Timeline(frames[0][0], TOLERATED, **options), [], False
    for arrival, stamp in frames:
        captured = timeline.captured_ns(arrival, stamp)
        ages.append(None if captured is None else arrival - captured)
        gave_up |= timeline.is_behind
    return ages, gave_up


@pytest.mark.parametrize("seed", range(10))
def test_stalls_are_seen_through_jitter_drift_and_jumps_of_the_clock(seed):
    rng = random.Random(seed)
    pace, offset = 1 + rng.uniform(-0.001, 0.001), rng.randrange(10**6 * S)
    frames, truths, free = [], [], 0
    for number in range(20_000):
        captured = number * STEP
        if number > 50 and rng.random() < 0.002 and free < captured:
            free = captured + rng.randrange(5 * S)
        elif number > 50 and rng.random() < 0.001 and free < captured:
            offset += rng.choice([-(2**33) * S // 90_000, -S, -100 * MS, 3600 * S])
        free = max(free + MS, captured + rng.randrange(5 * MS))
        frames.append((free, int(captured * pace) + offset))
        truths.append(free - captured)
    ages, gave_up = dated(frames)
    assert max(truths) > S and not gave_up
    assert max(abs(age - truth) for age, truth in zip(ages[10:], truths[10:], strict=True)) < 45 * MS


@pytest.mark.parametrize("gap", [0, 10 * MS, 30 * MS])
def test_no_frame_of_the_first_burst_passes_for_fresh(gap):
    frames = [(max(S + number * gap, number * STEP), number * STEP) for number in range(200)]
    ages, _ = dated(frames)
    assert {age for age, (arrival, stamp) in zip(ages, frames, strict=True) if arrival > stamp} == {None}
    assert ages[-1] == 0


def test_a_clock_that_runs_fast_is_not_an_endless_burst():
    ages, gave_up = dated([(number * STEP, 2 * number * STEP) for number in range(200)])
    assert (ages[-1], gave_up) == (0, False)


def test_a_lag_that_stays_asks_for_a_new_connection_and_a_small_one_is_forgiven():
    def with_lag(lag):
        return dated([(number * STEP + lag * (number > 50), number * STEP) for number in range(2000)])

    assert with_lag(S)[1]
    ages, gave_up = with_lag(60 * MS)
    assert (round(ages[51] / MS), ages[-1], gave_up) == (60, 0, False)


def test_a_sender_that_restarts_does_not_inherit_the_lag_of_its_last_frame():
    before = [(number * STEP + S * (number == 99), number * STEP) for number in range(100)]
    ages, _ = dated(before + [(5 * S + number * STEP, number * STEP) for number in range(10)])
    assert (ages[99] > 0.9 * S, ages[100], ages[-1]) == (True, None, 0)


def test_frames_sent_out_of_order_are_as_old_as_their_wait():
    order = [number + shift for number in range(0, 300, 3) for shift in (2, 0, 1)]
    ages, _ = dated([(index * STEP, number * STEP) for index, number in enumerate(order)], reorders=True)
    assert [round(age / MS) for age in ages[-3:]] == [0, 120, 120]


def test_the_wait_for_the_next_frame_to_begin_is_charged():
    assert dated([(number * STEP, number * STEP) for number in range(50)], held=2)[0][-1] == 2 * STEP


def test_without_timestamps_a_frame_is_as_old_as_its_arrival():
    ages, gave_up = dated([(number * S, None) for number in range(10)])
    assert (ages[0], set(ages[1:]), gave_up) == (None, {0}, False)
