"""Drives the real scheduler with a simulated clock, checking its invariants at every step."""

import heapq
import itertools
import random

from duetime.request import Request
from duetime.scheduling.scheduler import Scheduler
from duetime.scheduling.work import NEVER, Verdict, Workload

US, MS, S = 10**3, 10**6, 10**9


class Call(Request):
    def __init__(self, lane, arrival_ns, budget_ns, priority, rows):
        super().__init__({}, 0, arrival_ns, budget_ns, priority)
        self.lane, self.rows = lane, rows
        self.outcome = self.ended_ns = self.started_ns = None

    @property
    def answered(self):
        return self.outcome == "answered"

    @property
    def latency_ns(self):
        return self.ended_ns - self.arrival_ns


class Simulation:
    def __init__(self, cores=1, seed=0):
        self.scheduler = Scheduler(cores)
        self.random = random.Random(seed)
        self.now_ns = 0
        self.calls = []
        self.runs = []  # (batch, ended_ns)
        self.run_times = {}  # lane -> function of rows
        self._cores = cores
        self._running = set()
        self._events = []
        self._order = itertools.count()

    def model(self, fixed_ns, per_row_ns=0, *, max_rows=64, jitter=0.05, warm=True, **workload):
        """The lane of a new model."""
        model = Workload(**{"max_queue": 4096} | workload)
        self.scheduler.add(model)
        return self.shape(model, fixed_ns, per_row_ns, max_rows, jitter, warm)

    def shape(self, workload, fixed_ns, per_row_ns=0, max_rows=64, jitter=0.05, warm=True):
        lane = workload.lane(len(workload.lanes), 1, max_rows)
        self.run_times[lane] = lambda rows: int(
            (fixed_ns + per_row_ns * rows) * self.random.uniform(1, 1 + jitter)
        )
        for rows in (1, 2, 4, 8, 16, 32, 64) * 3 if warm else ():
            if rows <= max_rows:
                lane.times.record(self.now_ns, rows, self.run_times[lane](rows))
        return lane

    def at(self, when_ns, action):
        heapq.heappush(self._events, (when_ns, next(self._order), action))

    def send(self, lane, at_ns, budget_ns, *, priority=0, rows=1, unseen_ns=0, hang_up_after_ns=None):
        call = Call(lane, at_ns, budget_ns, priority, rows)
        self.calls.append(call)
        self.at(at_ns + unseen_ns, lambda: self._admit(call))
        if hang_up_after_ns is not None:
            self.at(at_ns + unseen_ns + hang_up_after_ns, lambda: self._hang_up(call))
        return call

    def poisson(self, lane, rate, start_ns, end_ns, budget_ns, **options):
        calls = []
        while (start_ns := start_ns + int(self.random.expovariate(rate) * S)) < end_ns:
            calls.append(self.send(lane, start_ns, budget_ns, **options))
        return calls

    def run(self):
        wake_ns = NEVER
        while self._events or wake_ns != NEVER:
            self.now_ns = min(wake_ns, self._events[0][0] if self._events else NEVER)
            while self._events and self._events[0][0] <= self.now_ns:
                heapq.heappop(self._events)[2]()
            while batch := self.scheduler.start(self.now_ns):
                self._start(batch)
            self.scheduler.expire(self.now_ns)
            while self.scheduler.dropped:
                call, _, verdict = self.scheduler.dropped.pop()
                self._end(call, verdict)
            wake_ns = self.scheduler.wake_ns()
            assert wake_ns > self.now_ns, "the timer would spin"
        assert self.scheduler.idle
        assert all(call.outcome for call in self.calls), "a request has no outcome"
        for workload in {lane.workload for lane in self.run_times}:
            assert (
                workload.planned.count,
                workload.patient.count,
                workload.batches,
                workload.backlog_ns,
            ) == (0, 0, 0, 0)

    def _admit(self, call):
        if verdict := self.scheduler.admit(self.now_ns, call, call.lane):
            self._end(call, verdict)

    def _hang_up(self, call):
        if call.outcome is None and call.place is not None:
            self.scheduler.cancel(call)
            self._end(call, "cancelled")

    def _start(self, batch):
        assert batch.rows == sum(call.rows for call in batch.requests)
        assert batch.rows <= batch.lane.max_rows or len(batch.requests) == 1
        assert all(other.workload is not batch.workload for other in self._running)
        self._running.add(batch)
        assert sum(running.workload.cores for running in self._running) <= self._cores
        for call in batch.requests:
            assert call.lane is batch.lane and call.outcome is None and call.started_ns is None
            assert not call.budget_ns or self.now_ns < call.arrival_ns + call.budget_ns, (
                "started after its deadline"
            )
            call.started_ns = self.now_ns
        self.at(self.now_ns + self.run_times[batch.lane](batch.rows), lambda: self._finish(batch))

    def _finish(self, batch):
        self._running.remove(batch)
        self.runs.append((batch, self.now_ns))
        self.scheduler.expire_running(self.now_ns, batch)
        for call in batch.requests:
            if call.place is batch:
                call.place = None
                self._end(call, "answered")
        self.scheduler.finish(self.now_ns, batch)

    def _end(self, call, outcome):
        assert call.outcome is None, "a second outcome"
        call.outcome, call.ended_ns = outcome, self.now_ns
        if isinstance(outcome, Verdict) and outcome is not Verdict.EXPIRED:
            assert call.started_ns is None, "a refused request ran"
        if call.budget_ns and call.started_ns is not None:
            assert call.latency_ns <= call.budget_ns, "its outcome came after its deadline"


def share_answered(calls):
    return sum(call.answered for call in calls) / len(calls)
