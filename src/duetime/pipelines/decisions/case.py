"""A request as a logged pipeline runs it: it stands in for the caller's, and so sees the outcome."""

from collections.abc import Callable
from time import monotonic_ns, time_ns

from duetime.errors import RequestError, reworded
from duetime.metrics.meter import outcome_of
from duetime.pipelines.decisions.format import new_id
from duetime.pipelines.step import Trail
from duetime.request import Request, Terms
from duetime.tensors import Tensors


class Case(Request):
    """The caller's request may have an `id`; and an `error`, if it fails for a cause of its own."""

    __slots__ = ("_on_end", "_request", "error", "id", "outcome", "outputs", "took_ns", "trail", "wall_ns")

    error: RequestError | None
    outcome: str
    outputs: Tensors | None
    took_ns: int
    trail: Trail | None
    wall_ns: int
    """Of its arrival."""

    def __init__(self, request: Request, on_end: Callable[["Case"], None]) -> None:
        """It fills the base's slots itself, since it is made for every request."""
        self._request = request
        self._on_end = on_end
        self.id: str = getattr(request, "id", None) or new_id()
        self.inputs = request.inputs
        self.size = request.size
        self.rows = request.rows
        self.priority = request.priority
        self.arrival_ns = request.arrival_ns
        self.budget_ns = request.budget_ns
        self.place = self.origin = self.course = self.error = self.outputs = self.trail = None
        request.place = self

    def terms(self) -> Terms:
        return self._request.terms()

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        request = self._release()
        self.outputs = outputs
        try:
            request.answer(outputs, queue_ns, run_ns)
        finally:
            is_degraded = self.course is not None and self.course.degraded
            self.end("degraded" if is_degraded else "on_time", getattr(request, "error", None))

    def fail(self, error: RequestError) -> None:
        request = self._release()
        self.end("", error)
        request.fail(error)

    def cancelled(self) -> None:
        self.end("cancelled", getattr(self._release(), "error", None))

    def end(self, outcome: str, error: RequestError | None) -> None:
        self.took_ns = monotonic_ns() - self.arrival_ns
        self.wall_ns = time_ns() - self.took_ns
        if error is not None:
            # A copy, since its traceback would hold the body for as long as the record waits.
            self.outcome, self.error = outcome_of(error), reworded(error, str(error))
        else:
            is_late = self.outputs is not None and self.took_ns > self.budget_ns > 0
            self.outcome = "late" if is_late else outcome
        self._on_end(self)

    def _release(self) -> Request:
        request = self._request
        del self._request
        request.place, request.rows, request.course = None, self.rows, self.course
        return request
