"""How long one model on one upstream would take, from its replies and, if it is a node, its reports.

Rules:
- Each size of request has its own time, round trip included. It rises faster than it falls.
- A node reports the work ahead. What we have sent that the report cannot have seen is added to that.
- Another server's queue is unseen, so its time is fitted as a base plus a cost for each request in flight.
  That cost starts at nothing: a server may run any number at once, and only its replies can tell.
- Silence is news. Once a reply is overdue, the forecast for requests as large grows until one comes.
- Old bad news fades, so that a slow spell cannot keep an upstream unused for ever.
"""

from collections import deque
from dataclasses import dataclass

from duetime.request import Backlog, Forecast

RISE, FALL = 0.5, 0.2
BEST_RISE = 0.02
CAUTION = 1.3  # on an unseen queue, whose server would run what is late rather than refuse it
HALF_LIFE_NS = 500_000_000
MAX_EVIDENCE = 20  # the best time fades once more slowly for each answer, up to this
REPORT_HALF_LIFE_NS = 2_000_000_000
MAX_UNSEEN = 4096


class RoundTrip:
    """The network's part, which the models of one upstream share. Queues only add, so it is a low one."""

    def __init__(self) -> None:
        self.ns = 0
        self._samples: deque[int] = deque(maxlen=5)

    def record(self, took_ns: int) -> None:
        self._samples.append(took_ns)
        self.ns = min(self._samples)


@dataclass(slots=True)
class Sent:
    at_ns: int
    size_class: int
    crowd: int
    """The requests that were in flight before it."""
    patient: bool


class _Fit:
    __slots__ = ("at_ns", "base_ns", "best_ns", "evidence", "slope_ns")

    def __init__(self, now_ns: int, first_ns: float) -> None:
        self.at_ns, self.base_ns, self.best_ns, self.slope_ns = now_ns, first_ns, first_ns, 0.0
        self.evidence = 1

    def faded(self, now_ns: int, hoped_ns: int) -> tuple[float, float, float]:
        """The base, the slope and the best time, as they stand now."""
        age_ns = now_ns - self.at_ns
        kept = 0.5 ** (age_ns / HALF_LIFE_NS)
        best_ns = self.best_ns
        if best_ns > hoped_ns:
            best_ns = hoped_ns + (best_ns - hoped_ns) * 0.5 ** (age_ns / HALF_LIFE_NS / self.evidence)
        return best_ns + (self.base_ns - best_ns) * kept, self.slope_ns * kept, best_ns

    def learn(self, now_ns: int, took_ns: int, crowd: int, *, alone: bool) -> None:
        base_ns, slope_ns, _ = self.faded(now_ns, int(self.best_ns))
        error_ns = took_ns - base_ns - slope_ns * crowd
        if alone and 2 * took_ns < base_ns:
            base_ns = took_ns  # the slow spell is over
        else:
            step_ns = error_ns * (RISE if error_ns > 0 else FALL)
            new_slope_ns = max(slope_ns + step_ns / (crowd + 1), 0) if crowd else slope_ns
            base_ns, slope_ns = base_ns + step_ns - (new_slope_ns - slope_ns) * crowd, new_slope_ns
        self.evidence = min(self.evidence + 1, MAX_EVIDENCE)
        if took_ns < self.best_ns:
            self.best_ns = took_ns
        elif not crowd:
            self.best_ns += (took_ns - self.best_ns) * BEST_RISE
        self.at_ns, self.base_ns, self.slope_ns = now_ns, max(base_ns, self.best_ns), slope_ns


