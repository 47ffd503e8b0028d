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

    __slots__ = (
        "_inside",
        "_on_end",
        "_request",
        "error",
        "id",
        "outcome",
        "outputs",
        "took_ns",
        "trail",
        "wall_ns",
    )

    error: RequestError | None
    outcome: str
    outputs: Tensors | None
    took_ns: int
    trail: Trail | None
    wall_ns: int
    """Of its arrival."""

    def __init__(self, request: Request, inside: "set[Case]", on_end: Callable[["Case"], None]) -> None:
        """It is in `inside` until it ends. It fills the base's slots itself, for speed."""
        self._request = request
        self._inside = inside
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
        inside.add(self)

    def terms(self) -> Terms:
        return self._request.terms()

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        request, self.outputs = self._request, outputs
        request.place, request.rows, request.course = None, self.rows, self.course
        try:
            request.answer(outputs, queue_ns, run_ns)
        finally:
            self.end()

    def fail(self, error: RequestError) -> None:
        request = self._request
        request.rows, request.course = self.rows, self.course
        self.end(error)
        request.fail(error)

    def end(self, error: RequestError | None = None) -> None:
        """With neither an error nor outputs, it was cancelled."""
        request = self._request
        del self._request
        request.place = None
        self.took_ns = took_ns = monotonic_ns() - self.arrival_ns
        self.wall_ns = time_ns() - took_ns
        if error := error or getattr(request, "error", None):
            # A copy, since its traceback would hold the body for as long as the record waits.
            self.outcome, self.error = outcome_of(error), reworded(error, str(error))
        elif self.outputs is None:
            self.outcome = "cancelled"
        elif took_ns > self.budget_ns > 0:
            self.outcome = "late"
        else:
            self.outcome = "degraded" if self.course is not None and self.course.degraded else "on_time"
        self._inside.remove(self)
        self._on_end(self)
