"""Calls that wait for a runner, and the jobs that they are made into. There is no clock and no I/O here.

1. Calls leave in the order in which they came, and one that is sent again goes first.
2. A job holds what the function typically does in `JOB_NS`, and one call while that is not known.
3. A call that shared a job that went wrong is sent once more, alone. So only the one at fault suffers.

The pipeline's `max_queue` limits the calls that wait: one that has ended leaves at once.
"""

from collections import OrderedDict, deque

from duetime.pipelines.functions.messages import MAX_JOB_BYTES
from duetime.request import Request
from duetime.scheduling.work import NEVER

JOB_NS = 1_000_000
MAX_JOB_CALLS = 64
SAMPLES = 15

OVERDUE_FACTOR = 3
"""A job is overdue after this many times its expected time, and a share of its calls' remaining time."""
OVERDUE_SHARE = 5
MIN_OVERDUE_NS = 1_000_000
MAX_SHARE_NS = 50_000_000


class Call:
    __slots__ = ("alone", "deadline_ns", "ended_ns", "packed", "queued_ns", "request")

    def __init__(self, request: Request, packed: bytes, now_ns: int) -> None:
        self.request: Request | None = request  # None once it has ended
        self.packed = packed
        self.queued_ns = now_ns
        self.deadline_ns = request.arrival_ns + request.budget_ns if request.budget_ns else NEVER
        self.ended_ns = NEVER
        self.alone = False


class Job:
    __slots__ = ("calls", "is_demoted", "is_excused", "is_split", "overdue_ns")

    def __init__(self, calls: list[Call], overdue_ns: int) -> None:
        self.calls = calls
        self.overdue_ns = overdue_ns
        self.is_excused = False  # it has been given more time, since the node itself had stalled
        self.is_split = False  # its calls have been sent again
        self.is_demoted = False

    @property
    def abandoned_ns(self) -> int:
        """When the last of its calls ended, or NEVER."""
        return max(call.ended_ns for call in self.calls)


class Queue:
    def __init__(self) -> None:
        self.calls: OrderedDict[Call, None] = OrderedDict()
        self._samples: deque[int] = deque(maxlen=SAMPLES)
        self._typical_ns = 0

    def end(self, call: Call, now_ns: int) -> Request | None:
        """Returns its request, unless it had already ended: the first outcome wins."""
        request = call.request
        if request is not None:
            call.request, call.packed, call.ended_ns = None, b"", now_ns
            self.calls.pop(call, None)
        return request

    def record(self, calls: int, run_ns: int) -> None:
        """The lower median, so that neither a slow first call nor a few bad ones count."""
        samples = self._samples
        samples.append(run_ns // calls or 1)
        self._typical_ns = sorted(samples)[(len(samples) - 1) // 2]

    def next_job(self, now_ns: int) -> Job:
        waiting, typical_ns = self.calls, self._typical_ns
        first = waiting.popitem(last=False)[0]
        calls, deadline_ns = [first], first.deadline_ns
        if waiting and typical_ns and not first.alone:
            size = len(first.packed)
            for _ in range(min(JOB_NS // typical_ns, MAX_JOB_CALLS, len(waiting) + 1) - 1):
                call = next(iter(waiting))
                size += len(call.packed)
                if call.alone or size > MAX_JOB_BYTES:
                    break
                del waiting[call]
                calls.append(call)
                if call.deadline_ns < deadline_ns:
                    deadline_ns = call.deadline_ns
        share_ns = min((deadline_ns - now_ns) // OVERDUE_SHARE, MAX_SHARE_NS)
        slow_ns = OVERDUE_FACTOR * typical_ns * len(calls) + MIN_OVERDUE_NS
        return Job(calls, now_ns + max(share_ns, slow_ns))

    def split(self, job: Job) -> None:
        if len(job.calls) > 1 and not job.is_split:
            for call in job.calls:
                call.alone = True
            self.put_back(job, 0)
            job.is_split = True

    def put_back(self, job: Job, start: int) -> None:
        """Its runner never came to the calls from `start` on."""
        if not job.is_split:
            for call in reversed(job.calls[start:]):
                if call.request is not None:
                    self.calls[call] = None
                    self.calls.move_to_end(call, last=False)
