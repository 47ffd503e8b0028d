"""The choice of address and the course of one call, on a clock that the test moves."""

import random
from types import SimpleNamespace

import pytest

import duetime
from duetime.client.arguments import MAX_MODELS
from duetime.client.calls import Limit
from duetime.client.choice import MAX_REST_NS, MAX_SAVED_COPIES, MIN_REST_NS, MS, Choice
from duetime.client.legs import Leg
from duetime.client.race import GIVE_UP_NS, Race

MODEL, NEVER = b"m", 10**9


class World:
    """Addresses whose round trips and work are given in milliseconds."""

    def __init__(self, *trips_ms, work_ms=1):
        self.choice, self.now_ns, self.copies = Choice(len(trips_ms)), 0, 0
        self.trips_ms, self.works_ms = list(trips_ms), [work_ms] * len(trips_ms)
        self.probe(times=2)

    def probe(self, times=4):
        for at, trip_ms in list(enumerate(self.trips_ms)) * times:
            self.choice.probe_began(at, self.now_ns)
            self.choice.probe_passed(at, int(trip_ms * MS), self.now_ns)

    def pick(self, model=MODEL):
        return self.choice.pick(model, range(len(self.trips_ms)), self.now_ns)

    def race(self, deadline_ms=None):
        given_ns = (deadline_ms or 60_000) * MS
        servers = [
            SimpleNamespace(address=SimpleNamespace(url=f"at{at}")) for at in range(len(self.trips_ms))
        ]
        limit = Limit(self.now_ns + given_ns, given_ns, deadline_ms is not None)
        return Race(self.choice, servers, None, limit, MODEL, infers=True)

    def call(self, deadline_ms=None):
        """The address that answers, or None."""
        self.now_ns += 10 * MS
        race, ends_ns, until_ns = self.race(deadline_ms), {}, self.now_ns + (deadline_ms or 60_000) * MS
        while not race.is_over(self.now_ns):
            if leg := race.next_leg(self.now_ns):
                self.copies += bool(ends_ns)
                took_ns = int((self.trips_ms[leg.at] + self.works_ms[leg.at]) * MS)
                ends_ns[leg] = min(self.now_ns + took_ns, until_ns)
                continue
            assert race.wake_ns > self.now_ns
            leg = min(ends_ns, key=ends_ns.get)
            self.now_ns = min(race.wake_ns, ends_ns[leg])
            if self.now_ns == until_ns:
                race.failed(leg, duetime.Expired(), self.now_ns)
                del ends_ns[leg]
            elif self.now_ns == ends_ns[leg]:
                race.answered(leg, leg.at, self.now_ns)
        return race.result() if self.now_ns < until_ns else None

    def calls(self, count, deadline_ms=None):
        return [(self.probe(1), self.call(deadline_ms))[1] for _ in range(count)]


@pytest.fixture(autouse=True)
def inputs_are_written(monkeypatch):
    monkeypatch.setattr(Leg, "inputs_sent", lambda leg: 1)


@pytest.mark.parametrize(("trips_ms", "at"), [((1, 1), 0), ((1.9, 1), 0), ((30, 1), 1), ((30, 9, 8), 1)])
def test_the_quickest_leads_and_the_earlier_wins_a_tie(trips_ms, at):
    world = World(*trips_ms)
    assert world.calls(300) == [at] * 300 and not world.copies


def test_the_lead_changes_only_by_a_margin():
    world, picks = World(20, 20), []
    for world.trips_ms[0] in (26, 28, 26, 24, 23, 26):
        world.probe()
        picks.append(world.pick())
    assert picks == [0, 1, 1, 1, 0, 0]


def test_one_slow_probe_or_call_changes_nothing():
    world = World(1, 5)
    world.calls(10)
    world.choice.probe_passed(0, 200 * MS, world.now_ns)
    world.choice.answered(MODEL, 0, 200 * MS)
    assert world.pick() == 0


@pytest.mark.parametrize("deadline_ms", [None, 100])
def test_a_near_address_with_a_slow_model_is_left_until_it_is_quick_again(deadline_ms):
    world = World(1, 10)
    world.works_ms = [50, 2]
    world.calls(5, deadline_ms)
    assert set(world.calls(500, deadline_ms)) == {1}
    world.works_ms[0], began_ns = 2, world.now_ns
    while world.call(deadline_ms):
        assert world.now_ns - began_ns < 1100 * MS
    assert set(world.calls(100, deadline_ms)) == {0}


