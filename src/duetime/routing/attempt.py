"""One copy of a routed request, for a place or for the fallback; and the time that it may have."""

from typing import Protocol

from duetime.errors import RequestError
from duetime.request import Request, Taker, Terms
from duetime.routing.choice import Option, Place
from duetime.routing.router import Router
from duetime.scheduling.work import NEVER, margin_ns
from duetime.tensors import Tensors

TIMER_LAG_NS = 2_000_000  # an event loop's timers tick in milliseconds


class Sender(Protocol):
    def terms(self) -> Terms: ...

    def answered(self, attempt: "Attempt", outputs: Tensors, queue_ns: int, run_ns: int) -> None: ...

    def failed(self, attempt: "Attempt", error: RequestError) -> None: ...


class Attempt(Request):
    __slots__ = ("expected_ns", "may_degrade", "reason", "sender", "sent_ns", "taker", "to")

    expected_ns: int
    may_degrade: bool
    reason: str
    sender: Sender
    sent_ns: int
    taker: Taker
    to: Place | None
    """None for the fallback."""

    def terms(self) -> Terms:
        terms = self.sender.terms()
        return terms if self.may_degrade else terms._replace(may_degrade=False)

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        self.sender.answered(self, outputs, queue_ns, run_ns)

    def fail(self, error: RequestError) -> None:
        self.sender.failed(self, error)


class Allowance:
    """Places get less than the whole deadline, so that the ladder still has time when they use all of theirs.

    That also keeps a full local queue from jamming the fallback.
    """

    __slots__ = ("_request", "_reserve_ns", "final_ns")

    def __init__(self, request: Request) -> None:
        self._request = request
        self._reserve_ns = 0  # for the fallback
        self.final_ns = request.arrival_ns + request.budget_ns if request.budget_ns else NEVER
        """After this there is time only for the default."""

    def leave_time_for_ladder(self, now_ns: int, router: Router) -> None:
        budget_ns = self._request.budget_ns
        if router.default is not None:
            self.final_ns -= min(max(margin_ns(budget_ns), TIMER_LAG_NS), budget_ns // 2)
        if router.fallback is not None and router.fallback.ready:
            run_ns = router.fallback.forecast(now_ns, self._request).own_ns
            self._reserve_ns = min(margin_ns(budget_ns) + TIMER_LAG_NS + 2 * run_ns, budget_ns // 2)

    def option(self, now_ns: int, place: Place) -> Option:
        forecast, left_ns = place.taker.forecast(now_ns, self._request), self.final_ns - now_ns
        allowed_ns = left_ns - self._reserve_ns
        if self._reserve_ns and forecast.own_ns < left_ns:  # a full answer that needs the reserve may have it
            needed_ns = forecast.own_ns * 5 // 4 + margin_ns(self._request.budget_ns)
            allowed_ns = max(allowed_ns, min(needed_ns, left_ns))
        return Option(place, forecast, allowed_ns)
