"""How long a batch may run. Runs are not pre-empted, so a long one blocks every short deadline behind it."""

MEMORY_NS = 10_000_000_000
NO_DEADLINE_NS = 400_000_000  # stands in for the tightest deadline while there is none
MIN_CAP_NS = 1_000_000


class RunCap:
    def __init__(self) -> None:
        self.tightest_ns = NO_DEADLINE_NS  # of those configured, and those seen lately
        self._configured_ns = NO_DEADLINE_NS
        self._seen_ns = 0

    def expect(self, budget_ns: int) -> None:
        self._configured_ns = min(self._configured_ns, budget_ns)
        self.tightest_ns = min(self.tightest_ns, budget_ns)

    def note(self, now_ns: int, budget_ns: int) -> None:
        if budget_ns <= self.tightest_ns or now_ns - self._seen_ns > MEMORY_NS:
            self.tightest_ns = min(budget_ns, self._configured_ns)
            self._seen_ns = now_ns

    def for_deadlines(self, first_ns: int) -> int:
        """Two such runs fit in a deadline: the one a request waits for, and its own.

        `first_ns` is the cost of the batch's first request. Rows that come nearly free are always let in.
        """
        return max(self.tightest_ns * 2 // 5, first_ns * 3 // 2, MIN_CAP_NS)

    def for_patient(self, now_ns: int, first_ns: int) -> int:
        if now_ns - self._seen_ns > MEMORY_NS:
            self.tightest_ns = self._configured_ns
        return max(self.tightest_ns // 4, first_ns * 3 // 2, MIN_CAP_NS)
