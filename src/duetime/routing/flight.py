"""One routed request, from its first place to its one outcome.

Rules:
- It gets one backup at most: at once if its place fails or refuses, or when that place is overdue and the
  hedging budget allows. The first answer wins, and an error waits for the other copy. Asking the local
  scheduler is free, so that is never ruled out.
- When no place is left it goes down the ladder: the fallback, the default, an error. Bad input skips it.
- Places get less than the whole deadline, so that the ladder still has time when they use all of theirs. That
  also keeps a full local queue from jamming the fallback.
- An error from a model may be the input's fault. It counts against the place only if another then answers.
"""

from duetime.errors import Expired, Failed, Invalid, Refused, RequestError, TooLarge, Unavailable
from duetime.request import Origin, Request, Taker, Terms
from duetime.routing.choice import CENTRAL, LOCAL, LOCAL_BIAS, Need, Option, Place, choose
from duetime.routing.router import Router
from duetime.scheduling.work import NEVER, expired, margin_ns
from duetime.tensors import Tensors

MAX_COPIES = 2
LOOK_EVERY_NS = 1_000_000_000
TIMER_SLACK_NS = 2_000_000  # an event loop's timers tick in milliseconds

# From the least telling to the most. A caller hears the most telling, so a 429 still means "never ran".
_REASONS = {Refused.code: "busy", Unavailable.code: "down", Expired.code: "overdue", Failed.code: "failed"}
_WEIGHTS = {code: weight for weight, code in enumerate([*_REASONS, TooLarge.code, Invalid.code])}


class Attempt(Request):
    """A copy of the request, for one place or for the fallback."""

    __slots__ = ("expected_ns", "flight", "may_degrade", "reason", "sent_ns", "taker", "to")

    expected_ns: int
    flight: "Flight"
    may_degrade: bool
    reason: str
    sent_ns: int
    taker: Taker
    to: Place | None

    def terms(self) -> Terms:
        terms = self.flight.terms
        return terms if terms.may_degrade == self.may_degrade else terms._replace(may_degrade=False)

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        self.flight.answered(self, outputs, queue_ns, run_ns)

    def fail(self, error: RequestError) -> None:
        self.flight.failed(self, error)


