"""Each way in which routing is known to go wrong, in seeded simulation."""

import pytest

from benchmarks.simulated.fleets import END_NS, LOSS_NS, region_lost, stampede
from benchmarks.simulated.machines import Cores, Model, PlainServer
from benchmarks.simulated.nodes import Node
from benchmarks.simulated.world import MS, US, Call, S, World, between, quantile_ms, shares
from duetime.errors import Invalid, Refused
from duetime.request import Terms

DEADLINE = 100 * MS


def small(world, run_ns=10 * MS, **options):
    return Node(world, Model(Cores(world), run_ns), **options)


def large(world):
    return Node(world, Model(Cores(world), 4 * MS, 50 * US, 64))


def offer(world, node, rate, seconds, budget_ns=DEADLINE, **options):
    calls = world.poisson(node.submit, rate, world.now_ns, world.now_ns + seconds * S, budget_ns, **options)
    world.run(world.now_ns + (seconds + 3) * S)
    return calls


@pytest.fixture(params=range(2))
def world(request):
    return World(request.param)


def test_a_calm_edge_keeps_its_requests(world):
    edge = small(world, 5 * MS)
    edge.link_to(large(world), 30 * MS)
    calls = offer(world, edge, 80, 10)
    assert shares(calls)["local"] == 1 and quantile_ms(calls, 0.9) < 15


def test_a_full_edge_spills_only_its_excess(world):
    edge = small(world)
    edge.link_to(large(world), 30 * MS)
    calls = offer(world, edge, 250, 5)
    assert shares(calls)["on_time"] == 1 and edge.model.ran > 0.9 * 5 * 95 and quantile_ms(calls, 0.99) < 60


def test_an_edge_that_suddenly_slows_hands_on_its_queue_in_time(world):
    edge = small(world, 5 * MS)
    edge.link_to(large(world), 30 * MS)
    for step in range(10):
        world.at(step * S, lambda by=1 + step % 2 * 3: setattr(edge.model, "slowdown", by))
    assert shares(offer(world, edge, 500, 10))["on_time"] > 0.999


@pytest.mark.parametrize("how", ["dead", "frozen"])
def test_an_edge_with_room_hardly_notices_the_loss_of_the_centre(world, how):
    edge, centre = small(world), large(world)
    edge.link_to(centre, 15 * MS)
    world.at(5 * S, lambda: setattr(centre, "state", how))
    calls = offer(world, edge, 65, 10)
    assert shares(between(calls, 0, 5 * S))["central"] > 0.03
    assert shares(between(calls, 5 * S, 10 * S))["on_time"] >= 0.99


@pytest.mark.parametrize("slow", ["edge", "centre"])
@pytest.mark.parametrize("rate", [1, 5])
def test_where_requests_are_few_a_place_that_has_gone_slow_is_tried_only_with_copies(world, slow, rate):
    nodes = {"edge": small(world, (10 if slow == "edge" else 60) * MS), "centre": large(world)}
    nodes["edge"].link_to(nodes["centre"], 30 * MS)
    for second, slowdown in ((5, 16 if slow == "edge" else 40), (45, 1)):
        world.at(second * S, lambda by=slowdown: setattr(nodes[slow].model, "slowdown", by))
    for step in range(70 * rate):
        world.at(
            step * S // rate,
            lambda: (
                world.calls.append(Call(world, DEADLINE, Terms())),
                nodes["edge"].submit(world.calls[-1]),
            ),
        )
    world.run(75 * S)
    own = [call for call in world.calls if not call.terms().via]
    assert sum(not call.on_time for call in own) <= 2
    assert shares(between(own, 60 * S, 70 * S))["local" if slow == "edge" else "central"] > 0.9


def test_a_centre_that_keeps_freezing_is_used_whenever_it_is_well(world):
    edge, centre = small(world), large(world)
    edge.link_to(centre, 30 * MS)
    for start_ns in range(0, 30 * S, 6 * S):
        world.at(start_ns, lambda: setattr(centre, "state", "frozen"))
        world.at(start_ns + 1500 * MS, lambda: setattr(centre, "state", "up"))
    calls = offer(world, edge, 180, 30)
    assert all(shares(between(calls, (s + 4) * S, (s + 5.8) * S))["on_time"] > 0.99 for s in range(0, 30, 6))


