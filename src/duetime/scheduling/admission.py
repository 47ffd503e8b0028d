"""Whether a request with a deadline gets into the plan, and in which batch.

Rules:
- It is admitted only if it fits, by high estimates, and makes no admitted request late.
- It joins its lane's open batch if it can, so batches grow with load.
- A burst may queue right up to its deadlines. Under lasting overload that would only make every answer slow
  and every batch small, so a new batch then needs a short queue ahead of it, and time to grow to full size.
- If it does not fit, it displaces requests of lower priority, and only those it must.
- An idle model takes it if the median run fits, and now and then even if not, to measure again.
"""

from duetime.request import Request
from duetime.scheduling.plan import Plan
from duetime.scheduling.run_cap import RunCap
from duetime.scheduling.work import NEVER, Batch, Lane, Verdict, Workload, deadline_ns, due_ns

OVERLOAD_QUEUE_SHARE = 0.1  # of the deadline
MAX_DISPLACED = 256  # by one request
MIN_PROBE_GAP_NS = 2_000_000_000
PROBE_GAP_RUNS = 10  # so that hopeless probes take at most a tenth of a core


class Admission:
    def __init__(self, plan: Plan, run_cap: RunCap, dropped: list[tuple[Request, Lane, Verdict]]) -> None:
        self._plan = plan
        self._run_cap = run_cap
        self._dropped = dropped
        self._lowest_priority = 0  # no request in the plan has a lower one

    def admit(self, now_ns: int, request: Request, lane: Lane) -> Verdict | None:
        if request.arrival_ns + request.budget_ns <= now_ns:
            return Verdict.EXPIRED
        if self._place(now_ns, request, lane) or self._try_alone(now_ns, request, lane):
            if request.priority > self._lowest_priority:
                self._lowest_priority = request.priority
            return None
        if lane.times.median_ns(request.rows) > request.budget_ns:
            return Verdict.TOO_SLOW
        self._run_cap.note(now_ns, request.budget_ns)
        lane.workload.overload.refused(now_ns, request.budget_ns)
        if request.priority < self._lowest_priority and self._displace(now_ns, request, lane):
            return None
        self._note_full(now_ns, request, lane)
        return Verdict.BUSY if lane.workload.planned.has_room(request) else Verdict.QUEUE_FULL

    def _place(self, now_ns: int, request: Request, lane: Lane) -> bool:
        if not lane.workload.planned.has_room(request):
            return False
        batch = lane.open
        if batch is None:
            return self._open(now_ns, request, lane)
        return (
            self._join(now_ns, request, batch, batch.cap_ns)
            or self._open(now_ns, request, lane)
            or self._join_past_cap(now_ns, request, batch)
        )

    def _join(self, now_ns: int, request: Request, batch: Batch, cap_ns: int) -> bool:
        rows = batch.rows + request.rows
        if rows > batch.lane.max_rows:
            return False
        plan = self._plan
        run_ns = batch.lane.times.high_ns(rows)
        if run_ns > cap_ns:
            return False
        old_cost_ns, old_due_ns, own_due_ns = batch.cost_ns, batch.due_ns, due_ns(request)
        plan.reprice(batch, run_ns + plan.lag_ns)
        if own_due_ns < old_due_ns:
            plan.move(batch, own_due_ns)
        if plan.fits(now_ns, batch, batch.due_ns):
            plan.seat(batch, request)
            if rows == batch.lane.max_rows and batch.lane.open is batch:
                batch.lane.open = None
            return True
        plan.reprice(batch, old_cost_ns)
        if own_due_ns < old_due_ns:
            plan.move(batch, old_due_ns)
        return False

    def _join_past_cap(self, now_ns: int, request: Request, batch: Batch) -> bool:
        """Where runs have a large fixed cost, one long batch absorbs a burst that two short ones cannot."""
        if batch.workload.overload.is_lasting(now_ns, request.budget_ns):
            return False
        return self._join(now_ns, request, batch, self._run_cap.tightest_ns)

    def _open(self, now_ns: int, request: Request, lane: Lane) -> bool:
        plan, workload, times, budget_ns = self._plan, lane.workload, lane.times, request.budget_ns
        times.decay(now_ns)
        run_ns = times.high_ns(request.rows)
        by_ns = own_due_ns = due_ns(request)
        if run_ns <= budget_ns:
            self._run_cap.note(now_ns, budget_ns)
        if workload.overload.is_lasting(now_ns, budget_ns):
            if self._queue_is_long(now_ns, request, workload):
                return False
            full_ns = min(times.high_ns(lane.max_rows), self._run_cap.for_deadlines(0))
            by_ns -= max(full_ns - run_ns, 0)
        batch = Batch(lane, now_ns, own_due_ns, run_ns + plan.lag_ns, self._run_cap.for_deadlines(run_ns))
        plan.insert(batch)
        if not plan.fits(now_ns, batch, by_ns):
            plan.remove(batch)
            return False
        plan.seat(batch, request)
        if request.rows < lane.max_rows:
            lane.open = batch
        return True

    def _note_full(self, now_ns: int, request: Request, lane: Lane) -> None:
        """Record when others like this request are sure to be refused too, so that they need not be decoded."""
        workload, budget_ns = lane.workload, request.budget_ns
        if request.priority != workload.priority or not workload.batches:
            return
        if request.rows == 1:
            lane.open = None
        waiting = self._plan.waiting
        if self._queue_is_long(now_ns, request, workload):
            if not any(batch.lane.open for batch in waiting if batch.workload is workload):
                workload.full_for_ns, workload.full_until_ns = budget_ns, NEVER
        elif request.rows == 1 and len(workload.lanes) == 1:
            workload.full_for_ns, workload.full_until_ns = budget_ns, request.arrival_ns + budget_ns // 10

    def _queue_is_long(self, now_ns: int, request: Request, workload: Workload) -> bool:
        """Whether, under lasting overload, the model already has all the work that it needs."""
        limit_ns = int(request.budget_ns * OVERLOAD_QUEUE_SHARE)
        return workload.overload.is_lasting(now_ns, request.budget_ns) and self._plan.work_ahead_exceeds(
            workload, due_ns(request), limit_ns
        )

    def _try_alone(self, now_ns: int, request: Request, lane: Lane) -> bool:
        plan, workload = self._plan, lane.workload
        if workload.running or plan.free_cores < workload.cores or plan.has_startable():
            return False
        run_ns = lane.times.median_ns(request.rows)
        if now_ns + run_ns > deadline_ns(request) and lane.times.count >= 2:
            if run_ns <= request.budget_ns:
                return False  # it has waited too long; the estimate is not at fault
            if lane.hopeless_since_ns is None:
                lane.hopeless_since_ns = now_ns
            if now_ns - lane.hopeless_since_ns < max(MIN_PROBE_GAP_NS, PROBE_GAP_RUNS * run_ns):
                return False
        lane.hopeless_since_ns = None
        batch = Batch(lane, now_ns, now_ns, run_ns, run_ns)  # due now, so that nothing goes ahead of it
        batch.forced = True
        plan.insert(batch)
        plan.seat(batch, request)
        return True

    def _displace(self, now_ns: int, request: Request, lane: Lane) -> bool:
        """Unseat lower priorities until the request fits; then seat again all for whom there is room."""
        plan, was_open = self._plan, lane.open
        seated = [
            (other, batch)
            for batch in reversed(plan.waiting)
            if not (batch.patient or batch.forced)
            for other in batch.requests
            if other.priority > request.priority
        ]
        if not seated:
            self._lowest_priority = request.priority
            return False
        seated.sort(key=lambda pair: -pair[0].priority)
        unseated, placed = [], False
        for other, batch in seated[:MAX_DISPLACED]:
            unseated.append((other, batch, batch.cost_ns))
            plan.unseat(batch, other)
            if batch.lane is lane:
                lane.open = batch
            if placed := self._place(now_ns, request, lane):
                break
        for other, batch, cost_ns in reversed(unseated):
            if not placed:
                plan.seat(batch, other)
                plan.reprice(batch, cost_ns)
            elif not (batch.workload.planned.has_room(other) and self._join(now_ns, other, batch, cost_ns)):
                self._dropped.append((other, batch.lane, Verdict.DISPLACED))
        if not placed:
            lane.open = was_open
        for batch in {batch: None for _, batch, _ in unseated if not batch.requests}:
            plan.remove(batch)
        return placed
