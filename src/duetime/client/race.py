"""One call over several addresses: when a *leg* starts at the next, and how the call ends. It does no I/O.

Rules:
- No address gets two legs. The first answer wins, and the other legs are abandoned.
- A leg that fails for a fault of its address, or on trial, is replaced at once. Any other error is the call's
  *verdict*: it starts no more legs, but yields to one that may still answer.
- A leg whose address is silent is joined by another. So is one that is overdue, if the call has a deadline
  which the other can still meet.
- A call with no deadline gives up on an address that has missed two probes.
"""

import time
from collections.abc import Callable, Sequence
from typing import Generic

from duetime.client.calls import Call, Calls, Limit, Result, is_tls_fault
from duetime.client.choice import MARGIN_NS, MS, Choice, margin_ns
from duetime.client.errors import Unreachable
from duetime.client.legs import Leg
from duetime.errors import Expired, NotFound, Refused, RequestError, Unavailable, reworded

GIVE_UP_NS = 4000 * MS
GRACE_NS = 20 * MS  # where the deadline can spare it, this keeps a hiccup from causing a copy

_MIN_LOOK_NS, _FIRST_LOOK_NS, _MAX_LOOK_NS = 1 * MS, 25 * MS, 100 * MS


class Race(Generic[Result]):
    """Until `is_over`, run each leg that `next_leg` gives. Given none, wait for one to end or `wake_ns`."""

    def __init__(
        self,
        choice: Choice,
        servers: Sequence[Calls],
        call: Callable[[Calls], Call[Result]],
        limit: Limit,
        model: bytes,
        *,
        infers: bool,
    ) -> None:
        self.wake_ns = 0
        self._choice, self._servers, self._call = choice, servers, call
        self._limit, self._model, self._infers = limit, model, infers
        self._untried = list(range(len(servers)))
        self._running: list[Leg] = []
        self._failures: list[tuple[Leg, RequestError]] = []
        self._results: list[Result] = []
        self._verdict: RequestError | None = None
        self._on_trial: int | None = None
        self._second: tuple[int, int] | None = None  # in a trial: an address, and when its leg starts
        self._paid = False

    def is_over(self, now_ns: int) -> bool:
        if self._results:
            return True
        if self._verdict is not None:
            return all(self._choice.is_quiet(leg.at, now_ns) for leg in self._running)
        if self._untried and (now_ns < self._limit.until_ns or not (self._running or self._failures)):
            return False
        return self._all_given_up(now_ns)

    def next_leg(self, now_ns: int) -> Leg | None:
        if self._running:
            age_ns = now_ns - self._running[-1].began_ns
            self.wake_ns = now_ns + min(max(age_ns // 4, _FIRST_LOOK_NS), _MAX_LOOK_NS)
        if not self._untried or self._verdict is not None:
            return None
        if self._running:
            at = self._joiner(self._running[-1], now_ns)
        else:
            at = self._choice.pick(self._model, self._untried, now_ns)
            if self._infers and not self._failures:
                at = self._open(at, now_ns)
        if at is None:
            return None
        self._untried.remove(at)
        self._running.append(Leg(at, now_ns))
        return self._running[-1]

    def run(self, leg: Leg) -> Call[None]:
        try:
            result = yield from leg.observe(self._call(self._servers[leg.at]))
        except RequestError as error:
            self.failed(leg, error, time.monotonic_ns())
        else:
            self.answered(leg, result, time.monotonic_ns())

    def answered(self, leg: Leg, result: Result, now_ns: int) -> None:
        self._running.remove(leg)
        self._results.append(result)
        self._choice.heard(leg.at, now_ns)
        if self._infers:
            self._choice.answered(self._model, leg.at, leg.took_ns(now_ns), afresh=leg.at == self._on_trial)
            for loser in self._running:
                self._unfinished(loser, now_ns)

    def failed(self, leg: Leg, error: RequestError, now_ns: int) -> None:
        self._running.remove(leg)
        self._failures.append((leg, error))
        if leg.status:
            self._choice.heard(leg.at, now_ns)
        elif isinstance(error, Unreachable):
            self._choice.doubt(leg.at, now_ns)
        own_fault, expired = leg.is_own_fault(error), isinstance(error, Expired)
        if self._infers and expired:
            self._unfinished(leg, now_ns)
        if self._infers and (own_fault or (expired and leg.status)):
            self._choice.turned_away(self._model, leg.at, now_ns)
        if self._verdict is None and not own_fault and (expired or leg.at != self._on_trial):
            self._verdict = error

    def result(self) -> Result:
        if self._results:
            return self._results[0]
        stuck = Unreachable("it has stopped answering; check the server and the link to it")
        failures = self._failures + [(leg, stuck) for leg in self._running]
        causes = {leg.at: str(error) for leg, error in failures}
        if self._verdict is None and self._untried:
            decisive: RequestError = Expired()
            causes |= dict.fromkeys(self._untried, f"not tried within {self._limit}; allow longer")
        else:
            decisive = self._verdict or _decisive(failures)
        lines = [f"{self._servers[at].address.url}: {cause}" for at, cause in sorted(causes.items())]
        raise reworded(decisive, " | ".join(lines)) from decisive.__cause__

    def _open(self, leader: int, now_ns: int) -> int:
        """In a trial, the earlier address starts a margin ahead, so that it wins a tie."""
        choice = self._choice
        choice.count_call()
        if len(self._untried) == 1 or (rival := choice.trial(self._model, leader, now_ns)) is None:
            return leader
        expected_ns = choice.expected_ns(self._model, leader, now_ns)
        start_ns = now_ns + margin_ns(expected_ns)
        if rival < leader and start_ns + choice.overdue_ns(self._model, leader) > self._limit.until_ns:
            start_ns = now_ns
        self._paid = choice.pay_for_copy()
        self._on_trial, self._second = rival, (max(leader, rival), start_ns)
        return min(leader, rival)

    def _joiner(self, last: Leg, now_ns: int) -> int | None:
        choice, limit = self._choice, self._limit
        if self._second is not None and self._second[0] in self._untried:
            return self._second[0] if self._reached(self._second[1], now_ns) else None
        silent = choice.is_silent(last.at, now_ns)
        overdue_ns = choice.overdue_ns(self._model, last.at)
        if not (silent or (limit.is_deadline and self._reached(last.began_ns + overdue_ns, now_ns))):
            return None
        at = choice.pick(self._model, self._untried, now_ns)
        if choice.is_quiet(at, now_ns):
            return at if self._all_given_up(now_ns) else None
        needs_ns = choice.expected_ns(self._model, at, now_ns)
        if now_ns + needs_ns >= limit.until_ns:
            return None
        if silent or choice.is_quiet(last.at, now_ns):
            return at
        start_ns = min((last.began_ns + limit.until_ns) // 2, limit.until_ns - 2 * needs_ns - MARGIN_NS)
        if choice.is_timed(self._model):
            start_ns = min(start_ns, last.began_ns + overdue_ns + GRACE_NS)
        if self._reached(start_ns, now_ns):
            self._paid = self._paid or choice.pay_for_copy()
            if self._paid:
                return at
        # Another call may find the address stuck at any moment, and this one then moves for free.
        self._reached(now_ns + max((now_ns - last.began_ns) // 4, _MIN_LOOK_NS), now_ns)
        return None

    def _reached(self, time_ns: int, now_ns: int) -> bool:
        """If not, wake then."""
        if now_ns < time_ns:
            self.wake_ns = min(self.wake_ns, time_ns)
        return now_ns >= time_ns

    def _all_given_up(self, now_ns: int) -> bool:
        return all(
            not self._limit.is_deadline
            and now_ns - leg.began_ns >= GIVE_UP_NS
            and self._choice.missed_probes(leg.at) >= 2
            for leg in self._running
        )

    def _unfinished(self, leg: Leg, now_ns: int) -> None:
        if now_ns - leg.began_ns >= self._choice.overdue_ns(self._model, leg.at):
            self._choice.doubt(leg.at, leg.began_ns)
        if leg.inputs_sent():
            self._choice.unfinished(self._model, leg.at, leg.took_ns(now_ns), now_ns)


def _decisive(failures: list[tuple[Leg, RequestError]]) -> RequestError:
    """The error whose class is true of the whole call. NotFound is so only if every address said it."""
    for leg, error in failures:
        if leg.may_have_run():
            return Unreachable() if isinstance(error, Refused) else error
    errors = [error for _, error in failures]
    return max(
        errors,
        key=lambda error: (
            isinstance(error, Refused),
            is_tls_fault(error),
            isinstance(error, Unavailable),
            not isinstance(error, NotFound),
        ),
    )
