"""Leaving rows out, ranking and partial scoring, with no clock and no I/O."""

import random
from unittest.mock import Mock

import numpy as np
import pytest

from duetime.config.pipeline_settings import RankSettings
from duetime.errors import Expired, Refused, TooLarge
from duetime.pipelines.candidates import MAX_SPREAD_BYTES, Candidates
from duetime.pipelines.partial import MAX_OFFERS, offer
from duetime.pipelines.ranking import Ranking
from duetime.pipelines.stage import Stage
from duetime.pipelines.step import Leg, Value
from duetime.request import Forecast, Request, Terms
from duetime.tensors import DTYPES, TensorSpec

MS = 10**6


@pytest.mark.parametrize("seed", range(200))
def test_rows_stay_together_however_stages_overlap_and_leave_some_out(seed):
    rng = random.Random(seed)
    total = rng.randint(1, 12)
    rows, slots = Candidates(total, {"user"}), {"id": np.arange(total), "user": np.array([7])}
    waiting = [Stage(f"s{index}", None, spread=("user",), index=index) for index in range(5)]
    at_work, gone = [], set()
    while waiting or at_work:
        if waiting and (not at_work or rng.random() < 0.5):
            given = rows.inputs_for(stage := waiting.pop(), slots)
            assert given["user"].tolist() == [7] * len(given["id"])
            at_work.append((stage, given))
            continue
        stage, given = at_work.pop(rng.randrange(len(at_work)))
        ids, kept = given["id"], None
        assert rows.rows_of(stage) == len(ids)
        if rng.random() < 0.6:
            kept = np.flatnonzero([rng.random() < 0.8 for _ in ids])
            gone |= set(ids) - set(ids := ids[kept])
        slots = rows.joined(slots, stage, {stage.name: ids * 10}, kept)
    left = [row for row in range(total) if row not in gone]
    assert (rows.count, slots.pop("id").tolist(), slots.pop("user").tolist()) == (len(left), left, [7])
    assert [held.tolist() for held in slots.values()] == [[row * 10 for row in left]] * 5
    assert left == (list(range(total)) if rows.numbers is None else rows.numbers.tolist())


def test_copies_of_the_requests_values_have_a_limit():
    slots, stage = (
        {"user": np.zeros((1, MAX_SPREAD_BYTES // 64), np.uint8)},
        Stage("s", None, spread=("user",)),
    )
    assert len(Candidates(64, slots).inputs_for(stage, slots)["user"]) == 64
    with pytest.raises(TooLarge, match="each of 65 rows"):
        Candidates(65, slots).inputs_for(stage, slots)


@pytest.mark.parametrize("datatype", ["FP32", "FP16", "INT8", "UINT8", "INT64"])
@pytest.mark.parametrize("order", ["highest", "lowest"])
def test_the_order_is_that_of_a_stable_sort_with_nan_last(datatype, order):
    dtype, rng = DTYPES[datatype], np.random.default_rng(0)
    ends = [np.nan, np.inf, -np.inf] if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    scores = rng.choice(np.array([0, 1, 2, *ends], dtype), 60)
    ranking = Ranking(
        RankSettings("x", 55, order), lambda name: Value(TensorSpec(name, datatype, (-1,)), name)
    )
    sign, plain = 1 if order == "lowest" else -1, scores.tolist()
    expected = sorted(range(60), key=lambda row: (1, 0) if np.isnan(scores[row]) else (0, sign * plain[row]))
    assert ranking.best({"x": scores}, 60).tolist() == expected[:55]


class Rig:
    """A run, and a model that takes 0.1 ms a row."""

    def __init__(self, rows, budget_ms, *, ahead_ms=0, min_rows=1, may_degrade=True):
        self.ahead_ms, self.may_degrade, self.offered, self.outcomes = ahead_ms, may_degrade, [], []
        whole = Request({}, 4 * rows, 0, budget_ms * MS, 0)
        whole.rows = rows
        self.leg = Leg(self, whole, 0, {"x": np.arange(rows)}, 0, budget_ms * MS)
        self.leg.target = Mock()
        offer(self.leg, self, min_rows, lambda: 0)

    def terms(self):
        return Terms(may_degrade=self.may_degrade)

    def forecast(self, now_ns, leg):
        return Forecast(self.ahead_ms * MS, len(leg.inputs["x"]) * MS // 10, 0)

    def submit(self, leg):
        assert leg.inputs["x"].tolist() == list(range(leg.rows))
        self.offered.append(leg.rows)

    def answered(self, leg, outputs):
        self.outcomes.append(None if leg.kept is None else leg.kept.tolist())

    def failed(self, leg, error):
        self.outcomes.append(error)


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"budget_ms": 30}, 200),
        ({"budget_ms": 20}, 128),  # 18 ms before its margin, at 0.125 ms a row for a slow run
        ({"budget_ms": 20, "ahead_ms": 15}, 24),
        ({"budget_ms": 20, "ahead_ms": 15, "min_rows": 50}, 50),
        ({"budget_ms": 20, "ahead_ms": 99}, 1),
        ({"budget_ms": 20, "may_degrade": False}, 200),
        ({"budget_ms": 0}, 200),
    ],
)
def test_as_many_rows_are_offered_as_fit(settings, rows):
    rig = Rig(200, **settings)
    rig.leg.answer({}, 0, 0)
    assert rig.offered == [rows]
    assert rig.outcomes == [None if rows == 200 else list(range(rows))]


def test_a_refusal_brings_fewer_rows_and_only_the_last_is_told():
    rig, refusal = Rig(200, 30), Refused("full")
    for _ in range(MAX_OFFERS):
        assert not rig.outcomes
        rig.leg.fail(refusal)
    assert (rig.offered, rig.outcomes) == ([200, 50, 12], [refusal])


def test_a_leg_that_was_cancelled_is_not_offered_again():
    rig = Rig(200, 30)
    rig.leg.target = None
    rig.leg.fail(Refused("full"))
    assert rig.offered == [200]


def test_any_other_error_is_final():
    rig = Rig(200, 30)
    rig.leg.fail(error := Expired("late"))
    assert (rig.offered, rig.outcomes) == ([200], [error])
