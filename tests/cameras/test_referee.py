"""Which frames are taken and when verdicts are given, with a clock that is passed in."""

import random
from bisect import bisect_right
from itertools import pairwise

import msgspec
import pytest

from duetime.cameras.referee import Referee, working_time_ns

MS = 10**6
DEADLINE, WORKING, SILENCE = 200 * MS, 190 * MS, 500 * MS
RESULT = msgspec.Raw(b"{}")


def play(frames, outcome):
    """`frames` are (arrival, capture). `outcome()` is how long one runs, and why it fails if it does."""
    referee, given, taken = Referee(0, DEADLINE, WORKING, SILENCE), [], []
    arrivals, now, seen = [arrival for arrival, _ in frames], 0, 0

    def pass_time(until):
        while referee.wake_ns <= until:
            given.append((referee.wake_ns, referee.wake(referee.wake_ns)))

    while (newest := bisect_right(arrivals, now) - 1) < len(frames) - 1:
        if newest < seen or now - frames[newest][1] > referee.max_age_ns:
            newest += 1
            pass_time(now := arrivals[newest])
        skipped, seen, captured = newest - seen, newest + 1, frames[newest][1]
        if referee.takes(now, captured, skipped):
            taken.append(captured)
            run, reason = outcome()
            pass_time(now := min(now + run, referee.wake_ns))
            if referee.is_busy:
                verdict = (
                    referee.failed(now, reason, "")
                    if reason
                    else referee.answered(now, RESULT, degraded=False)
                )
                given.append((now, verdict))
    return [*given, (now, referee.stopped(now))], taken, seen


@pytest.mark.parametrize("seed", range(30))
def test_whatever_happens_each_frame_taken_has_one_verdict_in_time_and_there_is_no_silence(seed):
    rng, frames, captured, free = random.Random(seed), [], 0, 0
    for _ in range(2000):
        captured += 33 * MS if rng.random() < 0.99 else rng.randrange(5000 * MS)
        free = max(free + MS, captured + (rng.randrange(2000 * MS) if rng.random() < 0.01 else 0))
        frames.append((free, captured))
    runs = [0, 100 * MS, 100 * MS, 189 * MS, 10**6 * MS]
    given, taken, seen = play(
        frames, lambda: (rng.choice(runs), rng.choice([None, None, "blocked", "refused"]))
    )
    of_frames = [(at, verdict) for at, verdict in given if verdict.captured_ns is not None]
    assert [verdict.captured_ns for _, verdict in of_frames] == taken
    assert all(at - verdict.captured_ns <= WORKING for at, verdict in of_frames)
    assert [verdict.seq for _, verdict in given] == list(range(1, len(given) + 1))
    assert max(b - a for (a, _), (b, _) in pairwise(given)) <= SILENCE + WORKING
    assert len(taken) + sum(verdict.skipped for _, verdict in given) == seen
    assert {v.reason for _, v in given} == {None, "late", "silent", "blocked", "refused", "stopped"}


@pytest.mark.parametrize(("step_ms", "run_ms", "rate"), [(33, 100, 10), (140, 150, 3.5), (400, 100, 2.5)])
def test_a_model_that_fits_the_deadline_gets_no_fail_safe_whatever_the_cameras_rate(step_ms, run_ms, rate):
    frames = [(at * MS, at * MS) for at in range(0, 100_000, step_ms)]
    given, _, _ = play(frames, lambda: (run_ms * MS, None))
    assert {verdict.quality for _, verdict in given[:-1]} == {"full"}
    assert len(given) / 100 == pytest.approx(rate, rel=0.05)


def test_frames_that_come_too_late_give_a_fail_safe_at_once_and_then_one_a_deadline():
    given, taken, _ = play([(at * MS, (at - 300) * MS) for at in range(100, 600, 10)], None)
    assert [(at // MS, v.reason) for at, v in given[:-1]] == [(100, "late"), (300, "late"), (500, "late")]
    assert not taken


def test_a_lost_connection_is_told_at_once_but_failed_attempts_do_not_quicken_the_pace():
    referee = Referee(0, DEADLINE, WORKING, SILENCE)
    referee.takes(0, 0, 0)
    referee.answered(MS, RESULT, degraded=False)
    referee.disconnected(2 * MS, "the stream ended")
    assert referee.wake(2 * MS).detail == "the stream ended"
    referee.disconnected(3 * MS, "refused")
    assert referee.wake(SILENCE) is None
    assert referee.wake(2 * MS + SILENCE).detail == "refused"


def test_a_result_that_comes_past_the_deadline_before_the_timer_is_a_fail_safe():
    referee = Referee(0, DEADLINE, WORKING, SILENCE)
    referee.takes(0, 0, 0)
    verdict = referee.answered(DEADLINE + 1, RESULT, degraded=True)
    assert (verdict.quality, verdict.reason) == ("fail_safe", "late")


def test_time_is_kept_for_sending():
    pairs = [(200, 0), (200, 30), (20, 0)]
    assert [working_time_ns(deadline * MS, network * MS) // MS for deadline, network in pairs] == [
        190,
        170,
        18,
    ]
