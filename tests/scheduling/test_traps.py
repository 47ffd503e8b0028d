"""The known ways in which a deadline scheduler goes wrong, each in simulation."""

from statistics import mean, median

import pytest

from duetime.scheduling.work import Verdict
from tests.support.simulation import MS, US, S, Simulation, share_answered


def capacity(fixed_ns, per_row_ns, rows):
    return rows * S / (fixed_ns + per_row_ns * rows)


@pytest.mark.parametrize("load", [1.3, 2, 5])
def test_batches_do_not_collapse_under_backlog(load):
    sim, peak = Simulation(), capacity(8 * MS, 200 * US, 32)
    lane = sim.model(8 * MS, 200 * US, max_rows=32)
    calls = sim.poisson(lane, load * peak, 0, 3 * S, 50 * MS)
    sim.run()
    assert mean(batch.rows for batch, _ in sim.runs) > 31
    assert sum(call.answered for call in calls) / 3 > 0.9 * peak


def test_batches_do_not_collapse_when_the_model_slows_under_a_backlog():
    sim = Simulation()
    lane = sim.model(4 * MS, 100 * US, max_rows=32)
    sim.at(1 * S, lambda: sim.run_times.update({lane: lambda rows: 8 * MS + 200 * US * rows}))
    calls = sim.poisson(lane, 8000, 0, 2 * S, 50 * MS)
    sim.run()
    after = [call for call in calls if call.arrival_ns > 1 * S]
    assert sum(call.answered for call in after) > 0.85 * capacity(8 * MS, 200 * US, 32)


@pytest.mark.parametrize("slow_for_ns", [1 * MS, 1 * S, 20 * S])
def test_a_slow_spell_does_not_lock_work_out(slow_for_ns):
    sim = Simulation()
    lane = sim.model(2 * MS, 50 * US)
    normal, over_ns = sim.run_times[lane], 1 * S + slow_for_ns
    sim.run_times[lane] = lambda rows: 200 * MS if 1 * S <= sim.now_ns < over_ns + 3 * MS else normal(rows)
    calls = sim.poisson(lane, 800, 0, over_ns + 3 * S, 20 * MS)
    sim.run()
    assert any(call.outcome is Verdict.EXPIRED for call in calls)
    assert share_answered([call for call in calls if call.arrival_ns > over_ns + 1500 * MS]) == 1


@pytest.mark.parametrize("rows", [3, 5, 10])
@pytest.mark.parametrize("stall_ns", [25 * MS, 300 * MS])
def test_a_stall_on_a_size_never_run_before_does_not_stop_batches_growing(rows, stall_ns):
    sim = Simulation()
    lane = sim.model(15 * MS)
    normal = sim.run_times[lane]
    sim.run_times[lane] = lambda rows: normal(rows) + (stall_ns if sim.now_ns == 0 else 0)
    sim.send(lane, 0, 0, rows=rows)
    calls = sim.poisson(lane, 1000, 3 * S, 4 * S, 50 * MS)
    sim.run()
    assert share_answered(calls) == 1


def test_a_stall_during_warm_up_is_undone_by_a_probe():
    sim = Simulation()
    lane = sim.model(100 * MS)
    sim.run_times[lane] = lambda rows: 1 * MS
    calls = sim.poisson(lane, 2000, 0, 4 * S, 20 * MS)
    sim.run()
    assert calls[0].outcome is Verdict.TOO_SLOW
    assert share_answered([call for call in calls if call.arrival_ns > 2500 * MS]) == 1


def test_a_model_that_is_really_too_slow_is_seldom_probed():
    sim = Simulation()
    calls = sim.poisson(sim.model(100 * MS), 100, 0, 10 * S, 20 * MS)
    sim.run()
    assert 1 <= len(sim.runs) <= 5
    assert sum(call.outcome is Verdict.TOO_SLOW for call in calls) == len(calls) - len(sim.runs)


def test_a_model_that_other_requests_keep_measured_needs_no_probe():
    sim = Simulation()
    lane = sim.model(30 * MS)
    sim.poisson(lane, 5, 0, 10 * S, 0)
    hopeless = sim.poisson(lane, 20, 0, 10 * S, 10 * MS)
    sim.run()
    assert {call.outcome for call in hopeless} == {Verdict.TOO_SLOW}


