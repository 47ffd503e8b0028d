"""Whether a place should get requests, from how its last ones ended.

Rules:
- A few failures in a row eject it, for longer each time. It comes back to a share of its traffic that grows,
  and one failure before that is whole ejects it again.
- A refusal is no failure, but it is no quick answer either. Both count as setbacks, which fade with time.
- A place that has let a request down is in doubt until it answers one in time. That does not fade.
"""

FAILURES_TO_EJECT = 3
FIRST_EJECTION_NS, LONGEST_EJECTION_NS = 500_000_000, 8_000_000_000
FORGIVEN_AFTER_NS = 30_000_000_000
RETURN_NS = 2_000_000_000
FIRST_SHARE = 0.1
FIRST_TRIAL_GAP_NS, LONGEST_TRIAL_GAP_NS = 125_000_000, 4_000_000_000
SETBACK_GAIN = 0.1
SETBACK_HALF_LIFE_NS = 500_000_000

_LONG_AGO_NS = -(2**62)


class Health:
    def __init__(self) -> None:
        self.ejections = self.refused_budget_ns = 0
        self._failures = self._ejection_ns = self._setback_ns = 0
        self.in_doubt = False
        self._returns_ns = self._tried_ns = _LONG_AGO_NS
        self._trial_gap_ns = FIRST_TRIAL_GAP_NS
        self._setbacks = 0.0

    def share(self, now_ns: int) -> float:
        """Of the requests that would best go here: 0 while it is ejected, and 1 once it is fully back."""
        back_ns = now_ns - self._returns_ns
        if back_ns >= RETURN_NS:
            return 1.0
        return 0.0 if back_ns < 0 else FIRST_SHARE + (1 - FIRST_SHARE) * back_ns / RETURN_NS

    def setbacks(self, now_ns: int) -> float:
        """The recent share of its requests that brought no answer."""
        return self._setbacks and self._setbacks * 0.5 ** ((now_ns - self._setback_ns) / SETBACK_HALF_LIFE_NS)

    def wants_trial(self, now_ns: int) -> bool:
        return self.in_doubt and now_ns >= max(self._tried_ns + self._trial_gap_ns, self._returns_ns)

    def needs_trial(self, now_ns: int) -> bool:
        """Even if the hedging budget is spent."""
        return now_ns - self._tried_ns >= LONGEST_TRIAL_GAP_NS

    def tried(self, now_ns: int) -> None:
        self._tried_ns, self._trial_gap_ns = now_ns, min(2 * self._trial_gap_ns, LONGEST_TRIAL_GAP_NS)

    def answered(self) -> None:
        self._failures, self.in_doubt, self._trial_gap_ns = 0, False, FIRST_TRIAL_GAP_NS
        self._setbacks = self._setbacks * (1 - SETBACK_GAIN) if self._setbacks > 1e-3 else 0.0

    def refused(self, now_ns: int, budget_ns: int) -> None:
        """Or brought no answer in some other way."""
        self.refused_budget_ns = budget_ns or self.refused_budget_ns
        before = self.setbacks(now_ns)
        self._setbacks, self._setback_ns = before + (1 - before) * SETBACK_GAIN, now_ns

    def failed(self, now_ns: int, sent_ns: int, *, by_silence: bool = False) -> bool:
        """Whether this ejects it. Silence shows late, when it may be over, so it lengthens no ejection."""
        if sent_ns < self._returns_ns:
            return False  # it has been ejected for that already
        self._failures += 1
        if self._failures < FAILURES_TO_EJECT and not (self._ejection_ns and self.share(now_ns) < 1):
            return False
        is_relapse = now_ns - self._returns_ns < FORGIVEN_AFTER_NS and not by_silence
        self._ejection_ns = max(
            min(2 * self._ejection_ns, LONGEST_EJECTION_NS) * is_relapse, FIRST_EJECTION_NS
        )
        self._returns_ns, self._failures = now_ns + self._ejection_ns, 0
        self.ejections += 1
        return True

    def reconnected(self, now_ns: int) -> None:
        """Its server was out of reach, which explains its failures, and is back."""
        self._returns_ns, self._failures, self._ejection_ns, self._setbacks = now_ns, 0, 0, 0.0
        self.in_doubt = False
