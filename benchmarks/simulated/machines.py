"""What runs a model: a node's real scheduler round a made-up run time, or another server's plain queue."""

from collections import deque

from benchmarks.simulated.world import World
from duetime.errors import Failed, Refused
from duetime.request import Backlog, Forecast, Origin, Request
from duetime.scheduling.scheduler import Scheduler
from duetime.scheduling.work import NEVER, Batch, Lane, Verdict, Workload, expired

JITTER = 0.1

_BUSY = Refused("busy")


class Cores:
    def __init__(self, world: World, count: int = 1) -> None:
        self.world, self.scheduler = world, Scheduler(count)
        self.models: dict[Lane, Model] = {}
        self._timer_ns = NEVER

    def wake(self, when_ns: int) -> None:
        if when_ns < self._timer_ns:
            self._timer_ns = when_ns
            self.world.at(when_ns, lambda: self._turn() if self._timer_ns == when_ns else None)

    def _turn(self) -> None:
        scheduler, now_ns = self.scheduler, self.world.now_ns
        self._timer_ns = NEVER
        while batch := scheduler.start(now_ns):
            self.world.after(
                self.models[batch.lane].run_ns(batch.rows), lambda batch=batch: self._finish(batch)
            )
        scheduler.expire(now_ns)
        self.wake(scheduler.wake_ns())
        while scheduler.dropped:
            request, _, verdict = scheduler.dropped.pop()
            request.fail(expired("m", request.budget_ns) if verdict is Verdict.EXPIRED else _BUSY)

    def _finish(self, batch: Batch) -> None:
        model, now_ns = self.models[batch.lane], self.world.now_ns
        batch.is_over = True
        self.scheduler.expire_running(now_ns, batch)
        for request in batch.requests:
            if request.place is batch:
                request.place = None
                model.ran += 1
                if model.raises:
                    request.fail(Failed("the model raised"))
                else:
                    request.origin = model.origin
                    request.answer({}, batch.started_ns - request.arrival_ns, now_ns - batch.started_ns)
        self.scheduler.finish(now_ns, batch)
        self._turn()


class Model:
    """A request's size is its rows."""

    def __init__(self, cores: Cores, fixed_ns: int, per_row_ns: int = 0, max_rows: int = 1) -> None:
        self.ready, self.raises, self.slowdown, self.ran = True, False, 1.0, 0
        self.origin: Origin | None = None
        self.cores, self._fixed_ns, self._per_row_ns = cores, fixed_ns, per_row_ns
        workload = Workload(max_queue=4096, priority=5)
        cores.scheduler.add(workload)
        self._lane = workload.lane(0, 1, max_rows)
        cores.models[self._lane] = self
        for rows in {min(2**power, max_rows) for power in range(9)}:
            for _ in range(3):
                self._lane.times.record(0, rows, self.run_ns(rows))

    def run_ns(self, rows: int) -> int:
        jitter = self.cores.world.random.uniform(1, 1 + JITTER)
        return int((self._fixed_ns + self._per_row_ns * rows) * self.slowdown * jitter)

    def forecast(self, now_ns: int, request: Request) -> Forecast:
        return self.cores.scheduler.forecast(now_ns, request, self._lane, request.size)

    def backlog(self, now_ns: int) -> Backlog:
        lane = self._lane
        ahead_ns = self.cores.scheduler.ahead_ns(now_ns, lane.workload)
        return Backlog(
            ahead_ns, lane.times.median_ns(1), lane.times.median_ns(lane.max_rows) // lane.max_rows
        )

    def submit(self, request: Request) -> None:
        cores, request.rows = self.cores, request.size
        if cores.scheduler.admit(cores.world.now_ns, request, self._lane) is None:
            cores.wake(cores.world.now_ns)
        else:
            request.fail(_BUSY)

    def cancel(self, request: Request) -> None:
        self.cores.scheduler.cancel(request)


class PlainServer:
    """First come, first served. It knows nothing of deadlines, and says nothing of its load."""

    def __init__(self, world: World, run_ns: int, slots: int = 1) -> None:
        self.slowdown, self.refuses, self.ran = 1.0, False, 0
        self._world, self._run_ns, self._free = world, run_ns, slots
        self._queue: deque[Request] = deque()

    def submit(self, request: Request) -> None:
        request.budget_ns = 0
        if self.refuses:
            request.fail(_BUSY)
            return
        self._queue.append(request)
        self._start()

    def _start(self) -> None:
        if self._free and self._queue:
            self._free -= 1
            request, jitter = self._queue.popleft(), self._world.random.uniform(1, 1 + JITTER)
            self._world.after(self._run_ns * self.slowdown * jitter, lambda: self._finish(request))

    def _finish(self, request: Request) -> None:
        self._free += 1
        self.ran += 1
        request.origin = Origin("local")
        request.answer({}, 0, 0)
        self._start()
