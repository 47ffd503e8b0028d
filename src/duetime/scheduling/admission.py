"""Whether a request with a deadline gets into the plan, and in which batch.

Rules:
- It is admitted only if it fits, by high estimates, and makes no admitted request late.
- It joins its lane's open batch if it can, so batches grow with load.
- While the model is refusing, a new batch needs time to grow to full size. Otherwise each bit of room would
  go to one nearly dead request, and batches would collapse.
- A burst may queue right up to its deadlines. Under lasting overload that would only make every answer slow,
  so a new batch then needs a short queue ahead of it.
- If it does not fit, it displaces requests of lower priority, and only those it must. An overload made by
  lower priorities does not shorten its queue.
- An idle model takes it if the median run fits, and now and then even if not, to measure again.
"""

from duetime.request import Request
from duetime.scheduling.plan import Plan
from duetime.scheduling.run_cap import RunCap
from duetime.scheduling.work import NEVER, Batch, Lane, Verdict, deadline_ns, due_ns, margin_ns

OVERLOAD_QUEUE_SHARE = 0.1  # of the deadline
MAX_DISPLACED = 256  # by one request
MIN_PROBE_GAP_NS = 2_000_000_000
PROBE_GAP_RUNS = 10  # so that hopeless probes take at most a tenth of a core


