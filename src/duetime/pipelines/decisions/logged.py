"""A pipeline whose every outcome goes into its decision log, wherever the request came from.

Rules:
- Nothing is refused unread, since the record needs the inputs.
- While a log that fails closed cannot be written, no request gets in. Those inside finish, and their records
  are held.
"""

from collections.abc import Callable
from functools import partial

from duetime.config.log_settings import LogSettings
from duetime.errors import RequestError, Unavailable
from duetime.metrics.meter import Meter
from duetime.pipelines.decisions.case import Case
from duetime.pipelines.decisions.files import Files
from duetime.pipelines.decisions.recorder import Author, Recorder, gap_line
from duetime.pipelines.decisions.writer import Writer
from duetime.pipelines.pipeline import Pipeline
from duetime.pipelines.run import Circuit
from duetime.pipelines.step import Trail
from duetime.request import Backlog, Forecast, Request
from duetime.serving.version import Target

Identify = Callable[[str], tuple[str, str] | None]
"""The version and the digest that serve for a model's name."""


class DecisionLog:
    """One worker's, for one pipeline."""

    def __init__(self, settings: LogSettings, author: Author) -> None:
        self._settings, self._author = settings, author
        title = f"the decision log of pipeline {author.pipeline!r}"
        self.writer = Writer(title, settings, Files(author.pipeline, settings), partial(gap_line, author))
        self._pipeline: LoggedPipeline | None = None

    def around(self, pipeline: Pipeline, circuit: Circuit, meter: Meter, identify: Identify) -> Target:
        """Raises SetupError."""
        self.writer.encode = Recorder(circuit, self._settings, self._author).line
        self._pipeline = LoggedPipeline(pipeline, self.writer, identify)
        circuit.on_trail, meter.logged = self._pipeline.keep_trail, self.writer.counts
        return _LoggedTarget(self._pipeline, meter)

    def stop(self) -> None:
        if self._pipeline is not None:
            self._pipeline.abandon()
        self.writer.stop()


class LoggedPipeline:
    def __init__(self, pipeline: Pipeline, writer: Writer, identify: Identify) -> None:
        self.name, self.version, self.platform = pipeline.name, pipeline.version, pipeline.platform
        self.signature, self.budget_ns = pipeline.signature, pipeline.budget_ns
        self._pipeline, self._writer, self._identify = pipeline, writer, identify
        self._add = writer.add
        self._inside: set[Case] = set()

    @property
    def ready(self) -> bool:
        return self._pipeline.ready and self.why_closed() is None

    def why_closed(self) -> str | None:
        problem = self._writer.fails_closed and self._writer.problem
        return self._closed(problem) if problem else None

    def turn_away(self, arrival_ns: int, budget_ns: int) -> None:
        return None

    def submit(self, request: Request) -> None:
        if self._writer.fails_closed and (problem := self._writer.problem):
            self._writer.refused(problem)
            request.fail(Unavailable(f"{self._closed(problem)}; retry later, or at another node"))
            return
        case = Case(request, self._inside, self._add)
        if not case.priority and (refusal := self._pipeline.turn_away(case.arrival_ns, case.budget_ns)):
            case.fail(refusal)
        else:
            self._pipeline.submit(case)

    def cancel(self, request: Request) -> None:
        if isinstance(case := request.place, Case):
            self._pipeline.cancel(case)
            case.end()

    def backlog(self, now_ns: int) -> Backlog:
        return self._pipeline.backlog(now_ns)

    def forecast(self, now_ns: int, request: Request) -> Forecast:
        return self._pipeline.forecast(now_ns, request)

    def keep_trail(self, case: Request, trail: Trail) -> None:
        assert isinstance(case, Case)
        case.trail = trail
        if case.course is not None and not case.course.degraded:
            return
        for leg in trail.legs:  # a fallback gives only its name, and may be replaced while the record waits
            if (origin := leg.origin) and origin.model and (identity := self._identify(origin.model)):
                leg.origin = origin._replace(version=identity[0], digest=identity[1])

    def rejected(self, request_id: str, error: RequestError, arrival_ns: int) -> None:
        if self._writer.fails_closed and (problem := self._writer.problem):
            self._writer.refused(problem)
            return
        case = Case(Request({}, 0, arrival_ns, 0, 0), self._inside, self._add)
        case.id = request_id
        case.end(error)

    def abandon(self) -> None:
        """The node is stopping, and those still inside will get no answer."""
        for case in list(self._inside):
            if case in self._inside:
                self._pipeline.cancel(case)
                case.end()

    def _closed(self, problem: str) -> str:
        return f"pipeline {self.name!r} cannot write its decision log: {problem}"


class _LoggedTarget(Target):
    is_logged = True

    def __init__(self, pipeline: LoggedPipeline, meter: Meter) -> None:
        super().__init__(pipeline, meter, "")
        self._pipeline = pipeline

    def rejected(self, request_id: str, error: RequestError, arrival_ns: int) -> None:
        self._pipeline.rejected(request_id, error, arrival_ns)

    def why_closed(self) -> str | None:
        return self._pipeline.why_closed()
