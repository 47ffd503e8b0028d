"""Budgets and runs, on a clock that the test turns."""

import random

import numpy as np
import pytest

from duetime.config.pipeline_settings import ModelCall, PipelineSettings, StageSettings
from duetime.errors import Blocked, Expired, Failed, Invalid, Refused, SetupError
from duetime.metrics.meter import Meter
from duetime.pipelines.budgets import Budgets
from duetime.pipelines.pipeline import CROWD, Pipeline
from duetime.pipelines.run import Circuit
from duetime.pipelines.stage import Stage
from duetime.pipelines.step import Value
from duetime.pipelines.turnstile import Loop
from duetime.request import Request, Terms
from duetime.routing.alarms import Alarms
from duetime.scheduling.work import MAX_QUEUED_BYTES, NEVER
from duetime.tensors import TensorSpec

MS = 10**6
X = TensorSpec("x", "FP32", (-1,))
PAYMENT = {"features": (15, []), "score": (10, ["features"]), "safety": (5, ["features", "score"])}


class Step:
    def __init__(self):
        self.legs, self.at_once = [], False

    def submit(self, leg):
        if self.at_once:
            leg.answer({}, 0, 0)
        else:
            self.legs.append(leg)

    def cancel(self, leg):
        self.legs.remove(leg)

    time_out = cancel


class Caller(Request):
    def __init__(self, rig, budget_ms, waited_ms, priority, may_degrade):
        super().__init__(
            {"x": np.float32([1])}, 0, rig.now_ns - int(waited_ms * MS), int(budget_ms * MS), priority
        )
        self.rig, self.outcomes, self.may_degrade = rig, [], may_degrade

    def terms(self):
        return Terms(may_degrade=self.may_degrade)

    def answer(self, outputs, queue_ns, run_ns):
        self.fail("degraded" if self.course.degraded else "full")

    def fail(self, error):
        self.outcomes.append(error)
        self.took_ms = (self.rig.now_ns - self.arrival_ns) / MS


class Rig:
    def __init__(self, plan=PAYMENT, *, defaults=(), deadline=50, network=10, buffer=10, **more):
        """`plan` has each stage's budget, and the stages that it needs."""
        self.now_ns, self.timer_ns, self.soon = 10**12, NEVER, []
        self.alarms = Alarms(lambda when_ns: setattr(self, "timer_ns", when_ns))
        names = list(plan)
        told = tuple(StageSettings(n, "model", budget * MS, ModelCall(n)) for n, (budget, _) in plan.items())
        settings = PipelineSettings("p", deadline * MS, {}, (), told, network * MS, buffer * MS, **more)
        needs = [[names.index(name) for name in earlier] for _, earlier in plan.values()]
        self.steps = {name: Step() for name in names}
        self.stages = [
            Stage(name, self.steps[name], dict, default={} if name in defaults else None, index=index)
            for index, name in enumerate(names)
        ]
        for stage, earlier in zip(self.stages, needs, strict=True):
            stage.needs = sum(1 << index for index in earlier)
            for index in earlier:
                self.stages[index].followers.append(stage)
        budgets = Budgets(settings, needs)
        circuit = Circuit(settings, self.stages, [Value(X, "x")], budgets, lambda: self.now_ns, self.alarms)
        self.pipeline = Pipeline(
            circuit, [X], Meter(), Loop(lambda call: self.soon.append(call), lambda: 0, lambda: None)
        )

    def call(self, budget_ms=None, *, waited_ms=0, priority=0, may_degrade=True):
        budget_ms = self.pipeline.budget_ns / MS if budget_ms is None else budget_ms
        caller = Caller(self, budget_ms, waited_ms, priority, may_degrade)
        if not priority and (refusal := self.pipeline.turn_away(caller.arrival_ns, caller.budget_ns)):
            caller.fail(refusal)
        else:
            self.pipeline.submit(caller)
        return caller

    def wait(self, ms):
        """One pass of the loop."""
        until_ns = self.now_ns + int(ms * MS)
        soon, self.soon = self.soon, []
        for call in soon:
            call()
        while self.timer_ns <= until_ns:
            self.now_ns, self.timer_ns = max(self.timer_ns, self.now_ns), NEVER
            self.alarms.ring(self.now_ns)
        self.now_ns = until_ns

    def end(self, name, error=None):
        leg = self.steps[name].legs.pop(0)
        leg.fail(error) if error else leg.answer({}, 0, 0)

    def at_work(self):
        """The cut-off of each, in milliseconds from the arrival."""
        return {name: leg.budget_ns / MS for name, step in self.steps.items() for leg in step.legs}


def test_unused_time_passes_on_and_later_budgets_are_safe():
    rig = Rig()
    caller = rig.call()
    for name, cut_off_ms in (("features", 15), ("score", 25), ("safety", 30)):
        assert rig.at_work() == {name: cut_off_ms}
        rig.wait(1)
        assert not caller.outcomes
        rig.end(name)
    assert caller.outcomes == ["full"]


