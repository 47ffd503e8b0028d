"""Random mixes of everything. The invariants themselves are checked by the simulation, at every step."""

import pytest

from duetime.scheduling.work import Verdict
from tests.support.simulation import MS, US, Simulation


def random_mix(seed):
    cores = seed % 4 + 1
    sim = Simulation(cores, seed)
    choice, lanes = sim.random.choice, []
    for _ in range(choice([1, 2, 4])):
        lane = sim.model(
            choice([20 * US, 1 * MS, 15 * MS]),
            choice([0, 5 * US, 500 * US]),
            max_rows=choice([1, 4, 64]),
            jitter=choice([0, 0.1, 5]),
            warm=choice([True, True, False]),
            cores=sim.random.randint(1, cores),
            window_ns=choice([0, 0, 3 * MS]),
            max_queue=choice([3, 50, 4096]),
            priority=2,
        )
        lanes += [lane, sim.shape(lane.workload, 2 * MS, 100 * US)]
    now_ns = 0
    for _ in range(1200):
        now_ns += choice([0, 0, 20 * US, 200 * US, choice([0, 0, 0, 5 * MS])])
        sim.send(
            choice(lanes),
            now_ns,
            choice([0, 2 * MS, 20 * MS, 20 * MS, 50 * MS, 400 * MS]),
            priority=choice([0, 0, 1, 3]),
            rows=choice([1, 1, 1, 2, 3, 100]),
            unseen_ns=choice([0, 0, 1 * MS, 10 * MS]),
            hang_up_after_ns=choice([None, None, None, 0, 2 * MS]),
        )
    sim.run()
    return sim


@pytest.mark.parametrize("seed", range(60))
def test_each_request_has_one_outcome_and_none_starts_late(seed):
    calls = random_mix(seed).calls
    assert any(call.answered for call in calls)
    for call in calls:
        if not call.budget_ns:
            assert call.outcome in ("answered", "cancelled", Verdict.QUEUE_FULL, Verdict.DISPLACED)
        elif call.outcome != "cancelled":
            assert call.latency_ns <= max(call.budget_ns, 10 * MS)


def test_the_mixes_reach_every_outcome():
    outcomes = {call.outcome for seed in range(8) for call in random_mix(seed).calls}
    assert outcomes == {"answered", "cancelled", *Verdict}


def test_a_seed_replays_exactly():
    first, second = ([(call.outcome, call.ended_ns) for call in random_mix(5).calls] for _ in range(2))
    assert first == second
