"""A clock, seeded dice, and callers. Every request is checked to end exactly once, and never late."""

import heapq
import itertools
import random
from collections import Counter
from collections.abc import Callable, Sequence

from duetime.errors import RequestError
from duetime.request import Request, Terms
from duetime.tensors import Tensors

US, MS, S = 10**3, 10**6, 10**9
NO_TERMS = Terms()


class Call(Request):
    """`outcome` is the place of a full answer, "degraded", or an error's code."""

    def __init__(
        self, world: "World", budget_ns: int, terms: Terms, priority: int = 0, rows: int = 1
    ) -> None:
        super().__init__({}, rows, world.now_ns, budget_ns, priority)
        self.world, self._terms = world, terms
        self.outcome, self.took_ns = "", 0
        self.then: Callable[[Call], None] | None = None
        self.queue_ns, self.error = 0, RequestError()

    @property
    def on_time(self) -> bool:
        return self.outcome in ("local", "peer", "central")

    def terms(self) -> Terms:
        return self._terms

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        assert self.origin is not None
        self.queue_ns = queue_ns
        self._end("degraded" if self.origin.degraded else self.origin.place)

    def fail(self, error: RequestError) -> None:
        self.error = error
        self._end(error.code)

    def _end(self, outcome: str) -> None:
        assert not self.outcome, "a second outcome"
        self.outcome, self.took_ns = outcome, self.world.now_ns - self.arrival_ns
        assert self.took_ns <= self.budget_ns or not self.budget_ns, "an outcome after the deadline"
        if self.then is not None:
            self.then(self)


class World:
    def __init__(self, seed: int = 0) -> None:
        self.random = random.Random(seed)
        self.now_ns = 0
        self.calls: list[Call] = []
        self._events: list[tuple[int, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def at(self, when_ns: int, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (max(when_ns, self.now_ns), next(self._order), action))

    def after(self, delay_ns: float, action: Callable[[], object]) -> None:
        self.at(self.now_ns + int(delay_ns), action)

    def poisson(
        self,
        submit: Callable[[Call], None],
        rate: float,
        start_ns: int,
        end_ns: int,
        budget_ns: int,
        terms: Terms = NO_TERMS,
        **options: int,
    ) -> list[Call]:
        """The list fills as the world runs."""
        calls: list[Call] = []

        def send() -> None:
            calls.append(call := Call(self, budget_ns, terms, **options))
            self.calls.append(call)
            submit(call)

        while (start_ns := start_ns + int(self.random.expovariate(rate) * S)) < end_ns:
            self.at(start_ns, send)
        return calls

    def run(self, until_ns: int) -> None:
        while self._events and self._events[0][0] <= until_ns:
            self.now_ns, _, action = heapq.heappop(self._events)
            action()
        assert all(call.outcome for call in self.calls), "a request has no outcome"


def shares(calls: Sequence[Call]) -> Counter[str]:
    """Of each outcome, and of "on_time", over the requests offered."""
    counts = Counter(call.outcome for call in calls) + Counter("on_time" for call in calls if call.on_time)
    return Counter({outcome: count / len(calls) for outcome, count in counts.items()})


def between(calls: Sequence[Call], start_ns: float, end_ns: float) -> list[Call]:
    return [call for call in calls if start_ns <= call.arrival_ns < end_ns]


def quantile_ms(calls: Sequence[Call], quantile: float) -> float:
    """A request with no full answer counts as infinitely slow."""
    times = sorted(call.took_ns / MS if call.on_time else float("inf") for call in calls)
    return times[int((len(times) - 1) * quantile)]
