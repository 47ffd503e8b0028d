"""Which frames of a camera are taken, and when each verdict is due. This is pure.

Rules:
- One frame is at work at a time. It gets one verdict: its outcome, or the fail-safe just before its deadline.
- A frame that came meanwhile is taken next only if it has time to finish. Otherwise the one after it is,
  since a fail-safe may throw out a good part.
- A frame that arrives past its deadline is not taken. That, or a lost link, gives the fail-safe at once.
- With no frame at work, verdicts are never further apart than the longest silence.
"""

from collections import deque
from typing import Any

import msgspec

from duetime.cameras.verdicts import Verdict
from duetime.config.units import format_duration

SENDING_NS = 10 * 10**6  # kept for sending a verdict, unless the pipeline's reserve for the network is more
RECENT = 8  # frames, whose longest run is expected of the next
HEADROOM = 1.25


def working_time_ns(deadline_ns: int, network_ns: int) -> int:
    """From a frame's capture until it is given up."""
    return deadline_ns - max(network_ns, min(SENDING_NS, deadline_ns // 10))


class Referee:
    def __init__(self, now_ns: int, deadline_ns: int, working_ns: int, max_silence_ns: int) -> None:
        self._deadline_ns, self._working_ns, self._silence_ns = deadline_ns, working_ns, max_silence_ns
        self.wake_ns = now_ns + max_silence_ns
        """When to call `wake`."""
        self.next_seq = 1
        self._captured_ns: int | None = None  # of the frame at work
        self._taken_ns = self._spoke_ns = now_ns
        self._runs_ns = deque([working_ns], RECENT)
        self._skipped = 0
        self._said: str | None = "silent"  # the reason of the last verdict, if that had no frame
        self._late_by_ns = 0  # the age of a frame that came too late, since the last verdict
        self._problem: str | None = None

    @property
    def is_busy(self) -> bool:
        return self._captured_ns is not None

    @property
    def max_age_ns(self) -> int:
        """Of a frame that is waiting, for it to be worth taking."""
        return max(self._working_ns - int(max(self._runs_ns) * HEADROOM), 0)

    def takes(self, now_ns: int, captured_ns: int, skipped: int) -> bool:
        """A frame has come, after `skipped` others. If it is taken, `answered` or `failed` may follow."""
        self._skipped += skipped
        self._problem, self._late_by_ns = None, 0
        if now_ns >= captured_ns + self._working_ns:
            self._skipped += 1
            self._late_by_ns = now_ns - captured_ns
            again_ns = self._spoke_ns + self._deadline_ns
            self.wake_ns = min(self.wake_ns, again_ns if self._said == "late" else now_ns)
            return False
        self._captured_ns, self._taken_ns = captured_ns, now_ns
        self.wake_ns = captured_ns + self._working_ns
        return True

    def disconnected(self, now_ns: int, problem: str) -> None:
        self._problem = problem
        if self._said != "silent" and not self.is_busy:
            self.wake_ns = min(self.wake_ns, now_ns)

    def answered(self, now_ns: int, outputs: msgspec.Raw, *, degraded: bool) -> Verdict:
        self._runs_ns.append(now_ns - self._taken_ns)
        return self._give(now_ns, outputs=outputs, degraded=degraded).at(now_ns)

    def failed(self, now_ns: int, reason: str, detail: str) -> Verdict:
        self._runs_ns.append(self._working_ns if reason in ("late", "refused") else now_ns - self._taken_ns)
        return self._give(now_ns, reason=reason, detail=detail)

    def wake(self, now_ns: int) -> Verdict | None:
        """If a frame was at work and there is a verdict, that frame has been given up."""
        if now_ns < self.wake_ns:
            return None
        if self.is_busy:
            allowed = format_duration(self._working_ns)
            return self.failed(now_ns, "late", f"the pipeline had not answered {allowed} after the capture")
        if self._late_by_ns:
            detail = f"a frame came {format_duration(self._late_by_ns)} after its capture"
            return self._give(now_ns, reason="late", detail=detail)
        return self._give(now_ns, reason="silent", detail=self._problem or "no frame has come")

    def stopped(self, now_ns: int) -> Verdict:
        return self._give(now_ns, reason="stopped", detail="the node is stopping")

    def _give(self, now_ns: int, **fields: Any) -> Verdict:
        captured_ns = self._captured_ns
        until_ns = (now_ns if captured_ns is None else captured_ns) + self._deadline_ns
        verdict = Verdict(self.next_seq, until_ns, captured_ns, self._skipped, **fields)
        self.next_seq += 1
        self._said = verdict.reason if captured_ns is None else None
        self._captured_ns, self._skipped, self._late_by_ns = None, 0, 0
        self._spoke_ns, self.wake_ns = now_ns, now_ns + self._silence_ns
        return verdict
