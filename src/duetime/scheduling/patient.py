"""Requests with no deadline. They wait by priority, then by arrival, and are never refused for lateness."""

from collections import deque

from duetime.request import Request
from duetime.scheduling.work import NEVER, Batch, Lane, Verdict


class Line:
    """The patient requests of one lane and one priority."""

    __slots__ = ("lane", "priority", "requests")

    def __init__(self, lane: Lane, priority: int) -> None:
        self.lane = lane
        self.priority = priority
        self.requests: deque[Request] = deque()

    def turn(self) -> tuple[int, int]:
        return self.priority, self.requests[0].arrival_ns


class PatientQueue:
    def __init__(self, dropped: list[tuple[Request, Lane, Verdict]]) -> None:
        self.lines: dict[tuple[Lane, int], Line] = {}  # none is empty
        self._dropped = dropped

    def add(self, request: Request, lane: Lane) -> Verdict | None:
        tally = lane.workload.patient
        while not tally.has_room(request):
            own = (line for line in self.lines.values() if line.lane.workload is lane.workload)
            last = max(own, key=Line.turn)
            if last.priority <= request.priority:
                return Verdict.QUEUE_FULL
            self._dropped.append((last.requests[-1], last.lane, Verdict.DISPLACED))
            self.remove(last, last.requests[-1])
        line = self.lines.get((lane, request.priority))
        if line is None:
            line = self.lines[lane, request.priority] = Line(lane, request.priority)
        line.requests.append(request)
        tally.add(request)
        request.place = line
        return None

    def remove(self, line: Line, request: Request) -> None:
        line.requests.remove(request)
        line.lane.workload.patient.remove(request)
        request.place = None
        if not line.requests:
            del self.lines[line.lane, line.priority]

    def in_turn(self) -> list[Line]:
        return sorted(self.lines.values(), key=Line.turn)

    def peek(self, now_ns: int, line: Line) -> Batch:
        """The batch that the line would run next. Its members stay in the line until `take`."""
        times, max_rows = line.lane.times, line.lane.max_rows
        times.decay(now_ns)
        first = line.requests[0]
        run_ns = times.high_ns(first.rows)
        batch = Batch(
            line.lane, first.arrival_ns, NEVER, run_ns, line.lane.workload.run_cap.for_patient(now_ns)
        )
        batch.patient = True
        for request in line.requests:
            rows = batch.rows + request.rows
            if request is not first and (rows > max_rows or (run_ns := times.high_ns(rows)) > batch.cap_ns):
                break
            batch.requests.append(request)
            batch.rows, batch.cost_ns = rows, run_ns
        return batch

    def take(self, line: Line, batch: Batch) -> None:
        for request in batch.requests:
            self.remove(line, request)
            request.place = batch