def test_a_burst_is_absorbed_up_to_its_deadline():
    sim = Simulation()
    lane = sim.model(200 * US, 50 * US)
    calls = [sim.send(lane, 0, 50 * MS) for _ in range(750)]  # 41 ms of work
    sim.run()
    assert share_answered(calls) == 1


@pytest.mark.parametrize("max_rows", [1, 64])
@pytest.mark.parametrize("load", [1.2, 2])
def test_lasting_overload_does_not_hug_the_deadline(max_rows, load):
    sim, peak = Simulation(), capacity(200 * US, 50 * US, max_rows)
    lane = sim.model(200 * US, 50 * US, max_rows=max_rows)
    calls = sim.poisson(lane, load * peak, 0, 2 * S, 50 * MS)
    calm = sim.poisson(lane, 0.7 * peak, 2 * S, 2500 * MS, 50 * MS)
    sim.run()
    assert median(call.latency_ns for call in calls if call.answered) < 15 * MS
    assert sum(call.answered for call in calls) / 2 > 0.93 * peak
    assert mean(call.latency_ns == 0 for call in calls if not call.answered) > 0.99
    assert share_answered([call for call in calm if call.arrival_ns > 2100 * MS]) == 1


def test_callers_that_retry_at_once_do_not_keep_an_overload_alive():
    sim = Simulation()
    lane = sim.model(1 * MS, max_rows=1)
    sim.poisson(lane, 3000, 0, 500 * MS, 50 * MS)

    def keep_calling(call):
        if sim.now_ns < 6 * S:
            call = sim.send(lane, sim.now_ns, 50 * MS) if call is None or call.outcome else call
            sim.at(sim.now_ns + 1 * MS, lambda: keep_calling(call))

    for _ in range(25):  # more than a short queue holds, and fewer than the deadline allows
        sim.at(0, lambda: keep_calling(None))
    sim.run()
    assert share_answered([call for call in sim.calls if call.arrival_ns > 5500 * MS]) == 1


def test_unseen_waiting_is_charged():
    sim = Simulation()
    lane = sim.model(10 * MS)
    fresh, stale, dead = (
        sim.send(lane, n * S, 50 * MS, unseen_ns=ms * MS) for n, ms in enumerate((30, 45, 55))
    )
    sim.run()
    assert [fresh.outcome, stale.outcome, dead.outcome] == ["answered", Verdict.BUSY, Verdict.EXPIRED]


@pytest.mark.parametrize("long_budget_ns", [0, 10 * S])
def test_long_runs_do_not_block_short_deadlines(long_budget_ns):
    sim = Simulation()
    bulk, urgent = sim.model(1 * MS, 1 * MS), sim.model(1 * MS, budget_ns=20 * MS)
    backlog = [sim.send(bulk, 0, long_budget_ns) for _ in range(2000)]
    calls = sim.poisson(urgent, 100, 0, 2 * S, 20 * MS)
    sim.run()
    assert share_answered(calls) == share_answered(backlog) == 1


@pytest.mark.parametrize(("cores", "tight_ms"), [(2, 8), (1, 3)], ids=["another core", "beyond saving"])
def test_a_tight_deadline_does_not_shrink_batches_that_could_not_help_it(cores, tight_ms):
    sim = Simulation(cores)
    bulk, other = sim.model(4 * MS, 300 * US), sim.model(100 * US)
    sim.send(other, 0, tight_ms * MS)
    burst = [sim.send(bulk, 10 * MS, 100 * MS) for _ in range(150)]
    sim.run()
    assert share_answered(burst) == 1


def test_the_work_of_callers_who_hang_up_is_dropped():
    sim = Simulation()
    lane = sim.model(10 * MS, max_rows=1)
    first = sim.send(lane, 0, 0)
    for number in range(1000):
        sim.send(lane, 1 * MS, number % 2 * 60 * S, hang_up_after_ns=1 * MS)
    last = sim.send(lane, 5 * MS, 0)
    sim.run()
    assert [batch.requests for batch, _ in sim.runs] == [[first], [last]]
    assert last.started_ns == first.ended_ns
