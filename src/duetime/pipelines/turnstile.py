"""Where requests wait to enter a busy pipeline. It has no clock of its own, and does no I/O.

Each stage takes a request up to a pass of the event loop, and a pass is as long as all the work in it. If a
whole crowd came in, they would reach a cut-off together, with most of their work done and wasted.

Rules:
- Only so many go in with each pass as keep it short. How many are inside is no concern: they may be waiting
  for a distant store, which costs nothing.
- The highest priority goes first, and then the one that can wait least.
- A burst may wait for two fifths of its deadline. Under lasting overload that would only make every answer
  slow, so the queue is then kept short. Whoever would wait longer is refused at once.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections.abc import Callable
from typing import NamedTuple

from duetime.request import Request
from duetime.scheduling.overload import Overload

PASS_SHARE = 1 / 12  # these are of the deadline
BURST_SHARE, OVERLOAD_SHARE, LATEST_SHARE = 2 / 5, 1 / 8, 1 / 2
FIRST_QUOTA, MIN_QUOTA, MAX_QUOTA = 16, 10, 64
"""In one pass. Other work may make passes long too, and must not shut everybody out."""
MAX_STEP = 1.25  # so that one stall changes little


class Ticket(NamedTuple):
    priority: int
    latest_ns: int
    number: int
    request: Request


class Loop(NamedTuple):
    next_pass: Callable[[Callable[[], None]], object]
    models_ns: Callable[[], int]
    """For how long, so far, models have held the loop. Their schedulers answer for that time."""
    send: Callable[[], None]
    """Send what the first stages have gathered."""


class Turnstile:
    def __init__(
        self,
        loop: Loop,
        clock_ns: Callable[[], int],
        usual_priority: int,
        usual_budget_ns: int,
        enter: Callable[[Request, int], None],
        refuse: Callable[[Request], None],
    ) -> None:
        self.waiting: list[Ticket] = []
        self._loop, self._clock_ns = loop, clock_ns
        self._usual_priority, self._usual_budget_ns = usual_priority, usual_budget_ns
        self._enter, self._refuse = enter, refuse
        self._numbers, self._overload = itertools.count(), Overload()
        self.quota, self._each_ns = float(FIRST_QUOTA), 0.0
        self._full_pass: tuple[int, int, int] | None = None  # its start, `models_ns` then, and its goal
        self._will_open = False

    @property
    def wait_ns(self) -> int:
        return int(len(self.waiting) * self._each_ns)

    def has_room(self, now_ns: int, request: Request) -> bool:
        if len(self.waiting) < self.quota:
            return True
        budget_ns, lag_ns = request.budget_ns, now_ns - request.arrival_ns
        ahead = bisect_left(self.waiting, (*self._rank(request), math.inf))  # after its equals
        if ahead < self.quota:  # it would go in with the next pass
            return True
        wait_ns = ahead * (self._each_ns or budget_ns * PASS_SHARE / FIRST_QUOTA)
        # One that goes ahead of most is not what makes the queue long.
        is_short = wait_ns <= budget_ns * OVERLOAD_SHARE or 2 * ahead < len(self.waiting)
        if lag_ns + wait_ns <= budget_ns * BURST_SHARE and (
            is_short or not self._overload.is_lasting(now_ns, request)
        ):
            return True
        self._overload.refused(now_ns, request)
        return False

    def refused_inside(self, request: Request) -> None:
        """A model that turns away those who have waited here would otherwise hide the overload."""
        if self.waiting and request.budget_ns:
            self._overload.refused(self._clock_ns(), request)

    def add(self, request: Request) -> None:
        request.place = ticket = Ticket(*self._rank(request), next(self._numbers), request)
        insort(self.waiting, ticket)
        if not self._will_open:
            self._open_soon()

    def remove(self, ticket: Ticket) -> None:
        ticket.request.place = None
        del self.waiting[bisect_left(self.waiting, ticket[:-1])]

    def _rank(self, request: Request) -> tuple[int, int]:
        latest_ns = request.arrival_ns + int(request.budget_ns * LATEST_SHARE)
        return request.priority or self._usual_priority, latest_ns

    def _open_soon(self) -> None:
        self._will_open = True
        self._loop.next_pass(self._open)

    def _open(self) -> None:
        now_ns, models_ns, waiting = self._clock_ns(), self._loop.models_ns(), self.waiting
        self._will_open = False
        if self._full_pass is not None:
            self._learn(now_ns, models_ns, *self._full_pass)
        room = int(self.quota)
        self._full_pass = None
        if len(waiting) > room:
            self._open_soon()
            self._drop_the_late(now_ns, room)
        if len(waiting) > room:
            goal_ns = int(min(waiting[0].request.budget_ns, self._usual_budget_ns) * PASS_SHARE)
            self._full_pass = now_ns, models_ns, goal_ns
        while waiting and room:  # one at a time, since an outcome may lead a caller to cancel another
            room -= 1
            self._enter(waiting.pop(0).request, self._clock_ns())
        self._loop.send()

    def _learn(self, now_ns: int, models_ns: int, began_ns: int, models_then_ns: int, goal_ns: int) -> None:
        took_ns = now_ns - began_ns
        each_ns = took_ns / int(self.quota)
        known_ns = self._each_ns or goal_ns / FIRST_QUOTA
        self._each_ns = known_ns + (min(each_ns, 2 * known_ns) - known_ns) / 8
        step = goal_ns / max(took_ns - models_ns + models_then_ns, 1)
        quota = self.quota * min(max(step, 1 / MAX_STEP), MAX_STEP)
        self.quota = min(max(quota, MIN_QUOTA), MAX_QUOTA)

    def _drop_the_late(self, now_ns: int, spared: int) -> None:
        """As long as there are others to fill their places. Each priority has its latest ones first."""
        waiting, index = self.waiting, 0
        while index < len(waiting) > spared:
            if (ticket := waiting[index]).latest_ns < now_ns:
                self.remove(ticket)
                self._overload.refused(now_ns, ticket.request)
                self._refuse(ticket.request)
            else:
                index = bisect_left(waiting, (ticket.priority + 1,))
