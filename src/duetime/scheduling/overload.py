"""Tells a burst, which is worth queueing for, from lasting overload, which is not.

Overload is lasting once refusals have gone on for two deadlines, with no gap of one. It then has to be shown
afresh from time to time: callers that retry at once can keep a short queue refusing for ever, although a
full-length queue would hold them all.
"""

from duetime.request import Request

ONSET_DEADLINES = 2
RETEST_DEADLINES = 40


class Overload:
    __slots__ = ("_last_ns", "_priority", "_priority_ns", "_since_empty", "_since_ns")

    def __init__(self) -> None:
        self._since_ns: int | None = None
        self._last_ns = 0
        self._since_empty = False
        self._priority = self._priority_ns = 0  # the highest that was refused lately, and when

    def refused(self, now_ns: int, request: Request) -> None:
        if self._since_ns is None or now_ns - self._last_ns > request.budget_ns:
            self._since_ns = now_ns
        if request.priority <= self._priority or now_ns - self._priority_ns > request.budget_ns:
            self._priority, self._priority_ns = request.priority, now_ns
        self._last_ns = now_ns
        self._since_empty = True

    def emptied(self) -> None:
        """The queue is empty. If it was so before, with no refusal in between, the overload is over."""
        if not self._since_empty:
            self._since_ns = None
        self._since_empty = False

    def spares(self, request: Request) -> bool:
        """Whether only lower priorities than this request's have been refused lately."""
        return request.priority < self._priority

    def is_refusing(self, now_ns: int, request: Request) -> bool:
        return self._since_ns is not None and now_ns - self._last_ns <= request.budget_ns

    def is_lasting(self, now_ns: int, request: Request) -> bool:
        if self._since_ns is None or not self.is_refusing(now_ns, request):
            return False
        return (now_ns - self._since_ns) // request.budget_ns % RETEST_DEADLINES >= ONSET_DEADLINES