@pytest.mark.parametrize(("deadline_ms", "cut_off_ms"), [(25, 7.5), (500, 150), (0, 0)])
def test_another_deadline_scales_the_budgets(deadline_ms, cut_off_ms):
    rig = Rig()
    rig.call(deadline_ms)
    assert rig.at_work() == {"features": cut_off_ms}


def test_time_that_was_never_budgeted_is_not_spent_on_waiting():
    rig = Rig(deadline=1000, defaults=["features"])
    rig.call()
    rig.wait(15)
    assert rig.at_work() == {"score": 25}


@pytest.mark.parametrize(("waited_ms", "cut_off_ms"), [(4, 19), (10, 25), (22, 31), (44, 45)])
def test_a_late_start_uses_the_buffer_and_then_shares_what_is_left(waited_ms, cut_off_ms):
    rig = Rig()
    rig.call(waited_ms=waited_ms)
    assert rig.at_work() == {"features": cut_off_ms}


def test_a_last_stage_with_no_reserve_still_degrades_in_time():
    rig = Rig({"only": (50, [])}, defaults=["only"], network=0, buffer=0)
    caller = rig.call()
    rig.wait(100)
    assert (caller.outcomes, caller.took_ms) == (["degraded"], 48)


def test_stages_that_do_not_depend_on_each_other_run_at_once():
    rig = Rig({"a": (20, []), "b": (15, []), "both": (10, ["a", "b"])})
    rig.call()
    assert rig.at_work() == {"a": 20, "b": 15}
    rig.end("a")
    assert rig.at_work() == {"b": 15}
    rig.end("b")
    assert rig.at_work() == {"both": 30}


def test_a_stage_that_answers_at_once_does_not_keep_its_sibling_from_starting():
    rig = Rig({"a": (20, []), "b": (15, []), "both": (10, ["a", "b"])})
    rig.steps["a"].at_once = True
    rig.call()
    assert rig.at_work() == {"b": 15}


def test_budgets_must_add_up_along_the_longest_chain():
    with pytest.raises(SetupError, match=r"stage 'c'.* b 20ms \+ c 11ms \+ reserve 20ms = 51ms.* 1ms over"):
        Rig({"a": (5, []), "b": (20, []), "c": (11, ["a", "b"])})


@pytest.mark.parametrize("error", [Refused("no"), Failed("no"), Expired("no")])
def test_a_default_stands_in_unless_the_caller_forbids_it(error):
    rig = Rig({"only": (10, [])}, defaults=["only"])
    callers = [rig.call(), rig.call(may_degrade=False)]
    for _ in callers:
        rig.end("only", error)
    assert callers[0].outcomes == ["degraded"]
    assert [(type(each), str(each)) for each in callers[1].outcomes] == [
        (type(error), "pipeline 'p', stage 'only': no")
    ]


@pytest.mark.parametrize("error", [Invalid("no"), Blocked("no", "why")])
def test_a_default_hides_neither_bad_input_nor_a_verdict(error):
    rig = Rig({"only": (10, [])}, defaults=["only"])
    caller = rig.call()
    rig.end("only", error)
    assert list(map(type, caller.outcomes)) == [type(error)]


def test_a_failure_drops_the_other_stages():
    rig = Rig({"a": (20, []), "b": (15, [])})
    caller = rig.call()
    rig.wait(15)
    assert "stage 'b': it did not end in the 15ms" in str(caller.outcomes[0])
    assert rig.at_work() == {}


def test_an_answer_that_comes_after_the_deadline_is_not_given():
    rig = Rig({"only": (10, [])})
    caller = rig.call()
    rig.now_ns += 60 * MS  # a stall, after which sockets are read before timers ring
    rig.end("only")
    assert list(map(type, caller.outcomes)) == [Expired]


def test_patient_requests_have_a_limit_of_their_own():
    rig = Rig(max_queue=2)
    callers = [rig.call(budget_ms) for budget_ms in (0, 0, 0, 50, 50, 50)]
    assert [bool(caller.outcomes) for caller in callers] == [False, False, True] * 2


def test_a_request_that_enters_late_still_passes_its_unused_time_on():
    rig = Rig()
    rig.call(waited_ms=8)
    rig.end("features")
    rig.end("score")
    assert rig.at_work() == {"safety": 38}