class Admission:
    def __init__(self, plan: Plan, dropped: list[tuple[Request, Lane, Verdict]]) -> None:
        self._plan = plan
        self._dropped = dropped
        self._lowest_priority = 0  # no request in the plan has a lower one

    def admit(self, now_ns: int, request: Request, lane: Lane) -> Verdict | None:
        if request.arrival_ns + request.budget_ns <= now_ns:
            return Verdict.EXPIRED
        if request.priority > self._lowest_priority:
            self._lowest_priority = request.priority
        if self._place(now_ns, request, lane) or self._try_alone(now_ns, request, lane):
            return None
        if lane.times.median_ns(request.rows) > request.budget_ns:
            return Verdict.TOO_SLOW
        workload = lane.workload
        _note_deadline(now_ns, request, workload.run_cap)
        if self._displace(now_ns, request, lane):
            return None
        if workload.overload.spares(now_ns, request) and (
            self._place(now_ns, request, lane, spared=True)
            or self._displace(now_ns, request, lane, spared=True)
        ):
            return None
        workload.overload.refused(now_ns, request)
        self._note_full(now_ns, request, lane)
        return Verdict.BUSY if workload.planned.has_room(request) else Verdict.QUEUE_FULL

    def _place(self, now_ns: int, request: Request, lane: Lane, *, spared: bool = False) -> bool:
        batch, workload = lane.open, lane.workload
        if not workload.planned.has_room(request):
            return False
        if batch is not None and self._join(now_ns, request, batch, batch.cap_ns):
            return True
        lane.times.decay(now_ns)
        if workload.overload.is_lasting(now_ns, request) and not spared:
            return not self._queue_is_long(request, lane) and self._open(now_ns, request, lane)
        if self._open(now_ns, request, lane):
            return True
        # Where runs have a large fixed cost, one long batch absorbs a burst that two short ones cannot.
        horizon_ns = workload.run_cap.horizon_ns(request.budget_ns, lane.times.high_ns(request.rows))
        return batch is not None and self._join(now_ns, request, batch, horizon_ns)

    def _join(self, now_ns: int, request: Request, batch: Batch, cap_ns: int) -> bool:
        rows = batch.rows + request.rows
        if rows > batch.lane.max_rows:
            return False
        plan = self._plan
        run_ns = batch.lane.times.high_ns(rows)
        if run_ns > cap_ns:
            return False
        cost_ns, own_due_ns = run_ns + plan.lag_ns, due_ns(request)
        # Most rows fall in the size class that the batch is already priced for, and change nothing.
        is_free = cost_ns == batch.cost_ns and own_due_ns >= batch.due_ns
        if not (is_free or plan.amend(now_ns, batch, cost_ns, min(own_due_ns, batch.due_ns))):
            return False
        plan.seat(batch, request)
        if rows == batch.lane.max_rows and batch.lane.open is batch:
            batch.lane.open = None
        return True

    def _open(self, now_ns: int, request: Request, lane: Lane) -> bool:
        plan, workload, run_ns = self._plan, lane.workload, lane.times.high_ns(request.rows)
        if run_ns <= request.budget_ns:
            _note_deadline(now_ns, request, workload.run_cap)
        cap_ns, grown_ns = workload.run_cap.for_deadlines(request.budget_ns, run_ns), 0
        if workload.overload.is_refusing(now_ns, request) and _batching_pays(lane, request.rows):
            grown_ns = min(lane.times.high_ns(lane.max_rows), cap_ns)
        batch = Batch(lane, now_ns, due_ns(request), run_ns, cap_ns)
        batch.cost_ns += plan.lag_ns
        plan.insert(batch)
        if not plan.fits(now_ns, batch, batch.due_ns - max(grown_ns - run_ns, 0)):
            plan.remove(batch)
            return False
        plan.seat(batch, request)
        if request.rows < lane.max_rows:
            lane.open = batch
        return True

    def _queue_is_long(self, request: Request, lane: Lane) -> bool:
        limit_ns = int(request.budget_ns * OVERLOAD_QUEUE_SHARE)
        return self._plan.work_ahead_exceeds(lane.workload, due_ns(request), limit_ns)

    def _note_full(self, now_ns: int, request: Request, lane: Lane) -> None:
        """Record when others like this request would be refused too, so that they need not be decoded."""
        workload, budget_ns = lane.workload, request.budget_ns
        if request.priority != workload.priority or not workload.batches:
            return
        if request.rows == 1:
            lane.open = None
        if workload.overload.is_lasting(now_ns, request) and self._queue_is_long(request, lane):
            if not any(batch.lane.open for batch in self._plan.waiting if batch.workload is workload):
                workload.full_for_ns, workload.full_until_ns = budget_ns, NEVER
        elif request.rows == 1 and len(workload.lanes) == 1:
            until_ns = request.arrival_ns + margin_ns(budget_ns)
            workload.full_for_ns, workload.full_until_ns = budget_ns, until_ns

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

    def _displace(self, now_ns: int, request: Request, lane: Lane, *, spared: bool = False) -> bool:
        """Unseat lower priorities until the request fits; then seat again all for whom there is room."""
        if request.priority >= self._lowest_priority:
            return False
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
            if placed := self._place(now_ns, request, lane, spared=spared):
                break
        for other, batch, cost_ns in reversed(unseated):
            if not placed:
                plan.seat(batch, other)
                plan.reprice(batch, cost_ns)
            elif not (batch.workload.planned.has_room(other) and self._join(now_ns, other, batch, cost_ns)):
                batch.workload.overload.refused(now_ns, other)
                self._dropped.append((other, batch.lane, Verdict.DISPLACED))
        if not placed:
            lane.open = was_open
        for batch in {batch: None for _, batch, _ in unseated if not batch.requests}:
            plan.remove(batch)
        return placed


def _note_deadline(now_ns: int, request: Request, run_cap: RunCap) -> None:
    """A backup from another node has only the end of a deadline. Sized for those, batches would collapse."""
    budget_ns = request.budget_ns
    if budget_ns < run_cap.tightest_ns:
        budget_ns += sum(hop.spent_ns for hop in request.terms().via)
    run_cap.note(now_ns, budget_ns)


def _batching_pays(lane: Lane, rows: int) -> bool:
    """Whether a row of a full batch costs clearly less than a row of this request alone."""
    return lane.times.quiet_ns(lane.max_rows) * rows < 0.8 * lane.times.quiet_ns(rows) * lane.max_rows