def test_quick_refusals_do_not_attract_traffic(world):
    gateway, refuser = Node(world), PlainServer(world, MS)
    refuser.refuses = True
    to_refuser = gateway.link_to(refuser, 200 * US)
    gateway.link_to(PlainServer(world, 20 * MS, slots=100), 200 * US)
    calls = offer(world, gateway, 500, 5)
    assert shares(calls)["on_time"] == 1 and to_refuser.sent < 0.02 * len(calls)


def test_gateways_do_not_stampede_on_stale_reports(world):
    nodes = [small(world) for _ in range(10)]
    for _ in range(100):  # each sends so seldom that nearly all it knows is from its last probe
        gateway = Node(world)
        for node in nodes:
            gateway.link_to(node, 5 * MS)
        world.poisson(gateway.submit, 6.5, 0, 4 * S, DEADLINE)
    world.run(6 * S)
    received = [node.received for node in nodes]
    assert shares(world.calls)["on_time"] > 0.99
    assert max(received) < 1.3 * min(received)


def test_a_burst_is_spread_before_any_report_of_it_returns(world):
    gateway = Node(world)
    links = [gateway.link_to(small(world), trip_ms * MS) for trip_ms in (30, 40)]
    calls = world.poisson(gateway.submit, 10_000, 0, 4 * MS, DEADLINE)
    world.run(2 * S)
    assert len(calls) > 25 and all(3 <= link.sent <= 8 for link in links)
    assert not shares(calls)["expired"]


def test_a_thousand_edges_spill_at_once_on_a_centre_that_can_take_them():
    assert shares(stampede(1000, 2, 300 * MS, ladder=False).calls)["on_time"] > 0.995


def test_a_centre_that_cannot_take_them_stays_useful_and_the_rest_degrade():
    result = stampede(150, 0.5, S)
    got = shares(result.calls)
    assert got["on_time"] + got["degraded"] == pytest.approx(1) and result.centre_use > 0.8


def test_late_backups_do_not_shrink_the_centres_batches():
    assert stampede(300, 0.5, S, ladder=False).centre_use > 0.8


@pytest.mark.parametrize("role", ["peer", "central"])
def test_a_ring_of_full_nodes_forwards_at_most_twice(world, role):
    nodes, paths = [small(world) for _ in range(4)], []
    for node in nodes:
        submit = node.submit
        node.submit = lambda call, s=submit, n=node: (
            paths.append([*(h.node for h in call.terms().via), n.id]),
            s(call),
        )
        for other in nodes:
            if other is not node:
                node.link_to(other, MS, role)
    for node in nodes:
        world.poisson(node.submit, 130, 0, 2 * S, DEADLINE)
    world.run(4 * S)
    assert max(map(len, paths)) == (2 if role == "peer" else 3)
    assert all(len(set(path)) == len(path) for path in paths)
    assert sum(call.on_time for call in world.calls if not call.terms().via) > 0.85 * 4 * 95 * 2


def test_the_fallback_is_not_jammed_by_the_overload_that_calls_for_it(world):
    # A row joins a batch for less than the fallback costs, so the model would take every gap in the plan.
    cores = Cores(world)
    edge = Node(world, Model(cores, 2 * MS, 500 * US, 64), Model(cores, 3 * MS, 10 * US, 256))
    for start_ns in range(0, 5 * S, S):
        world.poisson(edge.submit, 5000, start_ns, start_ns + 200 * MS, DEADLINE)
    world.run(6 * S)
    got = shares(world.calls)
    assert got["local"] > 0.3 and got["local"] + got["degraded"] > 0.995


def test_a_stuck_model_is_covered_by_the_centre_and_else_by_the_default(world):
    edge, alone = small(world), small(world, default=True)
    edge.link_to(large(world), 30 * MS)
    for node in (edge, alone):
        world.at(S, lambda node=node: setattr(node.model, "slowdown", 300))
    lonely = world.poisson(alone.submit, 40, 0, 3 * S, DEADLINE)
    assert shares(offer(world, edge, 40, 3))["on_time"] == 1
    assert shares(between(lonely, 1.1 * S, 3 * S))["degraded"] == 1