def test_equally_slow_addresses_keep_their_order_and_are_seldom_tried():
    world = World(1, 1, work_ms=40)
    assert set(world.calls(1000)) == {0} and 0 < world.copies <= 6


def test_refusals_rest_one_model_for_longer_each_time():
    world = World(1, 30)
    for rest_ns in [MIN_REST_NS * 2**n for n in range(5)] + [MAX_REST_NS] * 2:
        for _ in range(3):
            world.choice.turned_away(MODEL, 0, world.now_ns)
        world.now_ns += rest_ns - 1
        assert (world.pick(), world.pick(b"other")) == (1, 0)
        world.now_ns += 1
        assert world.pick() == 0


def test_an_address_that_comes_back_starts_afresh():
    world = World(1, 30)
    world.calls(10)
    for _ in range(9):
        world.choice.answered(MODEL, 0, 900 * MS)
    world.choice.turned_away(MODEL, 0, world.now_ns)
    world.choice.probe_failed(0, world.now_ns, replied=False)
    assert world.pick() == 1
    world.probe(1)
    assert world.pick() == 0


def test_a_frozen_address_costs_no_call_and_one_copy():
    world = World(1, 10)
    world.calls(20, 40)
    world.works_ms[0] = NEVER
    assert [world.call(40) for _ in range(20)] == [1] * 20 and world.copies == 1


def test_no_copy_is_sent_that_could_not_finish_and_later_calls_still_move():
    world = World(1, 17)
    world.calls(20, 20)
    world.works_ms[0] = NEVER
    assert [world.call(20) for _ in range(3)] == [None, 1, 1] and not world.copies


def test_every_call_in_flight_leaves_a_frozen_address_though_few_copies_are_saved():
    world = World(1, 10)
    world.calls(20, 200)
    races = [world.race(200) for _ in range(50)]
    assert {race.next_leg(world.now_ns).at for race in races} == {0}
    copies = [race.next_leg(world.now_ns + 30 * MS) for race in races]
    assert len(list(filter(None, copies))) == MAX_SAVED_COPIES
    races[0].answered(copies[0], None, world.now_ns + 41 * MS)
    assert all(race.next_leg(world.now_ns + 42 * MS) for race in races[MAX_SAVED_COPIES:])


def test_copies_stay_near_five_percent():
    world, dice = World(1, 10), random.Random(0)
    for _ in range(4000):
        world.works_ms = [60 if dice.random() < 0.2 else 1 for _ in range(2)]
        world.calls(1, 100)
    assert 100 < world.copies <= 200 + MAX_SAVED_COPIES


def test_the_first_call_does_not_wait_for_an_address_that_never_spoke():
    world = World(1, 1)
    world.choice = Choice(2)
    race = world.race()
    assert race.next_leg(0).at == 0
    for at in range(2):
        world.choice.probe_began(at, 0)
    world.choice.probe_passed(1, MS, MS)
    assert world.choice.pick(MODEL, [0, 1], 20 * MS) == 1
    assert race.next_leg(50 * MS) is None and race.next_leg(101 * MS).at == 1


def test_a_call_with_no_deadline_is_moved_by_silence_alone():
    world = World(1, 10)
    world.calls(20)
    race, later_ns = world.race(), world.now_ns + 30_000 * MS
    race.next_leg(world.now_ns)
    world.choice.probe_began(0, later_ns)
    assert race.next_leg(later_ns + 200 * MS) is None
    copy = race.next_leg(later_ns + 300 * MS)
    copy.status = 429
    race.failed(copy, duetime.Refused("full"), later_ns + 310 * MS)
    for _ in range(2):
        assert not race.is_over(later_ns + GIVE_UP_NS)
        world.choice.probe_missed(0)
    assert race.is_over(later_ns + GIVE_UP_NS)
    with pytest.raises(duetime.Unreachable, match=r"at0: it has stopped answering.*at1: full"):
        race.result()


@pytest.mark.parametrize("error", [duetime.Failed(), duetime.Refused()])
def test_the_error_of_a_copy_does_not_beat_an_answer(error):
    world = World(1, 1)
    race = world.race(100)
    first, copy = race.next_leg(0), race.next_leg(50 * MS)
    copy.status = 500
    race.failed(copy, error, 51 * MS)
    assert not race.is_over(51 * MS)
    race.answered(first, "answer", 60 * MS)
    assert race.is_over(60 * MS) and race.result() == "answer"


def test_the_models_remembered_are_bounded():
    world = World(1, 1)
    for number in range(MAX_MODELS + 1):
        world.pick(b"%d" % number)
    assert len(world.choice._models) <= MAX_MODELS
