"""A copy of a request for a place that is in doubt. Only the place's health hears of it.

Bad news fades, so that a place gets another chance. Where requests are few it has always faded, and were the
chance a caller's own request, every caller would be the one to find that nothing has changed.
"""

from collections.abc import Sequence

from duetime.errors import RequestError
from duetime.request import Request, Terms
from duetime.routing.choice import Option
from duetime.routing.router import Router
from duetime.tensors import Tensors


class _Trial(Request):
    __slots__ = ("_option", "_router", "_terms")

    def __init__(self, router: Router, request: Request, terms: Terms, option: Option) -> None:
        super().__init__(
            request.inputs, request.size, request.arrival_ns, request.budget_ns, request.priority
        )
        self._router, self._terms, self._option = router, terms._replace(may_degrade=False), option

    def terms(self) -> Terms:
        return self._terms

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        if self._router.clock_ns() <= self.arrival_ns + self.budget_ns:
            self._option.place.health.answered()

    def fail(self, error: RequestError) -> None:
        pass


def try_one_in_doubt(
    now_ns: int, router: Router, request: Request, terms: Terms, options: Sequence[Option]
) -> bool:
    """Whether a copy was sent."""
    for option in options:
        health = option.place.health
        is_due = health.wants_trial(now_ns) and option.total_ns <= option.left_ns
        if is_due and (router.hedging.pay() or health.needs_trial(now_ns)):
            health.tried(now_ns)
            option.place.taker.submit(_Trial(router, request, terms, option))
            return True
    return False
