from types import SimpleNamespace

import pytest

from duetime.request import Backlog, Forecast, Hop, Request, Terms
from duetime.routing import health as rules
from duetime.routing.alarms import Alarms
from duetime.routing.choice import CENTRAL, Option, Place
from duetime.routing.health import Health
from duetime.routing.hedging import FIRST_SAVINGS, MAX_SAVINGS, Hedging
from duetime.routing.remote_times import RemoteTimes, RoundTrip
from duetime.routing.router import Router
from duetime.routing.trial import try_one_in_doubt

MS, S = 10**6, 10**9


def fail(health, now_ns, times):
    for _ in range(times):
        health.failed(now_ns, now_ns)


def test_only_failures_in_a_row_eject():
    health = Health()
    for _ in range(5):
        fail(health, 0, rules.FAILURES_TO_EJECT - 1)
        health.refused(0, MS)
        health.answered()
    assert health.share(0) == 1
    fail(health, 0, rules.FAILURES_TO_EJECT)
    back_ns = rules.FIRST_EJECTION_NS
    shares = [health.share(at) for at in (back_ns - 1, back_ns, back_ns + S, back_ns + rules.RETURN_NS)]
    assert shares == pytest.approx([0, 0.1, 0.55, 1])


def test_each_relapse_doubles_the_ejection_up_to_a_limit_and_is_forgiven_in_time():
    def ejected_for_ms():
        return next(ms for ms in range(0, 10_000, 100) if health.share(now_ns + ms * MS))

    health, now_ns, spells = Health(), 0, []
    fail(health, now_ns, rules.FAILURES_TO_EJECT)
    for _ in range(6):
        spells.append(ejected_for_ms())
        now_ns += spells[-1] * MS
        health.failed(now_ns, now_ns - 1)  # sent before it came back, so no news
        assert health.share(now_ns)
        fail(health, now_ns, 1)
    assert spells == [500, 1000, 2000, 4000, 8000, 8000]
    now_ns += 8 * S + rules.FORGIVEN_AFTER_NS
    fail(health, now_ns, rules.FAILURES_TO_EJECT)
    assert ejected_for_ms() == 500


def test_a_hedge_is_earned_by_twenty_requests_and_savings_are_limited():
    hedging, spent = Hedging(), []
    for requests in (0, 101, 10_000):
        for _ in range(requests):
            hedging.earn()
        spent.append(sum(iter(hedging.pay, False)))
    assert spent == [FIRST_SAVINGS, 5, MAX_SAVINGS]


def test_a_place_in_doubt_is_tried_ever_more_rarely_even_once_the_budget_is_spent():
    def record(trial):
        tried_ms.append(trial.arrival_ns // MS)

    tried_ms, health = [], Health()
    health.in_doubt = True
    options = [Option(Place(CENTRAL, SimpleNamespace(submit=record), health), Forecast(0, MS, MS), S)]
    router = Router("m", None, None, None)
    for now_ns in range(0, 10 * S, 50 * MS):
        try_one_in_doubt(now_ns, router, Request({}, 1, now_ns, S, 0), Terms(), options)
    assert tried_ms == [0, 250, 4250, 8250]  # the savings pay for two


def test_a_request_is_overdue_at_the_95th_percentile():
    hedging = Hedging()
    assert hedging.overdue_ns(40 * MS) == 50 * MS
    for late_ms in range(200):
        hedging.record(40 * MS, (40 + late_ms) * MS)
    assert hedging.overdue_ns(40 * MS) == (40 + 189) * MS


@pytest.fixture
def times():
    trip = RoundTrip()
    for took_ms in (90, 30, 31):
        trip.record(took_ms * MS)
    return RemoteTimes(trip)


def total_ms(times, now_ms, size=100):
    ahead_ns, own_ns, _ = times.forecast(now_ms * MS, size, patient=False)
    return round((ahead_ns + own_ns) / MS)


def exchange(times, at_ms, took_ms, size=100):
    ticket = times.sent(at_ms * MS, size, patient=False)
    times.ended(ticket, heard=True)
    times.took((at_ms + took_ms) * MS, ticket, 0, queue_known=False)


def test_a_forecast_is_the_trip_the_report_and_what_was_sent_since(times):
    times.reported(0, Backlog(20 * MS, 5 * MS, 2 * MS))
    assert total_ms(times, 0) == 30 + 20 + 5
    for _ in range(10):
        times.sent(0, 100, patient=False)
    assert total_ms(times, 0) == 55 + 10 * 2
    times.reported(10 * MS, Backlog(0, 5 * MS, 2 * MS))  # it was made before they could arrive
    assert total_ms(times, 10) == 35 + 10


def test_silence_raises_the_forecast_but_not_that_of_patient_work(times):
    times.reported(0, Backlog(0, 10 * MS, 0))
    exchange(times, 0, 40)
    times.sent(100 * MS, 100, patient=True)
    assert total_ms(times, 200) == 40
    times.sent(200 * MS, 100, patient=False)
    assert total_ms(times, 230) == 40 and total_ms(times, 270) == 40 + 2 * 30


def test_a_long_request_is_not_taken_for_a_freeze(times):
    times.reported(0, Backlog(0, 10 * MS, 0))
    times.sent(0, 10**6, patient=False)
    assert total_ms(times, 900) == 40 and total_ms(times, 900, 10**6) > 1000
    times.probed(900 * MS, Backlog(0, 10 * MS, 0))
    assert total_ms(times, 1500, 10**6) == 40


def test_a_slow_spell_is_believed_at_once_and_fades(times):
    exchange(times, 0, 40)
    exchange(times, 100, 400)
    assert total_ms(times, 500) > 200 and total_ms(times, 4000) < 50


def test_a_large_request_does_not_speak_for_a_small_one(times):
    exchange(times, 0, 500, size=10**6)
    assert (total_ms(times, 500, 10**6), total_ms(times, 500, 10**7), total_ms(times, 500)) == (500, 500, 30)


@pytest.mark.parametrize(
    ("via", "role", "hops", "is_open"),
    [
        ([], "peer", 2, True),
        ([("a", "peer")], "central", 1, True),
        ([("a", "central")], "peer", 1, True),
        ([("a", "peer")], "peer", 1, False),
        ([("a", "central")], "central", 2, False),
        ([("there", "central")], "central", 1, False),
        ([("a", "central"), ("b", "central")], "central", 1, False),
    ],
)
def test_where_a_forwarded_request_may_go_next(via, role, hops, is_open):
    place = Place(role, None, Health(), node="there", hops=hops)
    assert place.is_open_to(Terms(via=tuple(Hop(*hop) for hop in via))) is is_open


def test_alarms_share_one_timer_and_one_that_raises_loses_no_other():
    class Sleeper:
        def wake(self, now_ns):
            woken.append(self)
            if self is broken:
                raise RuntimeError

    timers, woken, (moved, broken, last) = [], [], (Sleeper() for _ in range(3))
    alarms = Alarms(timers.append)
    for sleeper, when_ns in ((moved, 10), (broken, 20), (last, 20), (moved, 30)):
        alarms.set(sleeper, when_ns)
    alarms.ring(10)
    assert (timers, woken) == ([10, 20], [])
    with pytest.raises(RuntimeError):
        alarms.ring(20)
    alarms.ring(30)
    assert (timers, woken) == ([10, 20, 20], [broken, last, moved])
