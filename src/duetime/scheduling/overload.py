"""Tells a burst, which is worth queueing for, from lasting overload, which is not."""


class Overload:
    """Overload is lasting once refusals have gone on for a whole deadline, with no gap of that length."""

    __slots__ = ("_last_ns", "_since_empty", "_since_ns")

    def __init__(self) -> None:
        self._since_ns: int | None = None
        self._last_ns = 0
        self._since_empty = False

    def refused(self, now_ns: int, budget_ns: int) -> None:
        if self._since_ns is None or now_ns - self._last_ns > budget_ns:
            self._since_ns = now_ns
        self._last_ns = now_ns
        self._since_empty = True

    def emptied(self) -> None:
        """The queue is empty. If it was so before, with no refusal in between, the overload is over."""
        if not self._since_empty:
            self._since_ns = None
        self._since_empty = False

    def is_lasting(self, now_ns: int, budget_ns: int) -> bool:
        since_ns = self._since_ns
        return since_ns is not None and now_ns - self._last_ns <= budget_ns <= now_ns - since_ns
