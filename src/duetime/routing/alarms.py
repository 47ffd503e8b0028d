"""The times at which requests want another look. They share one timer, which belongs to the caller."""

import heapq
import itertools
from collections.abc import Callable
from typing import Protocol

from duetime.scheduling.work import NEVER


class Sleeper(Protocol):
    wake_ns: int
    """Only the alarm for this time counts, so none ever has to be taken out."""

    def wake(self, now_ns: int) -> None: ...


class Alarms:
    def __init__(self, set_timer: Callable[[int], None]) -> None:
        """`set_timer` replaces the timer with one that calls `ring` at the given time."""
        self._set_timer = set_timer
        self._heap: list[tuple[int, int, Sleeper]] = []
        self._order = itertools.count()
        self._timer_ns = NEVER

    def set(self, sleeper: Sleeper, when_ns: int) -> None:
        sleeper.wake_ns = when_ns
        heapq.heappush(self._heap, (when_ns, next(self._order), sleeper))
        if when_ns < self._timer_ns:
            self._timer_ns = when_ns
            self._set_timer(when_ns)

    def ring(self, now_ns: int) -> None:
        heap = self._heap
        try:
            while heap and (heap[0][0] <= now_ns or heap[0][0] != heap[0][2].wake_ns):
                when_ns, _, sleeper = heapq.heappop(heap)
                if when_ns == sleeper.wake_ns:
                    sleeper.wake_ns = NEVER
                    sleeper.wake(now_ns)
        finally:
            self._timer_ns = heap[0][0] if heap else NEVER
            if heap:
                self._set_timer(self._timer_ns)
