import re

import pytest

from duetime.demo import picture, report
from duetime.demo.script import PHASES
from duetime.demo.tally import DEADLINE_NS, Counts, Stretch, Tally, judge

MS, S = 10**6, 10**9
CENTRAL = {b"duetime-place": b"central", b"duetime-quality": b"full"}
DEGRADED = {b"duetime-place": b"fallback", b"duetime-quality": b"degraded"}


def played(ends, phase_s=5, duration_s=20):
    """A run in which every request of a phase, 250 a second, had the same end."""
    tally = Tally(duration_s * S)
    for phase, end in zip(PHASES, ends, strict=False):
        stretch = Stretch(phase, tally.now_ns, tally.now_ns + phase_s * S)
        tally.stretches.append(stretch)
        for planned_ns in range(stretch.start_ns, stretch.end_ns, 4 * MS):
            tally.record(stretch, planned_ns, end, 12 * MS)
        tally.now_ns = stretch.end_ns
    return tally


@pytest.mark.parametrize(
    ("status", "headers", "latency_ns", "end"),
    [
        (200, {b"duetime-place": b"local"}, DEADLINE_NS, "edge"),
        (200, CENTRAL, MS, "centre"),
        (200, DEGRADED, MS, "fallback"),
        (200, CENTRAL, DEADLINE_NS + 1, "late"),
        (200, DEGRADED, DEADLINE_NS + 1, "late"),
        (429, {}, MS, "refused"),
        (503, {}, MS, "refused"),
        (504, {}, MS, "expired"),
        (500, {}, MS, "failed"),
    ],
)
def test_a_reply_has_one_end(status, headers, latency_ns, end):
    assert judge(status, headers, latency_ns) == end


def test_rounding_hides_no_request():
    shares = [report.share(count, 10_000) for count in (0, 1, 5000, 9999, 10_000)]
    assert shares == ["0%", "0.1%", "50.0%", "99.9%", "100%"]


def test_percentiles_cover_misses_too():
    counts = Counts()
    assert counts.percentile_ms(50) is None
    for _ in range(98):
        counts.add("edge", 10 * MS)
    counts.add("late", 150 * MS)
    counts.add("expired", S)
    assert (counts.percentile_ms(50), counts.percentile_ms(99)) == (10, 150)


def test_degraded_answers_and_misses_are_told_apart_from_those_on_time():
    tally = played(["edge", "centre", "fallback", "refused"])
    assert report.table(tally)[-1].split()[:8] == ["all", "5,000", *["1,250"] * 4, "50.0%", "25.0%"]
    text = " ".join(report.closing(tally))
    assert "3,750 of 5,000 requests (75.0%)" in text and "Missed: 1,250 refused." in text
    assert "busy" not in text
    tally.worst_lag_ns = 250 * MS
    assert "250 ms behind" in " ".join(report.closing(tally))


def test_each_lane_has_bars_under_the_phases_that_it_answered():
    ruler, *lines = picture.frame(played(["edge", "centre", "fallback", "late"]), colour=False)
    for lane, phase in zip(["edge", "centre", "fallback", "missed"], PHASES, strict=True):
        line = next(line for line in lines if line.startswith(lane))
        marks = {other: line[ruler.index(other.name) + 3] for other in PHASES}
        assert marks == {other: "█" if other is phase else "·" for other in PHASES}


@pytest.mark.parametrize(("phase_s", "duration_s"), [(1, 4), (5, 20), (30, 4), (150, 600)])
def test_frames_keep_their_height_and_fit_a_small_terminal(phase_s, duration_s):
    for begun in range(5):
        tally = played(["edge", "centre", "fallback", "late"][:begun], phase_s, duration_s)
        plain, coloured = (picture.frame(tally, colour=colour) for colour in (False, True))
        assert [re.sub(r"\x1b\[\d+m", "", line) for line in coloured] == plain
        assert len(report.opening() + plain) == 24
        assert max(map(len, report.opening() + plain + report.closing(tally))) < 80
