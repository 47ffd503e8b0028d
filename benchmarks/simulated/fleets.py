"""The two large scenarios. Run times are made up, with 10% of jitter, and reading a request costs nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.simulated.machines import Cores, Model
from benchmarks.simulated.nodes import Node
from benchmarks.simulated.world import MS, Call, S, World

DEADLINE_NS = 100 * MS
LOSS_NS, END_NS = 2 * S, 6 * S

_EDGE_RUN_NS, _FALLBACK_RUN_NS = 25 * MS, MS
_BATCH_NS, _BATCH_ROWS = 4 * MS, 256
_REGION_RATE = 100

RoundTrips = Mapping[str, Mapping[str, float]]
"""In milliseconds, from each region to each."""


@dataclass
class Stampede:
    calls: list[Call]
    centre_use: float
    """Its answers, over what it could give with full batches."""
    centre_asked: float
    """The requests that reached it, over the same."""


def stampede(
    edges: int, centre_share: float, burst_ns: int, seed: int = 0, *, ladder: bool = True
) -> Stampede:
    """At one moment every edge is offered 1.5 times what it can run. All are 20 to 40 ms from one centre,
    which can take `centre_share` of the excess."""
    world, edge_rate = World(seed), S / _EDGE_RUN_NS
    capacity = centre_share * edges * edge_rate / 2
    rows = min(_BATCH_ROWS, max(round(capacity / 50), 1))  # so that a full batch takes at most 20 ms
    centre = Node(
        world, Model(Cores(world), _BATCH_NS, int((rows * S / capacity / 1.05 - _BATCH_NS) / rows), rows)
    )
    for _ in range(edges):
        cores = Cores(world)
        fallback = Model(cores, _FALLBACK_RUN_NS) if ladder else None
        edge = Node(world, Model(cores, _EDGE_RUN_NS), fallback, default=ladder)
        edge.link_to(centre, world.random.randint(20, 40) * MS)
        world.poisson(edge.submit, 1.5 * edge_rate, 0, burst_ns, DEADLINE_NS)
    world.run(burst_ns + S)
    could = capacity * burst_ns / S
    assert centre.model is not None
    return Stampede(world.calls, centre.model.ran / could, centre.received / could)


def region_lost(
    round_trips: RoundTrips, serving: list[str], lost: str, how: str, budget_ns: int, seed: int = 0
) -> dict[str, list[Call]]:
    """Every region has callers and a gateway. Those `serving` have a node, and one goes dead or frozen."""
    world = World(seed)
    nodes = {region: Node(world, Model(Cores(world), _BATCH_NS, MS // 10, 64)) for region in serving}
    calls = {}
    for region, trips_ms in round_trips.items():
        gateway = Node(world)
        for name, node in nodes.items():
            gateway.link_to(node, int(trips_ms[name] * MS))
        calls[region] = world.poisson(gateway.submit, _REGION_RATE, 0, END_NS, budget_ns)
    world.at(LOSS_NS, lambda: setattr(nodes[lost], "state", how))
    world.run(END_NS + 2 * S)
    return calls
