"""Which runner gets which calls, and when runners are started and killed, on a clock that is passed in."""

import pytest

from duetime.pipelines.functions import crew as rules
from duetime.pipelines.functions.crew import Crew
from duetime.pipelines.functions.jobs import MAX_JOB_CALLS, Call
from duetime.pipelines.functions.messages import MAX_JOB_BYTES
from duetime.request import Request
from duetime.routing.alarms import Alarms
from duetime.scheduling.work import NEVER

US, MS = 10**3, 10**6


class Runner:
    def __init__(self):
        self.job = None
        self.killed = self.demoted = False

    def send(self, job):
        self.job = b"".join(job).decode()

    def demote(self):
        self.demoted = True

    def kill(self):
        self.killed = True


class World:
    """Each call is one letter."""

    def __init__(self, limit=8, typical_ns=10 * US):
        self.now_ns, self.timer_ns = 0, NEVER
        self.runners, self.calls = [], {}
        self.alarms = Alarms(lambda when_ns: setattr(self, "timer_ns", when_ns))
        self.crew = Crew(limit, 1000 * MS, self.alarms, self.start, lambda: None)
        self.crew.review(0)
        while self.crew.starting:
            self.load()
        if typical_ns:
            self.crew.queue.record(1, typical_ns)

    def start(self):
        self.runners.append(Runner())
        return self.runners[-1]

    def load(self):
        self.crew.started(self.crew.starting)
        self.crew.review(self.now_ns)

    def lose(self, runner, **how):
        blamed = self.crew.lost(runner, self.now_ns, **how)
        runner.job = None
        self.crew.review(self.now_ns)
        return blamed

    def submit(self, letters, budget_ns=20 * MS, size=1):
        for letter in letters:
            call = Call(Request({}, 0, self.now_ns, budget_ns, 0), letter.encode() * size, self.now_ns)
            self.calls[letter] = call
            self.crew.queue.calls[call] = None
        self.crew.dispatch(self.now_ns)

    def give_up(self, letters):
        for letter in letters:
            self.crew.queue.end(self.calls[letter], self.now_ns)

    def reply(self, runner, count=None):
        count, runner.job = count or len(runner.job), None
        for call in self.crew.replied(runner, count, count * 10 * US)[:count]:
            self.crew.queue.end(call, self.now_ns)
        self.crew.dispatch(self.now_ns)

    def wait(self, wait_ns, loading=False):
        end_ns = self.now_ns + wait_ns
        while self.timer_ns <= end_ns:
            self.now_ns, self.timer_ns = max(self.now_ns, self.timer_ns), NEVER
            self.alarms.ring(self.now_ns)
            while loading and self.crew.starting:
                self.load()
        self.now_ns = end_ns

    def jobs(self):
        return [runner.job for runner in self.runners if runner.job and not runner.killed]

    def hang(self, letters):
        for letter in letters:
            self.submit(letter)
            self.wait(20 * MS, loading=True)
            self.give_up(letter)
            self.wait(5 * MS, loading=True)


def test_a_pass_is_one_job_for_the_runner_used_last():
    world = World()
    first, second, _ = world.runners
    world.submit("abc")
    world.submit("de")
    assert world.jobs() == ["abc", "de"]
    world.reply(first)
    world.reply(second)
    world.submit("f")
    assert second.job == "f"