@pytest.mark.parametrize("kind", ["node", "plain"])
def test_a_gateway_steers_round_a_slow_spell_and_comes_back(world, kind):
    gateway = Node(world)
    models = [
        Model(Cores(world), 10 * MS) if kind == "node" else PlainServer(world, 10 * MS) for _ in range(3)
    ]
    links = [gateway.link_to(Node(world, each) if kind == "node" else each, 200 * US) for each in models]
    ran = []
    for second, slowdown in ((2, 5), (6, 1), (9, 1)):
        world.at(
            second * S, lambda by=slowdown: (setattr(models[0], "slowdown", by), ran.append(models[0].ran))
        )
    calls = offer(world, gateway, 120, 15)
    assert shares(calls)["on_time"] > 0.995 and quantile_ms(calls, 0.99) < 50
    assert ran[1] - ran[0] < 0.08 * 4 * 120 < models[0].ran - ran[2]
    assert sum(link.sent for link in links) < 1.06 * len(calls)


def test_hedges_cut_the_tail_but_keep_to_their_budget(world):
    def run(slow_share):
        gateway = Node(world)
        links = []
        for _ in range(2):
            server = PlainServer(world, 5 * MS, slots=100)
            submit = server.submit

            def sometimes_slow(call, server=server, submit=submit):
                server.slowdown = 12 if world.random.random() < slow_share else 1
                submit(call)

            server.submit = sometimes_slow
            links.append(gateway.link_to(server, 200 * US))
        calls = offer(world, gateway, 300, 10, 500 * MS)
        return quantile_ms(calls, 0.99), sum(link.sent for link in links) / len(calls) - 1

    (p99_ms, few), (_, many) = run(0.02), run(0.3)
    assert p99_ms < 40 and 0.01 < few < 0.052 and many < 0.052


def test_a_server_that_cannot_refuse_is_not_buried(world):
    gateway = Node(world)
    gateway.link_to(PlainServer(world, 10 * MS), MS)
    calls = offer(world, gateway, 200, 5)
    assert sum(call.on_time for call in calls) > 0.9 * 5 * 95


def test_a_server_that_runs_many_at_once_is_not_taken_for_a_queue(world):
    gateway = Node(world)
    gateway.link_to(PlainServer(world, 20 * MS, slots=1000), 30 * MS)
    assert shares(offer(world, gateway, 2000, 1))["on_time"] > 0.995


def test_a_sick_upstream_is_ejected_and_then_eased_back(world):
    gateway, sick = Node(world), large(world)
    link = gateway.link_to(sick, MS)
    gateway.link_to(large(world), 20 * MS)
    sick.model.raises = True
    calls = offer(world, gateway, 500, 5)
    assert shares(calls)["on_time"] == 1 and link.sent < 0.02 * len(calls) and link.health.ejections >= 3
    sick.model.raises, before = False, link.sent
    offer(world, gateway, 500, 10)
    assert link.sent - before > 500 * 5


def test_the_only_upstream_is_not_kept_out_once_it_is_well(world):
    gateway = Node(world)
    link = gateway.link_to(large(world), MS)
    for _ in range(3):
        link.health.failed(0, 0)
    calls = offer(world, gateway, 200, 1)
    assert link.health.ejections and shares(calls)["on_time"] == 1


def test_one_slow_first_answer_is_soon_forgotten(world):
    gateway, quick = Node(world), PlainServer(world, 2 * MS, slots=10)
    link = gateway.link_to(quick, MS)
    gateway.link_to(PlainServer(world, 10 * MS, slots=10), MS)
    quick.slowdown = 100
    world.at(100 * MS, lambda: setattr(quick, "slowdown", 1))
    calls = offer(world, gateway, 20, 10, S)
    assert link.sent > len(calls) / 2


def test_an_input_that_fails_everywhere_ejects_nobody(world):
    gateway, nodes = Node(world, default=False), [large(world), large(world)]
    links = [gateway.link_to(node, MS) for node in nodes]
    for node in nodes:
        node.model.raises = True
    calls = offer(world, gateway, 100, 2)
    assert shares(calls)["failed"] == 1 and not any(link.health.ejections for link in links)
    assert sum(link.sent for link in links) == 2 * len(calls)