class Flight:
    __slots__ = (
        "_copies",
        "_error",
        "_final_ns",
        "_hedge_ns",
        "_live",
        "_on_ladder",
        "_request",
        "_reserve_ns",
        "_router",
        "_suspect",
        "_terms",
        "_tried",
        "_until_ns",
        "wake_ns",
    )

    def __init__(self, router: Router, request: Request) -> None:
        self._router, self._request = router, request
        self._terms: Terms | None = None
        self._live: list[Attempt] = []
        self._tried: list[Place] = []
        self._copies = self._reserve_ns = self._until_ns = 0
        self._error: RequestError | None = None
        self._suspect: tuple[Place, int] | None = None
        self._on_ladder = False
        self._hedge_ns = self.wake_ns = NEVER
        self._final_ns = request.arrival_ns + request.budget_ns if request.budget_ns else NEVER

    @property
    def terms(self) -> Terms:
        """Most requests stay local, and never pay for reading these."""
        if self._terms is None:
            self._terms = self._request.terms()
        return self._terms

    def start(self) -> None:
        router, request = self._router, self._request
        now_ns, local = router.clock_ns(), router.local
        request.place = self
        router.hedging.earn()
        if request.budget_ns and router.has_ladder and self.terms.may_degrade:
            self._leave_time_for_ladder(now_ns)
        if local and local.taker.ready and local.health.share(now_ns) == 1 and not router.is_bulk(request):
            option = self._option(now_ns, local)
            if option.total_ns < min(LOCAL_BIAS * request.budget_ns, option.left_ns):  # none could beat it
                self._send(now_ns, option, "cheapest" if router.cheapest else "earliest")
                return
        self._go_on(now_ns, "")

    def cancel(self) -> None:
        self._drop_attempts()
        self._request.place, self.wake_ns = None, NEVER
        del self._request, self._terms  # an alarm may hold this for a second more

    def answered(self, attempt: Attempt, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        self._live.remove(attempt)
        place, request, origin = attempt.to, self._request, attempt.origin
        if place is not None:
            place.health.answered()
            if place.role != LOCAL and request.budget_ns:
                self._router.hedging.record(attempt.expected_ns, self._router.clock_ns() - attempt.sent_ns)
            if self._suspect is not None and not (origin and origin.degraded):
                self._suspect[0].health.failed(self._router.clock_ns(), self._suspect[1])
        request.origin = origin._replace(reason=attempt.reason) if origin else Origin(LOCAL, attempt.reason)
        request.rows = attempt.rows
        self.cancel()
        request.answer(outputs, queue_ns, run_ns)

    def failed(self, attempt: Attempt, error: RequestError) -> None:
        if attempt not in self._live:
            return  # the scheduler had already dropped it when it was cancelled
        self._live.remove(attempt)
        now_ns, place = self._router.clock_ns(), attempt.to
        is_local = place is not None and place.role == LOCAL
        if place is not None:  # the fallback's trouble is not what the caller asked about
            self._note(error)
            if isinstance(error, Failed | Invalid):
                self._suspect = (place, attempt.sent_ns)
            elif not is_local:
                place.health.refused(now_ns)
        if is_local and isinstance(error, Invalid):
            self._give_up()
        elif self._live:
            return
        elif self._on_ladder:
            self._last_rungs()
        elif is_local and isinstance(error, Refused | Unavailable):
            self._copies -= 1
            self._go_on(now_ns, _REASONS[error.code])
        else:
            self._go_on(now_ns, "failover")

    def wake(self, now_ns: int) -> None:
        if now_ns >= self._until_ns:
            self._drop_attempts()
            self._note(expired(self._router.name, self._request.budget_ns))
            if self._on_ladder:
                self._last_rungs()
            else:
                self._go_down_ladder(now_ns)
            return
        hedging = self._router.hedging
        # A place that has gone out of reach will not answer, so a backup for it is no speculation.
        is_lost = not any(attempt.taker.ready for attempt in self._live)
        is_overdue = now_ns >= self._hedge_ns
        if is_overdue:
            self._hedge_ns = NEVER
        if (
            self._copies < MAX_COPIES
            and not self._on_ladder
            and (is_lost or (is_overdue and hedging.can_pay))
        ):
            option = self._choose(now_ns, self._options(now_ns))
            if option is not None and option.total_ns <= option.left_ns:
                if not is_lost:
                    hedging.pay()
                self._send(now_ns, option, "failover" if is_lost else "hedge")
                return
        self._set_alarm(now_ns)

    def _leave_time_for_ladder(self, now_ns: int) -> None:
        router, budget_ns = self._router, self._request.budget_ns
        if router.default is not None:
            self._final_ns -= min(max(margin_ns(budget_ns), TIMER_SLACK_NS), budget_ns // 2)
        if router.fallback is not None and router.fallback.ready:
            run_ns = router.fallback.forecast(now_ns, self._request).own_ns
            self._reserve_ns = min(margin_ns(budget_ns) + TIMER_SLACK_NS + 2 * run_ns, budget_ns // 2)

    def _option(self, now_ns: int, place: Place) -> Option:
        forecast = place.taker.forecast(now_ns, self._request)
        left_ns = self._final_ns - now_ns
        if self._reserve_ns:  # unless the place needs that time even with no queue
            needed_ns = forecast.own_ns * 5 // 4 + margin_ns(self._request.budget_ns)
            if needed_ns < left_ns * 3 // 2:
                return Option(place, forecast, max(left_ns - self._reserve_ns, min(needed_ns, left_ns)))
        return Option(place, forecast, left_ns - self._reserve_ns)

    def _options(self, now_ns: int) -> list[Option]:
        router = self._router
        places = [router.local] if router.local else []
        if self._copies < MAX_COPIES:
            places += [place for place in router.upstreams if place.is_open_to(self.terms)]
        return [self._option(now_ns, each) for each in places if each not in self._tried and each.taker.ready]

    def _choose(self, now_ns: int, options: list[Option]) -> Option | None:
        router, request = self._router, self._request
        is_heavy = not request.budget_ns or router.is_bulk(request)
        central = is_heavy and not any(hop.role == CENTRAL for hop in self.terms.via)
        urgent = 0 < request.priority < router.priority
        need = Need(request.budget_ns, margin_ns(request.budget_ns), central, router.cheapest, urgent)
        return choose(now_ns, [option for option in options if option.left_ns > 0], need, router.random)

    def _go_on(self, now_ns: int, reason: str) -> None:
        options = self._options(now_ns)
        if (option := self._choose(now_ns, options)) is not None:
            may_degrade = len(options) == 1 and not self._router.has_ladder
            self._send(now_ns, option, reason or self._first_reason(now_ns, option, options), may_degrade)
            return
        name = self._router.name
        if self._error is None and any(option.place.health.share(now_ns) for option in options):
            self._note(Refused(f"no place can answer model {name!r} in time; retry, or allow longer"))
        elif self._error is None:
            why = "it is local_only" if self.terms.local_only else self._router.why_down()
            self._note(Unavailable(f"model {name!r} cannot be served here now, and {why}"))
        self._go_down_ladder(now_ns)

    def _first_reason(self, now_ns: int, chosen: Option, options: list[Option]) -> str:
        router, role = self._router, chosen.place.role
        if role == CENTRAL and not self._request.budget_ns:
            return "patient"
        if role == CENTRAL and router.is_bulk(self._request):
            return "bulk"
        if role != LOCAL:
            if router.local is None:
                return "no_copy"
            if options[0].place is not router.local or router.local.health.share(now_ns) < 1:
                return "down"
            if options[0].forecast.ahead_ns:
                return "busy"
        elif len(options) == 1:
            return "only_place"
        return "cheapest" if router.cheapest else "earliest"

    def _send(self, now_ns: int, option: Option, reason: str, may_degrade: bool = False) -> None:
        place, budget_ns = option.place, self._request.budget_ns
        self._tried.append(place)
        self._copies += 1
        if budget_ns and self._router.upstreams and not self._live:
            # The scheduler refuses what it cannot finish, so a local run is only ever late by being stuck.
            total_ns, is_local = option.total_ns, place.role == LOCAL
            overdue_ns = total_ns + budget_ns // 4 if is_local else self._router.hedging.overdue_ns(total_ns)
            self._hedge_ns = now_ns + overdue_ns
        self._submit(now_ns, place.taker, option, now_ns + option.left_ns, reason, may_degrade)

    def _submit(
        self, now_ns: int, taker: Taker, option: Option | None, until_ns: int, reason: str, may_degrade: bool
    ) -> None:
        request = self._request
        budget_ns = until_ns - request.arrival_ns if request.budget_ns else 0
        attempt = Attempt(request.inputs, request.size, request.arrival_ns, budget_ns, request.priority)
        attempt.flight, attempt.taker, attempt.sent_ns = self, taker, now_ns
        attempt.reason, attempt.may_degrade = reason, may_degrade
        attempt.to, attempt.expected_ns = (option.place, option.total_ns) if option else (None, 0)
        self._until_ns = max(self._until_ns, until_ns) if self._live else until_ns
        self._live.append(attempt)
        self._set_alarm(now_ns)
        taker.submit(attempt)  # last, as it may end the flight

    def _go_down_ladder(self, now_ns: int) -> None:
        router, error = self._router, self._error
        assert error is not None
        if error.code not in _REASONS or not self.terms.may_degrade:
            self._give_up()
            return
        self._on_ladder, self._hedge_ns = True, NEVER
        reason = _REASONS[error.code]
        if router.fallback is not None and router.fallback.ready and now_ns < self._final_ns:
            self._submit(now_ns, router.fallback, None, self._final_ns, reason, False)
        elif not router.has_ladder and (option := self._nearest_with_ladder(now_ns)) is not None:
            self._submit(now_ns, option.place.taker, option, self._final_ns, reason, True)
        else:
            self._last_rungs()

    def _nearest_with_ladder(self, now_ns: int) -> Option | None:
        options = (
            option
            for option in self._options(now_ns)
            if option.place.degrades and option.place.health.share(now_ns)
        )
        nearest = min(options, key=lambda option: option.forecast.own_ns, default=None)
        return nearest if nearest and nearest.forecast.own_ns < nearest.left_ns else None

    def _last_rungs(self) -> None:
        default, request, error = self._router.default, self._request, self._error
        if default is None or error is None:
            self._give_up()
            return
        request.origin = Origin("default", _REASONS[error.code], degraded=True)
        self.cancel()
        request.answer(default(request), 0, 0)

    def _give_up(self) -> None:
        request, error = self._request, self._error
        assert error is not None
        self.cancel()
        request.fail(error)

    def _note(self, error: RequestError) -> None:
        if self._error is None or _WEIGHTS[error.code] > _WEIGHTS[self._error.code]:
            self._error = error

    def _drop_attempts(self) -> None:
        while self._live:
            attempt = self._live.pop()
            attempt.taker.cancel(attempt)

    def _set_alarm(self, now_ns: int) -> None:
        self._router.alarms.set(self, min(self._hedge_ns, self._until_ns, now_ns + LOOK_EVERY_NS))