class RemoteTimes:
    def __init__(self, round_trip: RoundTrip) -> None:
        self.in_flight = 0
        self._round_trip = round_trip
        self._patient = 0  # of those in flight
        self._unheard: Sent | None = None  # of those sent since it last spoke, the first of the smallest
        self._fits: dict[int, _Fit] = {}
        self._report: Backlog | None = None
        self._reported_ns = 0
        self._unseen: deque[int] = deque(maxlen=MAX_UNSEEN)  # when each was sent
        self._unseen_done_ns = 0

    def forecast(self, now_ns: int, size: int, *, patient: bool, guess_ns: int = 0) -> Forecast:
        """`guess_ns` is the run time to assume of a server that has neither answered nor reported."""
        report, trip_ns = self._report, self._round_trip.ns
        hoped_ns = trip_ns + (report.run_ns if report else guess_ns)
        fit = self._fits.get(size.bit_length()) or self._nearest(size.bit_length())
        own_ns, slope_ns, best_ns = fit.faded(now_ns, hoped_ns) if fit else (hoped_ns, 0, trip_ns)
        ahead_ns = CAUTION * slope_ns * self.in_flight
        if report is not None:
            ahead_ns += self.reported_ahead_ns(now_ns) + patient * self._patient * report.each_ns
        if (unheard := self._unheard) is not None and unheard.size_class <= size.bit_length() + 1:
            ahead_ns += 2 * max(now_ns - unheard.at_ns - own_ns - ahead_ns, 0)
        if self.in_flight > self._patient:
            best_ns = own_ns + ahead_ns  # news is on its way, so there is no need to gamble for it
        # One nanosecond each, so that of two that look alike the emptier is taken.
        return Forecast(int(ahead_ns) + self.in_flight, int(own_ns), int(best_ns))

    def backlog(self, now_ns: int) -> Backlog:
        """For a gateway to pass on. The way here and back counts as part of the run."""
        ahead_ns, own_ns, _ = self.forecast(now_ns, 1 << min(self._fits, default=1) >> 1, patient=False)
        return Backlog(ahead_ns, own_ns, self._report.each_ns if self._report else 0)

    def reported_ahead_ns(self, now_ns: int) -> int:
        if self._report is None:
            return 0
        # Other nodes may be keeping that queue full, so it is not taken to drain as ours does.
        held_ns = self._report.ahead_ns * 0.5 ** ((now_ns - self._reported_ns) / REPORT_HALF_LIFE_NS)
        return int(held_ns) + max(self._unseen_done_ns - now_ns, 0)

    def sent(self, now_ns: int, size: int, *, patient: bool) -> Sent:
        ticket = Sent(now_ns, size.bit_length(), self.in_flight, patient)
        if not patient and (self._unheard is None or ticket.size_class < self._unheard.size_class):
            self._unheard = ticket
        self.in_flight += 1
        self._patient += patient
        if self._report is not None and not patient:
            self._unseen.append(now_ns)
            self._unseen_done_ns = max(self._unseen_done_ns, now_ns) + self._report.each_ns
        return ticket

    def ended(self, ticket: Sent, *, heard: bool) -> None:
        """Call this once for each request sent."""
        self.in_flight -= 1
        self._patient -= ticket.patient
        if heard or ticket is self._unheard:
            self._unheard = None

    def took(self, now_ns: int, ticket: Sent, waited_ns: int, *, queue_known: bool) -> None:
        """It was answered. `waited_ns` is the part that is known to have been spent in queues."""
        took_ns = max(now_ns - ticket.at_ns - waited_ns, 1)
        if (fit := self._fits.get(ticket.size_class)) is None:
            self._fits[ticket.size_class] = _Fit(now_ns, took_ns)
        else:
            fit.learn(now_ns, took_ns, 0 if queue_known else ticket.crowd, alone=not ticket.crowd)

    def probed(self, now_ns: int, report: Backlog) -> None:
        """A reply's report is the fresher. But if there has been none, a long run explains the silence."""
        if not self.in_flight or now_ns - self._reported_ns > HALF_LIFE_NS:
            self._unheard = None
            self.reported(now_ns, report)

    def reported(self, now_ns: int, report: Backlog) -> None:
        self._report, self._reported_ns = report, now_ns
        unseen, trip_ns = self._unseen, self._round_trip.ns
        while unseen and unseen[0] <= now_ns - trip_ns:
            unseen.popleft()
        self._unseen_done_ns = unseen[0] + len(unseen) * report.each_ns if unseen else 0

    def _nearest(self, size_class: int) -> _Fit | None:
        """A larger request's time would keep a small one from ever being tried."""
        smaller = [known for known in self._fits if known < size_class]
        return self._fits[max(smaller)] if smaller else None
