"""A model's places and its ladder, as one thing that answers. This is the shell round `routing`."""

import asyncio
from collections.abc import Sequence
from time import monotonic_ns

from duetime.errors import RequestError
from duetime.protocol.between_nodes import Offer
from duetime.request import Answerer, Backlog, Forecast, Request
from duetime.routing.alarms import Alarms
from duetime.routing.flight import Flight
from duetime.routing.router import Router
from duetime.scheduling.work import NEVER, expired
from duetime.serving.upstreams.remote import RemoteModel
from duetime.tensors import Signature

_TICK_S = 0.001  # a shorter wait would be no wait to uvloop, and the timer would spin


def alarms_on_the_loop() -> Alarms:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle | None = None

    def set_timer(when_ns: int) -> None:
        nonlocal timer
        if timer is not None:
            timer.cancel()
        # Timers run before sockets are read. After a stall, replies that are waiting must be seen first.
        timer = loop.call_later(max((when_ns - monotonic_ns()) / 1e9, _TICK_S), loop.call_soon, ring)

    def ring() -> None:
        alarms.ring(monotonic_ns())

    alarms = Alarms(set_timer)
    return alarms


class Routed:
    def __init__(
        self,
        router: Router,
        local: Answerer | None,
        remotes: Sequence[RemoteModel],
        offer: Offer,
        signature: Signature,
    ) -> None:
        self.name, self.version, self.platform = offer.name, offer.version, offer.platform
        self.signature, self.budget_ns = signature, offer.budget_ns
        self.router, self._local, self._remotes = router, local, remotes

    @property
    def ready(self) -> bool:
        """Whether any place gives full answers."""
        return any(taker.ready for taker in (self._local, *self._remotes) if taker)

    def turn_away(self, arrival_ns: int, budget_ns: int) -> RequestError | None:
        if self._local and not (self.router.has_ladder or any(remote.ready for remote in self._remotes)):
            return self._local.turn_away(arrival_ns, budget_ns)
        return expired(self.name, budget_ns) if 0 < budget_ns <= monotonic_ns() - arrival_ns else None

    def forecast(self, now_ns: int, request: Request) -> Forecast:
        router, terms = self.router, request.terms()
        places = [place for place in (router.local, *router.upstreams) if place and place.is_open_to(terms)]
        forecasts = (place.taker.forecast(now_ns, request) for place in places if place.taker.ready)
        return min(forecasts, key=lambda each: each.ahead_ns + each.own_ns, default=Forecast(NEVER, 0, NEVER))

    def backlog(self, now_ns: int) -> Backlog:
        if self._local is not None and self._local.ready:
            return self._local.backlog(now_ns)
        backlogs = (remote.backlog(now_ns) for remote in self._remotes if remote.ready)
        return min(backlogs, key=lambda each: each.ahead_ns + each.run_ns, default=Backlog(0, 0, 0))

    def submit(self, request: Request) -> None:
        try:
            Flight(self.router, request).start()
        except Exception:
            self.cancel(request)  # the front end reports this, and the flight must not give a second outcome
            raise

    def cancel(self, request: Request) -> None:
        if isinstance(request.place, Flight):
            request.place.cancel()
