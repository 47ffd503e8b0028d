"""A loaded model that answers requests through its dispatcher."""

import logging
from collections.abc import Sequence
from time import monotonic_ns

from duetime.config.units import format_duration
from duetime.errors import Expired, Invalid, Refused, RequestError, Unavailable
from duetime.request import Request
from duetime.scheduling.work import Batch, Lane, Verdict, Workload
from duetime.serving.batching import BatchRunner, Result
from duetime.serving.dispatcher import Dispatcher
from duetime.serving.grouping import Grouping
from duetime.serving.independence import TrafficTest
from duetime.serving.loading import INLINE_NS, LoadedModel

log = logging.getLogger(__name__)

MIN_INLINE_RUNS = 3
OVERRUN_NS = 5 * INLINE_NS
DEMOTION_FACTOR = 50  # a run that held the loop for 10 ms keeps the model off it for half a second


class ServedModel:
    def __init__(self, loaded: LoadedModel, dispatcher: Dispatcher) -> None:
        runtime, profile, settings = loaded.runtime, loaded.profile, loaded.found.settings
        self.name, self.version = loaded.found.name, loaded.found.version
        self.platform, self.signature = runtime.platform, runtime.signature
        self.budget_ns = settings.budget_ns
        self.runner = BatchRunner(runtime, loaded.padding)
        self._runtime = runtime
        self._priority = settings.priority
        self._dispatcher, self._scheduler = dispatcher, dispatcher.scheduler
        cores = min(runtime.threads, dispatcher.cores)
        self._workload = Workload(max_queue=settings.max_queue, cores=cores, window_ns=settings.window_ns)
        self._grouping = Grouping(self.signature, self._workload, settings.max_batch, loaded.padding)
        self._grouping.by_rows = bool(profile.independent)
        self._traffic_test = None
        if profile.independent is None:
            self._traffic_test = TrafficTest(self.submit, self._decide_batching, on_gpu=runtime.on_gpu)
        self._demoted_until_ns = 0
        self._busy = Refused(
            f"model {self.name!r} has too much work to answer in time; retry, or allow longer"
        )
        if profile.sample is not None:
            lane, _ = self._grouping.lane(profile.sample)
            for rows, timings_ns in profile.timings_ns.items():
                for took_ns in timings_ns:
                    lane.times.record(monotonic_ns(), rows, took_ns)
        if self.budget_ns:
            self._scheduler.expect(self.budget_ns)
        dispatcher.tenants[self._workload] = self

    @property
    def ready(self) -> bool:
        return self._runtime.ready

    def turn_away(self, budget_ns: int) -> RequestError | None:
        return self._busy if budget_ns == self._workload.full_for_ns else None

    def submit(self, request: Request) -> None:
        if not self._runtime.ready:
            request.fail(Unavailable(f"model {self.name!r} is restarting; retry shortly"))
            return
        try:
            lane, request.rows = self._grouping.lane(request.inputs)
        except Invalid as error:
            request.fail(error)
            return
        request.priority = request.priority or self._priority
        verdict = self._scheduler.admit(monotonic_ns(), request, lane)
        if verdict is None:
            self._dispatcher.wake()
        else:
            request.fail(self.error_for(verdict, request, lane))

    def cancel(self, request: Request) -> None:
        self._scheduler.cancel(request)

    def close(self) -> None:
        self._runtime.close()

    def runs_inline(self, now_ns: int, batch: Batch) -> bool:
        """Handing a batch to a thread costs more than a small model does, so short runs stay on the loop."""
        times = batch.lane.times
        return (
            self._runtime.may_run_inline
            and times.count >= MIN_INLINE_RUNS
            and batch.rows <= times.largest
            and times.high_ns(batch.rows) < INLINE_NS
            and now_ns >= self._demoted_until_ns
        )

    def deliver(self, batch: Batch, results: Sequence[Result], ended_ns: int, *, inline: bool) -> None:
        started_ns = batch.started_ns
        run_ns = ended_ns - started_ns
        if inline and run_ns > OVERRUN_NS:
            self._demoted_until_ns = ended_ns + DEMOTION_FACTOR * run_ns
        for request, result in zip(batch.requests, results, strict=True):
            if request.place is not batch:
                continue
            request.place = None
            if isinstance(result, RequestError):
                request.fail(result)
                continue
            request.answer(result, started_ns - request.arrival_ns, run_ns)
            if self._traffic_test is not None:
                self._traffic_test.observe(request, result)

    def error_for(self, verdict: Verdict, request: Request, lane: Lane) -> RequestError:
        if verdict is Verdict.BUSY:
            return self._busy
        if verdict is Verdict.QUEUE_FULL:
            return Refused(f"the queue of model {self.name!r} is full; retry later, or raise max_queue")
        if verdict is Verdict.DISPLACED:
            return Refused(f"model {self.name!r} gave this request's place to one of higher priority; retry")
        budget = format_duration(request.budget_ns)
        if verdict is Verdict.EXPIRED:
            return Expired(f"the deadline of {budget} passed before model {self.name!r} could answer")
        needed = format_duration(lane.times.median_ns(request.rows))
        return Refused(f"model {self.name!r} needs about {needed} for this, but has {budget}; allow longer")

    def _decide_batching(self, dependence: str | None) -> None:
        self._traffic_test = None
        self._grouping.by_rows = dependence is None
        if dependence:
            log.info("model %r is not batched, because %s", self.name, dependence)
        else:
            log.info(
                "model %r is batched from now on: real requests show that its rows are independent", self.name
            )
