"""When a request that is still unanswered gets a speculative copy, and how many do."""

from collections import deque

SHARE = 0.05  # of requests
FIRST_SAVINGS, MAX_SAVINGS = 2, 20  # copies
QUANTILE = 0.95
WINDOW = 200
MIN_OVERDUE_NS = 2_000_000  # below this it is more likely our own loop that is late

_REFRESH_EVERY = 20


class Hedging:
    """Of one model. Lateness is pooled over its upstreams: by its own record, a slow one is never late."""

    def __init__(self) -> None:
        self._savings: float = FIRST_SAVINGS
        self._lateness_ns: deque[int] = deque(maxlen=WINDOW)
        self._high_ns = self._count = 0

    def earn(self) -> None:
        if self._savings < MAX_SAVINGS:
            self._savings += SHARE

    def pay(self) -> bool:
        """For one copy, if there is enough."""
        has_enough = self._savings >= 1
        self._savings -= has_enough
        return has_enough

    def record(self, expected_ns: int, took_ns: int) -> None:
        self._lateness_ns.append(took_ns - expected_ns)
        self._count += 1
        if self._count % _REFRESH_EVERY == 0:
            ordered = sorted(self._lateness_ns)
            self._high_ns = ordered[int((len(ordered) - 1) * QUANTILE)]

    def overdue_ns(self, expected_ns: int) -> int:
        """The 95th percentile of a request's time. The floor saves the budget for those that are far out."""
        return expected_ns + max(self._high_ns, expected_ns // 4, MIN_OVERDUE_NS)
