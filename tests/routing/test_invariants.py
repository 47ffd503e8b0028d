"""Random fleets, faults and callers. The world checks that each request ends once, by its deadline."""

from collections import Counter

import pytest

from benchmarks.simulated.machines import Cores, Model, PlainServer
from benchmarks.simulated.nodes import Node
from benchmarks.simulated.world import MS, US, Call, S, World
from duetime.request import Terms
from duetime.routing.flight import MAX_COPIES


def random_node(world):
    random, cores = world.random, Cores(world, world.random.choice([1, 2]))
    model = Model(cores, random.randint(100, 30_000) * US, 100 * US, random.choice([1, 32]))
    fallback = Model(cores, random.randint(100, 5000) * US) if random.random() < 0.4 else None
    return Node(world, model if random.random() < 0.8 else None, fallback, default=random.random() < 0.3)


def upset(world, node):
    random = world.random
    node.state = random.choice(["up", "up", "dead", "frozen"])
    if node.model is not None:
        node.model.ready, node.model.raises = random.random() < 0.8, random.random() < 0.2
        node.model.slowdown = random.choice([1, 1, 5, 50])


@pytest.mark.parametrize("seed", range(40))
def test_every_request_keeps_the_rules(seed):
    world = World(seed)
    random, sent = world.random, []
    edge, *others = nodes = [random_node(world) for _ in range(4)]
    edge.router.cheapest = random.random() < 0.3
    for node in nodes:
        for far in [*nodes, PlainServer(world, 5 * MS, random.choice([1, 8]))]:
            if far is not node and random.random() < 0.6:
                link = node.link_to(
                    far, random.randint(100, 40_000) * US, random.choice(["peer", "central"]), random.random()
                )
                link.submit = lambda attempt, submit=link.submit: (
                    sent.append(attempt.inputs),
                    submit(attempt),
                )
    for _ in range(8):
        world.at(random.randint(0, 2 * S), lambda node=random.choice(nodes): upset(world, node))  # noqa: B008
    for budget_ms in (0, 3, 20, 100):
        terms = Terms(local_only=random.random() < 0.2, may_degrade=random.random() < 0.8)
        world.poisson(
            edge.submit,
            60,
            0,
            2 * S,
            budget_ms * MS,
            terms,
            priority=random.randint(0, 6),
            rows=random.randint(1, 3),
        )
    gone = [Call(world, 100 * MS, Terms()) for _ in range(20)]

    def hang_up(call):
        call.was_answered = bool(call.outcome)
        if call.place is not None:
            call.place.cancel()

    for call in gone:
        call.arrival_ns = random.randint(0, 2 * S)
        world.at(call.arrival_ns, lambda call=call: edge.submit(call))
        world.at(call.arrival_ns + random.randint(0, 30 * MS), lambda call=call: hang_up(call))
    world.run(400 * S)

    assert all(bool(call.outcome) == call.was_answered for call in gone)
    assert max(Counter(map(id, sent)).values(), default=0) <= MAX_COPIES
    for call in world.calls:
        assert call.place is None
        if not call.terms().may_degrade:
            assert call.outcome != "degraded"
        elif edge.router.default is not None:
            assert call.on_time or call.outcome == "degraded"
    assert all(each.scheduler.idle for each in {node.model.cores for node in (edge, *others) if node.model})
