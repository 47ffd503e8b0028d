"""Tells a burst, which is worth queueing for, from lasting overload, which is not.

Overload is lasting once refusals have gone on for two deadlines, with no gap of one. It then has to be shown
afresh from time to time: callers that retry at once can keep a short queue refusing for ever, although a
full-length queue would hold them all.
"""

from duetime.request import Request

ONSET_DEADLINES = 2
RETEST_DEADLINES = 100


class Overload:
    __slots__ = ("_last_ns", "_since_empty", "_since_ns", "_top", "_top_last_ns", "_top_since_ns")

    def __init__(self) -> None:
        self._since_ns: int | None = None
        self._last_ns = 0
        self._since_empty = False
        self._top = 0  # the highest priority that is being refused; 0 for none
        self._top_since_ns = self._top_last_ns = 0

    def refused(self, now_ns: int, request: Request) -> None:
        if self._since_ns is None or now_ns - self._last_ns > request.budget_ns:
            self._since_ns, self._top = now_ns, 0
        if not self._top or request.priority < self._top or now_ns - self._top_last_ns > request.budget_ns:
            self._top, self._top_since_ns = request.priority, now_ns
        if request.priority == self._top:
            self._top_last_ns = now_ns
        self._last_ns = now_ns
        self._since_empty = True

    def emptied(self) -> None:
        """The queue is empty. If it was so before, with no refusal in between, the overload is over."""
        if not self._since_empty:
            self._since_ns = None
        self._since_empty = False

    def is_refusing(self, now_ns: int, request: Request) -> bool:
        return self._since_ns is not None and now_ns - self._last_ns <= request.budget_ns

    def is_lasting(self, now_ns: int, request: Request) -> bool:
        if self._since_ns is None or not self.is_refusing(now_ns, request):
            return False
        return (now_ns - self._since_ns) // request.budget_ns % RETEST_DEADLINES >= ONSET_DEADLINES

    def spares(self, now_ns: int, request: Request) -> bool:
        """Whether an overload is lasting, but only for lower priorities than this request's."""
        is_new = (
            request.priority == self._top
            and now_ns - self._top_since_ns < ONSET_DEADLINES * request.budget_ns
        )
        return (request.priority < self._top or is_new) and self.is_lasting(now_ns, request)