@pytest.mark.parametrize(
    ("typical_ns", "count", "size", "lengths"),
    [
        (0, 3, 1, [1, 1, 1]),
        (400 * US, 5, 1, [2, 2, 1]),
        (5 * MS, 2, 1, [1, 1]),
        (US, MAX_JOB_CALLS + 1, 1, [MAX_JOB_CALLS, 1]),
        (US, 3, MAX_JOB_BYTES // 2, [2, 1]),
        (US, 2, MAX_JOB_BYTES + 1, [1, 1]),
    ],
)
def test_a_job_is_capped_and_the_rest_go_to_other_runners(typical_ns, count, size, lengths):
    world = World(typical_ns=typical_ns)
    world.submit("a" * count, size=size)
    assert [len(job) // size for job in world.jobs()] == lengths


def test_a_slow_first_call_is_not_taken_for_typical():
    world = World(typical_ns=900 * MS)
    world.submit("a")
    world.reply(world.runners[0])
    world.submit("bcd")
    assert world.jobs() == ["bcd"]


def test_a_call_that_has_given_up_is_never_sent():
    world = World(limit=1)
    world.submit("a")
    world.submit("bcd")
    world.give_up("c")
    world.reply(world.runners[0])
    assert world.jobs() == ["bd"]


def test_an_overdue_job_is_sent_again_one_call_at_a_time_and_only_once():
    world = World()
    world.submit("abcd")
    world.give_up("b")
    world.wait(4 * MS - 1)
    assert world.jobs() == ["abcd"]
    world.wait(1)
    world.submit("ef")
    assert world.jobs() == ["abcd", "a", "c"]
    for following in ("d", "ef"):
        world.reply(world.runners[2])
        assert world.jobs() == ["abcd", "a", following]
    world.reply(world.runners[2])
    world.wait(100 * MS, loading=True)
    assert world.jobs() == ["abcd", "a"]
    assert len(world.crew.free) == rules.KEPT


def test_a_wait_for_the_core_starts_nothing_and_the_copies_are_dropped():
    world = World()
    world.submit("abcdef", budget_ns=5 * MS)
    world.wait(4 * MS)
    for runner in world.runners:
        world.reply(runner)
    world.wait(100 * MS)
    assert not world.jobs() and len(world.runners) == 3


def test_a_stall_of_the_node_is_not_held_against_a_job():
    world = World()
    world.submit("ab")
    world.now_ns += 15 * MS
    world.wait(0)
    assert world.jobs() == ["ab"] and len(world.runners) == 3
    world.wait(rules.GRACE_NS)
    assert world.jobs() == ["ab", "a", "b"]


def test_patient_calls_are_not_held_for_long_either():
    world = World()
    world.submit("ab", budget_ns=0)
    world.wait(50 * MS)
    assert world.jobs() == ["ab", "a", "b"]


def test_a_death_is_blamed_only_on_a_call_that_was_alone():
    world = World()
    first, second, third = world.runners
    world.submit("ab")
    assert world.lose(first) is None
    assert world.jobs() == ["a", "b"] and world.crew.starting
    assert world.lose(second) is world.calls["a"]
    assert world.lose(third, missed_job=True) is None
    world.load()
    assert world.jobs() == ["b"]


def test_calls_that_a_runner_hands_back_go_first():
    world = World(limit=1)
    world.submit("abc")
    world.submit("d")
    world.reply(world.runners[0], count=1)
    assert world.jobs() == ["bcd"]


def test_runners_start_one_at_a_time_while_calls_wait_up_to_the_limit():
    world = World(limit=5, typical_ns=100 * MS)
    world.submit("abcdefg", budget_ns=900 * MS)
    world.wait(rules.GROW_AFTER_NS - 1)
    assert len(world.runners) == 3
    world.wait(50 * MS)
    assert len(world.runners) == 4
    world.load()
    world.load()
    world.wait(50 * MS)
    assert world.jobs() == list("abcde") and not world.crew.starting


def test_a_runner_is_killed_a_run_timeout_after_its_last_call_gave_up():
    world = World()
    world.submit("a", budget_ns=0)
    world.wait(5000 * MS, loading=True)
    world.give_up("a")
    world.wait(999 * MS)
    assert not world.runners[0].killed
    world.wait(1 * MS + rules.WATCH_NS)
    assert world.runners[0].killed
    world.wait(rules.WATCH_NS)
    assert world.timer_ns == NEVER


def test_at_the_limit_stuck_runners_make_room_but_the_oldest_may_finish():
    world = World(limit=5)
    world.hang("ab")
    assert world.jobs() == ["a", "b"]
    world.hang("cdef")
    assert world.jobs() == ["a", "f"] and len(world.crew.free) == rules.KEPT


def test_a_runner_that_a_call_depends_on_is_never_killed():
    world = World(limit=2)
    world.submit("a", budget_ns=0)
    world.submit("b", budget_ns=0)
    world.submit("c")
    world.wait(5000 * MS)
    assert world.jobs() == ["a", "b"]


def test_a_lone_runner_is_killed_at_once_unless_this_is_its_first_call():
    world = World(limit=1)
    world.hang("a")
    assert world.jobs() == ["a"]
    world.reply(world.runners[0])
    world.hang("b")
    assert world.runners[0].killed and world.crew.free == [world.runners[1]]


def test_all_but_the_oldest_abandoned_runner_are_demoted_and_not_used_again():
    world = World()
    world.hang("ab")
    first, second = world.crew.busy
    assert second.demoted and not first.demoted
    world.reply(first)
    world.reply(second)
    assert second.killed and first in world.crew.free and second not in world.crew.free


def test_failed_starts_back_off_while_calls_wait():
    world = World(limit=1)
    world.submit("a")
    world.lose(world.runners[0])
    world.submit("b", budget_ns=0)
    for pause_ms in (100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000):
        world.lose(world.crew.starting)
        world.wait(pause_ms * MS - 1)
        assert not world.crew.starting
        world.wait(1)
    world.load()
    assert world.jobs() == ["b"]
