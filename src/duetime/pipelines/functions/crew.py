"""A function's runners: which gets a job, and when one is started or killed. The time is passed in.

1. A job goes to the free runner that was used last, whose caches are warm.
2. A job of several calls that is overdue, or whose runner dies, is split. Its runner goes on meanwhile.
3. A runner is stuck once its job has been overdue for `STUCK_NS`. Less could be a wait for the core.
4. Runners start one at a time, up to the limit: while fewer than `KEPT` are not stuck, or while a call has
   waited for `GROW_AFTER_NS`. Failed starts back off.
5. User code is never interrupted. A runner is killed `run_timeout_ns` after the last of its calls ended.
6. It is killed sooner if it is stuck, no call depends on it, and the limit stands in the way of rule 4.
   The one that has run longest is spared where possible, so that a load on first use can finish.
7. Of the stuck runners whose calls have all ended, all but the oldest are demoted, so that endless loops
   cannot take the core. That cannot be undone, so one that finishes after all is replaced.
"""

from collections.abc import Callable
from typing import Protocol

from duetime.pipelines.functions.jobs import Call, Job, Queue
from duetime.routing.alarms import Alarms
from duetime.scheduling.work import NEVER

KEPT = 3
"""A bad call can hold two runners, with its job and then alone. Its neighbours need a third."""
STUCK_NS = 8_000_000
GROW_AFTER_NS = 5_000_000
STALL_NS = 2_000_000
"""An alarm this late shows that the node stalled, and a runner on its core has had no time either."""
GRACE_NS = 1_000_000
WATCH_NS = 4_000_000
"""How often an overdue job is looked at."""
FIRST_RETRY_NS, LAST_RETRY_NS = 100_000_000, 10_000_000_000


class Runner(Protocol):
    def send(self, message: object) -> None: ...

    def demote(self) -> None: ...

    def kill(self) -> None: ...


class Crew:
    """After telling it what happened, call `dispatch` or `review` to have it act."""

    def __init__(
        self,
        limit: int,
        run_timeout_ns: int,
        alarms: Alarms,
        start: Callable[[], Runner | None],
        on_kill: Callable[[], None],
    ) -> None:
        """`start` returns None if it fails at once."""
        self.queue = Queue()
        self.kept = min(KEPT, limit)
        self.wake_ns = NEVER
        self.starting: Runner | None = None
        self.free: list[Runner] = []
        self.busy: dict[Runner, Job] = {}  # the oldest job first
        self._limit, self._run_timeout_ns = limit, run_timeout_ns
        self._alarms, self._start, self._on_kill = alarms, start, on_kill
        self._proven: set[Runner] = set()  # they have finished a call
        self._retry_ns, self._pause_ns = 0, FIRST_RETRY_NS

    def dispatch(self, now_ns: int) -> None:
        waiting, free = self.queue.calls, self.free
        while waiting and free:
            runner = free.pop()
            job = self.busy[runner] = self.queue.next_job(now_ns)
            runner.send([call.packed for call in job.calls])
            self._wake_by(job.overdue_ns)
        if waiting and self.starting is None and len(self.busy) < self._limit:
            self._wake_by(max(next(iter(waiting)).queued_ns + GROW_AFTER_NS, self._retry_ns, now_ns + 1))

    def started(self, runner: Runner) -> None:
        self.starting, self._pause_ns = None, FIRST_RETRY_NS
        self.free.insert(0, runner)

    def replied(self, runner: Runner, outcomes: int, run_ns: int) -> list[Call]:
        """Returns the calls of its job."""
        job = self.busy.pop(runner)
        if job.is_demoted:
            self._proven.discard(runner)
            runner.kill()  # the alarm that watched its job will replace it
        else:
            self.free.append(runner)
            self._proven.add(runner)
        self.queue.record(outcomes, run_ns)
        if outcomes < len(job.calls):
            self.queue.put_back(job, outcomes)
        return job.calls

    def lost(self, runner: Runner, now_ns: int, *, missed_job: bool = False) -> Call | None:
        """It died, or failed to start. Returns the call that is to blame, if one is."""
        was_proven = runner in self._proven
        self._proven.discard(runner)
        if (job := self.busy.pop(runner, None)) is None:
            if runner is self.starting:
                self.starting = None
            else:
                self.free.remove(runner)
            if not was_proven:  # never after a job: a request that kills a runner must not buy an outage
                self._back_off(now_ns)
        elif missed_job:
            self.queue.put_back(job, 0)
        elif len(job.calls) == 1:
            return job.calls[0]
        else:
            self.queue.split(job)
        return None

    def review(self, now_ns: int) -> None:
        for runner, job in list(self.busy.items()):
            if now_ns >= job.overdue_ns + STALL_NS and not job.is_excused:
                job.is_excused, job.overdue_ns = True, now_ns + GRACE_NS
            if now_ns < job.overdue_ns:
                self._wake_by(job.overdue_ns)
            elif now_ns >= job.abandoned_ns + self._run_timeout_ns:
                self._kill(runner)
            else:
                job.is_excused = True
                self.queue.split(job)
                self._wake_by(now_ns + WATCH_NS)
        self.dispatch(now_ns)
        stuck = {runner: job for runner, job in self.busy.items() if now_ns >= job.overdue_ns + STUCK_NS}
        for runner in [runner for runner, job in stuck.items() if job.abandoned_ns < NEVER][1:]:
            if not stuck[runner].is_demoted:
                stuck[runner].is_demoted = True
                runner.demote()
        if self.starting is None:
            self._grow(stuck, now_ns)

    wake = review

    def close(self) -> list[Call]:
        """Returns the calls that may still need an outcome."""
        calls = [*(call for job in self.busy.values() for call in job.calls), *self.queue.calls]
        for runner in (self.starting, *self.free, *self.busy):
            if runner is not None:
                runner.kill()
        self.starting, self.free, self.busy = None, [], {}
        self.kept, self._limit, self.wake_ns = 0, 0, NEVER
        return calls

    def _grow(self, stuck: dict[Runner, Job], now_ns: int) -> None:
        count = len(self.free) + len(self.busy)
        is_short = count - len(stuck) < self.kept
        first = next(iter(self.queue.calls), None)
        if not is_short and (first is None or now_ns < first.queued_ns + GROW_AFTER_NS):
            return
        if now_ns < self._retry_ns:
            self._wake_by(self._retry_ns)
        elif count < self._limit or (is_short and self._make_room(stuck, count)):
            self.starting = self._start()
            if self.starting is None:
                self._back_off(now_ns)

    def _make_room(self, stuck: dict[Runner, Job], count: int) -> bool:
        needless = [runner for runner, job in stuck.items() if job.is_split or job.abandoned_ns < NEVER]
        if len(needless) > 1 or (needless and len(stuck) == count and needless[0] in self._proven):
            self._kill(needless[-1])
            return True
        return False

    def _kill(self, runner: Runner) -> None:
        del self.busy[runner]
        self._proven.discard(runner)
        runner.kill()
        self._on_kill()

    def _back_off(self, now_ns: int) -> None:
        self._retry_ns = now_ns + self._pause_ns
        self._pause_ns = min(self._pause_ns * 2, LAST_RETRY_NS)
        self._wake_by(self._retry_ns)

    def _wake_by(self, when_ns: int) -> None:
        if when_ns < self.wake_ns:
            self._alarms.set(self, when_ns)
