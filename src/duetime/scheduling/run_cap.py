"""How long a batch may run. Runs are not pre-empted, so a long one blocks every short deadline behind it.

Models that compete for cores share one RunCap. It follows the tightest deadline that is configured or was
seen lately. Shortening a patient batch makes nobody late, so those remember a deadline for longer.
"""

NO_DEADLINE_NS = 400_000_000  # stands in for the tightest deadline while there is none
MEMORY_NS = 500_000_000
PATIENT_MEMORY_NS = 10_000_000_000
MIN_CAP_NS = 1_000_000


class RunCap:
    def __init__(self) -> None:
        self.tightest_ns = self._patient_tightest_ns = self._configured_ns = NO_DEADLINE_NS
        self._seen_ns = self._patient_seen_ns = 0

    def expect(self, budget_ns: int) -> None:
        self.tightest_ns = self._patient_tightest_ns = self._configured_ns = min(
            self._configured_ns, budget_ns
        )

    def note(self, now_ns: int, budget_ns: int) -> None:
        if budget_ns <= self.tightest_ns or now_ns - self._seen_ns > MEMORY_NS:
            self.tightest_ns, self._seen_ns = min(budget_ns, self._configured_ns), now_ns
        if budget_ns <= self._patient_tightest_ns or now_ns - self._patient_seen_ns > PATIENT_MEMORY_NS:
            self._patient_tightest_ns, self._patient_seen_ns = self.tightest_ns, now_ns

    def horizon_ns(self, budget_ns: int, first_ns: int) -> int:
        """The deadline that a batch must respect, given the budget and the cost of its first request.

        A deadline that this one request already overruns cannot be saved by keeping the batch small.
        """
        return self.tightest_ns if first_ns <= self.tightest_ns else min(budget_ns, NO_DEADLINE_NS)

    def for_deadlines(self, budget_ns: int, first_ns: int) -> int:
        """Two such runs fit in a deadline: the one a request waits for, and its own."""
        return max(self.horizon_ns(budget_ns, first_ns) * 2 // 5, MIN_CAP_NS)

    def for_patient(self, now_ns: int) -> int:
        if now_ns - self._patient_seen_ns > PATIENT_MEMORY_NS:
            self._patient_tightest_ns = self._configured_ns
        return max(self._patient_tightest_ns // 4, MIN_CAP_NS)