def test_what_stages_make_counts_toward_the_limit_on_memory():
    rig = Rig()
    callers = [rig.call(0) for _ in range(3)]
    large = {"pixels": np.broadcast_to(np.uint8(0), MAX_QUEUED_BYTES // 2)}
    for leg in list(rig.steps["features"].legs):
        leg.answer(large, 0, 0)
    assert [[type(each) for each in caller.outcomes] for caller in callers] == [[], [], [Refused]]
    rig.pipeline.cancel(callers[0])
    another = rig.call(0)
    rig.steps["features"].legs[-1].answer(large, 0, 0)
    assert not another.outcomes


COST_MS = 0.2  # of a request, so the loop can do 5 a millisecond


def _offer(rig, arrivals_ms, options=lambda number: {}):
    """In each pass the loop reads what has come, and then takes all that is inside one stage further."""
    start_ns, callers, arrivals_ms = rig.now_ns, [], list(arrivals_ms)
    while len(callers) < len(arrivals_ms) or rig.pipeline.at_work:
        now_ms = (rig.now_ns - start_ns) / MS
        while len(callers) < len(arrivals_ms) and (waited_ms := now_ms - arrivals_ms[len(callers)]) >= 0:
            callers.append(rig.call(waited_ms=waited_ms, **options(len(callers))))
        for step, leg in [(each, leg) for each in rig.steps.values() for leg in each.legs]:
            rig.now_ns += int(COST_MS * MS / len(rig.steps))
            if leg in step.legs:
                step.legs.remove(leg)
                leg.answer({}, 0, 0)
        rig.wait(0.1)
    return callers


def _answered(callers):
    return [caller for caller in callers if caller.outcomes == ["full"]]


def test_a_burst_is_let_in_a_few_at_a_time_and_all_of_it_is_answered():
    assert len(_answered(_offer(Rig(), [0] * 90))) == 90


@pytest.mark.parametrize("factor", [1.2, 2, 10])
def test_lasting_overload_wastes_little_and_is_refused_at_once(factor):
    callers = _offer(Rig(), np.arange(0, 500, COST_MS / factor))
    answered = _answered(callers)
    assert len(answered) > 0.9 * 500 / COST_MS
    assert np.median([caller.took_ms for caller in answered]) < 25
    others = [caller for caller in callers if caller.outcomes != ["full"]]
    assert all(isinstance(caller.outcomes[0], Refused) for caller in others)
    assert np.median([caller.took_ms for caller in others]) < 3


@pytest.mark.parametrize("urgent", [{"priority": 1}, {"budget_ms": 30}])
def test_the_urgent_go_ahead_of_a_crowd(urgent):
    def options(number):
        return urgent if number % 20 == 19 else {"budget_ms": 100 if "budget_ms" in urgent else 50}

    callers = _offer(Rig(), np.arange(0, 300, COST_MS / 2), options)
    assert len(_answered(callers[19::20])) >= 0.95 * len(callers[19::20])
    assert all(len(caller.outcomes) == 1 for caller in callers)


def test_a_slow_store_does_not_limit_how_many_are_inside():
    rig = Rig()
    for _ in range(20):
        assert not any(rig.call().outcomes for _ in range(CROWD))
        rig.wait(0.5)
    assert len(rig.steps["features"].legs) == 20 * CROWD


def test_a_caller_who_leaves_while_waiting_never_enters():
    rig = Rig()
    callers = [rig.call() for _ in range(CROWD + 2)]
    rig.pipeline.cancel(callers[-2])
    rig.wait(1)
    assert len(rig.steps["features"].legs) == rig.pipeline.at_work == CROWD + 1


@pytest.mark.parametrize("seed", range(150))
def test_every_request_has_one_outcome_in_time_and_no_answer_passes_an_unfinished_stage(seed):
    dice = random.Random(seed)
    names = [f"s{index}" for index in range(dice.randint(1, 6))]
    plan = {
        n: (dice.randint(1, 8), [e for e in names[:i] if dice.random() < 0.5]) for i, n in enumerate(names)
    }
    defaults = [name for name in names if dice.random() < 0.6]
    rig = Rig(plan, defaults=defaults, deadline=60, network=dice.randint(0, 6), buffer=dice.randint(0, 6))
    callers, cancelled, passed = [], set(), {}
    for _ in range(200):
        busy = [name for name, step in rig.steps.items() if step.legs]
        if (roll := dice.random()) < 0.15:
            callers.append(rig.call(dice.choice([20, 60, 200]), waited_ms=dice.choice([0, 0, 5, 18])))
            passed[callers[-1].place] = callers[-1], set()
        elif roll < 0.17 and (waiting := [each for each in callers if each.place]):
            cancelled.add(gone := dice.choice(waiting))
            rig.pipeline.cancel(gone)
        elif roll < 0.8 and busy:
            name, error = dice.choice(busy), dice.choice([None] * 8 + [Failed("no"), Refused("no")])
            if error is None:
                passed[rig.steps[name].legs[0].owner][1].add(name)
            rig.end(name, error)
        else:
            rig.wait(dice.uniform(0, 4))
    rig.wait(200)
    assert rig.at_work() == {}
    assert rig.pipeline.at_work == 0
    for caller in callers:
        assert len(caller.outcomes) == (caller not in cancelled)
        assert caller in cancelled or caller.took_ms * MS <= caller.budget_ns
    for caller, ended_well in passed.values():
        if caller.outcomes in (["full"], ["degraded"]):
            assert set(names) - ended_well <= set(defaults)
            assert (caller.outcomes == ["full"]) == (ended_well == set(names))


def test_refusals_by_a_model_show_an_overload_that_the_turnstile_has_not_seen():
    def refused_at_once(error):
        rig = Rig({"only": (30, [])})
        for _ in range(60):
            for _ in range(CROWD * 2 - len(rig.steps["only"].legs)):
                rig.call()
            rig.end("only", error)
            rig.wait(2)
            while rig.steps["only"].legs:
                rig.end("only")
        return sum(bool(rig.call().outcomes) for _ in range(120))

    assert refused_at_once(Refused("full")) > refused_at_once(None)
