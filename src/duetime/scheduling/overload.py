"""Tells a burst, which is worth queueing for, from lasting overload, which is not."""


class Overload:
    """Overload is lasting once refusals have gone on for a whole deadline, with no gap of that length."""

    __slots__ = ("_last_ns", "_since_last_run", "_since_ns")

    def __init__(self) -> None:
        self._since_ns: int | None = None
        self._last_ns = 0
        self._since_last_run = False

    def refused(self, now_ns: int, budget_ns: int) -> None:
        if self._since_ns is None or now_ns - self._last_ns > budget_ns:
            self._since_ns = now_ns
        self._last_ns = now_ns
        self._since_last_run = True

    def ran(self, *, queue_is_empty: bool) -> None:
        if queue_is_empty and not self._since_last_run:
            self._since_ns = None
        self._since_last_run = False

    def is_lasting(self, now_ns: int, budget_ns: int) -> bool:
        since_ns = self._since_ns
        return since_ns is not None and now_ns - self._last_ns <= budget_ns <= now_ns - since_ns
