"""A node's router, and its links. A link does in simulated time what `serving/upstreams` does for sockets."""

from collections.abc import Callable

from benchmarks.simulated.machines import Model, PlainServer
from benchmarks.simulated.world import Call, S, World
from duetime.errors import Refused, Unavailable
from duetime.request import Backlog, Forecast, Hop, Origin, Request
from duetime.routing.alarms import Alarms
from duetime.routing.choice import CENTRAL, LOCAL, Place
from duetime.routing.flight import Flight
from duetime.routing.health import Health
from duetime.routing.remote_times import RemoteTimes, RoundTrip, Sent
from duetime.routing.router import Router
from duetime.serving.upstreams.remote import GRACE_NS
from duetime.serving.upstreams.upstream import PROBE_GAP_S, PROBE_TIMEOUT_NS

JITTER = 0.04  # of a round trip


class Node:
    def __init__(
        self,
        world: World,
        model: Model | None = None,
        fallback: Model | None = None,
        *,
        default: bool = False,
    ) -> None:
        self.world, self.model, self.id = world, model, f"{world.random.getrandbits(64):x}"
        self.state = "up"  # or "dead", which resets connections, or "frozen", which says nothing
        self.received = 0
        self.links: list[Link] = []
        self._timer_ns = 0
        local = Place(LOCAL, model, Health()) if model else None
        self.router = Router(
            "m", lambda: world.now_ns, world.random.random, Alarms(self._set_timer), local, []
        )
        self.router.fallback, self.router.priority = fallback, 5
        if fallback is not None:
            fallback.origin = Origin("fallback", degraded=True)
        if default:
            self.router.default = lambda request: {}

    def link_to(
        self, far: "Node | PlainServer", trip_ns: int, role: str = CENTRAL, price: float = 0
    ) -> "Link":
        self.links.append(link := Link(self, far, trip_ns, role))
        node = far.id if isinstance(far, Node) else ""
        degrades = isinstance(far, Node) and far.router.has_ladder
        self.router.upstreams = [
            *self.router.upstreams,
            Place(role, link, link.health, price, node, 1, degrades),
        ]
        return link

    def submit(self, request: Request) -> None:
        self.received += 1
        Flight(self.router, request).start()

    def backlog(self) -> Backlog:
        return self.model.backlog(self.world.now_ns) if self.model else Backlog(0, 0, 0)

    def _set_timer(self, when_ns: int) -> None:
        self._timer_ns = when_ns
        self.world.at(
            when_ns, lambda: self.router.alarms.ring(when_ns) if self._timer_ns == when_ns else None
        )


class Link:
    def __init__(self, near: Node, far: Node | PlainServer, trip_ns: int, role: str) -> None:
        self.ready, self.sent, self.health = True, 0, Health()
        self._world, self._far, self._trip_ns, self._hop = near.world, far, trip_ns, Hop(near.id, role)
        round_trip = RoundTrip()
        round_trip.record(trip_ns)
        self._times = RemoteTimes(round_trip)
        self._heard_from(self._backlog())
        self._world.after(self._world.random.random() * PROBE_GAP_S * S, self._probe)

    def forecast(self, now_ns: int, request: Request) -> Forecast:
        return self._times.forecast(now_ns, request.size, patient=not request.budget_ns)

    def submit(self, request: Request) -> None:
        world, terms = self._world, request.terms()
        assert not terms.local_only
        left_ns = request.budget_ns and request.arrival_ns + request.budget_ns - world.now_ns - self._trip_ns
        if request.budget_ns and left_ns <= 0:
            request.fail(Refused("no time is left"))
            return
        self.sent += 1
        request.place = ticket = self._times.sent(world.now_ns, request.size, patient=not request.budget_ns)
        pending, via = [ticket], (*terms.via, self._hop._replace(spent_ns=world.now_ns - request.arrival_ns))

        def end(reply: Call | None, backlog: Backlog | None = None) -> None:
            if pending:
                self._ended(request, pending.pop(), reply, backlog)

        def arrive() -> None:
            if self._state() == "dead":
                self._one_way(lambda: (self._set_ready(False), end(None)))
            elif self._state() == "up":
                there = Call(world, left_ns, terms._replace(via=via), request.priority, request.size)
                there.then = reply
                self._far.submit(there)

        def reply(there: Call) -> None:
            backlog, state = self._backlog(), self._state()
            if state != "frozen":
                self._one_way(lambda: end(None if state == "dead" else there, backlog))

        self._one_way(arrive)
        world.after(left_ns + self._trip_ns + GRACE_NS if left_ns else 60 * S, lambda: end(None))

    def cancel(self, request: Request) -> None:
        request.place = None

    def _ended(self, request: Request, ticket: Sent, reply: Call | None, backlog: Backlog | None) -> None:
        now_ns, is_awaited = self._world.now_ns, request.place is not None
        self._times.ended(ticket, heard=reply is not None)
        request.place = None
        if reply is None:
            self.health.failed(now_ns, ticket.at_ns, by_silence=self._state() != "dead")
        else:
            self._heard_from(backlog)
        if reply is not None and reply.on_time:
            self._times.took(now_ns, ticket, reply.queue_ns, queue_known=backlog is not None)
        if is_awaited and reply is not None and reply.origin is not None:
            request.origin = Origin(self._hop.role, degraded=reply.origin.degraded)
            request.answer({}, reply.queue_ns, 0)
        elif is_awaited:
            request.fail(reply.error if reply else Unavailable("the link broke"))

    def _probe(self) -> None:
        state, backlog = self._state(), self._backlog()

        def heard() -> None:
            self._set_ready(state == "up")
            if state == "up" and backlog is not None:
                self._times.probed(self._world.now_ns, backlog)
            self._world.after(PROBE_GAP_S * S * self._world.random.uniform(0.7, 1), self._probe)

        self._world.after(PROBE_TIMEOUT_NS if state == "frozen" else self._trip_ns, heard)

    def _set_ready(self, ready: bool) -> None:
        if ready and not self.ready:
            self.health.reconnected(self._world.now_ns)
        self.ready = ready

    def _heard_from(self, backlog: Backlog | None) -> None:
        if backlog is not None:
            self._times.reported(self._world.now_ns, backlog)

    def _one_way(self, action: Callable[[], object]) -> None:
        self._world.after(self._trip_ns / 2 * self._world.random.uniform(1, 1 + JITTER), action)

    def _state(self) -> str:
        return self._far.state if isinstance(self._far, Node) else "up"

    def _backlog(self) -> Backlog | None:
        return self._far.backlog() if isinstance(self._far, Node) else None