def test_those_that_fail_or_are_refused_do_not_shut_the_door_on_others(world):
    gateway, node = Node(world), large(world)
    gateway.link_to(node, MS)

    def picky(call, submit=node.submit):
        if call.size == 2:
            call.fail(Invalid("bad input"))
        elif 0 < call.budget_ns < 20 * MS:
            call.fail(Refused("too short"))
        else:
            submit(call)

    node.submit = picky
    bad = world.poisson(gateway.submit, 500, 0, 2 * S, DEADLINE, rows=2)
    world.poisson(gateway.submit, 500, 0, 2 * S, 20 * MS)
    patient = world.poisson(gateway.submit, 50, 0, 2 * S, 0)
    assert (
        shares(offer(world, gateway, 50, 2))["on_time"]
        == shares(patient)["on_time"]
        == shares(bad)["invalid"]
        == 1
    )


def test_an_input_is_run_twice_at_most(world):
    edge, centres = small(world), [large(world), large(world)]
    for node in (edge, *centres):
        node.model.raises = True
    for centre in centres:
        edge.link_to(centre, MS)
    calls = offer(world, edge, 10, 1, 0)
    assert sum(node.model.ran for node in (edge, *centres)) == 2 * len(calls)


def test_a_backup_heeds_a_local_only_that_was_set_after_it_began(world):
    edge = small(world)
    edge.model.raises = True
    link = edge.link_to(large(world), 30 * MS)
    edge.router.may_leave = lambda: False
    assert shares(offer(world, edge, 2, 1))["failed"] == 1 and not link.sent


def test_patient_work_goes_to_the_centre_and_comes_home_when_that_freezes(world):
    edge, centre = small(world), large(world)
    to_peer = edge.link_to(small(world), MS, "peer")
    edge.link_to(centre, 30 * MS)
    assert shares(offer(world, edge, 50, 2, 0))["central"] == 1
    centre.state = "frozen"
    calls = world.poisson(edge.submit, 20, world.now_ns, world.now_ns + 5 * S, 0)
    world.run(world.now_ns + 70 * S)
    assert shares(calls)["local"] == 1 and not to_peer.sent and quantile_ms(calls, 1) < 5000


def test_the_cheapest_place_that_meets_the_deadline_is_taken(world):
    gateway = Node(world)
    gateway.router.cheapest = True
    dear, cheap = gateway.link_to(large(world), MS, price=9), gateway.link_to(small(world), 30 * MS, price=1)
    loose = offer(world, gateway, 30, 3)
    assert cheap.sent >= len(loose) - 1
    assert shares(offer(world, gateway, 30, 3, 20 * MS))["on_time"] == 1 and cheap.sent <= len(loose)
    dear.sent = cheap.sent = 0
    assert shares(offer(world, gateway, 300, 3))["on_time"] > 0.995 and dear.sent > cheap.sent > 0.7 * 3 * 95


@pytest.mark.parametrize("budget_ns", [0, DEADLINE])
def test_a_local_only_input_stays_however_bad_things_are(world, budget_ns):
    edge = small(world)
    link = edge.link_to(large(world), MS)
    world.at(S, lambda: setattr(edge.model, "ready", False))
    got = shares(offer(world, edge, 150, 2, budget_ns, terms=Terms(local_only=True)))
    assert not link.sent and got["local"] and got["unavailable"]


def test_a_high_priority_passes_a_gateway_whose_upstream_is_full(world):
    gateway = Node(world)
    gateway.link_to(small(world), MS)
    urgent = world.poisson(gateway.submit, 20, 0, 5 * S, DEADLINE, priority=1)
    assert shares(offer(world, gateway, 300, 5))["refused"] > 0.6 and shares(urgent)["on_time"] > 0.95


@pytest.mark.parametrize("how", ["dead", "frozen"])
def test_callers_in_many_regions_move_to_the_next_when_one_is_lost(how):
    places = {"a": 0, "b": 10, "c": 25, "d": 45, "e": 60, "f": 200, "g": 215, "h": 500}
    trips = {one: {other: abs(x - y) + 0.2 for other, y in places.items()} for one, x in places.items()}
    calls = region_lost(trips, ["a", "c", "e", "f"], "c", how, DEADLINE)
    assert shares(calls.pop("h"))["refused"] == 1, "nothing is near enough, and it is told so"
    for region, own in calls.items():
        assert shares(own)["on_time"] >= 0.99
        for start_ns, end_ns, serving in ((0, LOSS_NS, "acef"), (LOSS_NS + S, END_NS, "aef")):
            nearest_ms = min(trips[region][each] for each in serving)
            assert quantile_ms(between(own, start_ns, end_ns), 0.5) < nearest_ms + 12
