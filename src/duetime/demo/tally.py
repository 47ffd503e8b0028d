"""What became of each request. It belongs to the phase and the tick in which it was planned to be sent."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from duetime.demo.script import DEADLINE_MS, Phase

DEADLINE_NS = DEADLINE_MS * 10**6
TICKS = 54  # in the planned duration

PLACES = ("edge", "centre", "fallback")
MISSES = ("late", "refused", "expired", "failed")


def judge(status: int, headers: Mapping[bytes, bytes], latency_ns: int) -> str:
    """The place that answered in time, or else the kind of miss."""
    if status != 200:
        return {429: "refused", 503: "refused", 504: "expired"}.get(status, "failed")
    if latency_ns > DEADLINE_NS:
        return "late"
    if headers.get(b"duetime-quality") == b"degraded":
        return "fallback"
    return "centre" if headers.get(b"duetime-place") == b"central" else "edge"


@dataclass
class Counts:
    ends: Counter[str] = field(default_factory=Counter)
    # By tenths of a millisecond, so that a percentile costs no more at the end of a long run.
    _latencies: Counter[int] = field(default_factory=Counter)

    def add(self, end: str, latency_ns: int) -> None:
        self.ends[end] += 1
        self._latencies[-(-latency_ns // 10**5)] += 1

    @property
    def offered(self) -> int:
        """Without those still in flight."""
        return self.ends.total()

    @property
    def on_time(self) -> int:
        return self.ends["edge"] + self.ends["centre"]

    @property
    def degraded(self) -> int:
        return self.ends["fallback"]

    @property
    def missed(self) -> int:
        return sum(self.ends[miss] for miss in MISSES)

    def percentile_ms(self, percent: int) -> float | None:
        """Over every request, up to its reply or its abandonment."""
        left = math.ceil(self.offered * percent / 100)
        for tenths in sorted(self._latencies):
            if (left := left - self._latencies[tenths]) <= 0:
                return tenths / 10
        return None

    def summary(self) -> dict[str, Any]:
        return {
            "offered": self.offered,
            "on_time": self.on_time,
            "degraded": self.degraded,
            **{miss: self.ends[miss] for miss in MISSES},
            "places": {place: self.ends[place] for place in PLACES},
            "p50_ms": self.percentile_ms(50),
            "p99_ms": self.percentile_ms(99),
        }


@dataclass
class Stretch:
    """A phase as it really ran. Times count from the start of the traffic."""

    phase: Phase
    start_ns: int
    end_ns: int | None = None
    sent: int = 0
    counts: Counts = field(default_factory=Counts)

    @property
    def is_settled(self) -> bool:
        return self.end_ns is not None and self.counts.offered == self.sent


class Tally:
    def __init__(self, duration_ns: int) -> None:
        self.duration_ns, self.tick_ns = duration_ns, duration_ns // TICKS
        self.ticks: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self.stretches: list[Stretch] = []
        self.total = Counts()
        self.now_ns = 0
        self.worst_lag_ns = 0
        """How far the sender itself ever fell behind its plan."""
        self.is_restarting = False

    def record(self, stretch: Stretch, planned_ns: int, end: str, latency_ns: int) -> None:
        stretch.counts.add(end, latency_ns)
        self.total.add(end, latency_ns)
        self.ticks[planned_ns // self.tick_ns]["missed" if end in MISSES else end] += 1

    @property
    def whole_ticks(self) -> int:
        """How many are old enough that all their answers are due."""
        return max(self.now_ns - DEADLINE_NS, 0) // self.tick_ns
