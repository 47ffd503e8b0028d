"""What an infer request is on any transport: how it gets its deadline, and how its one outcome is counted."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from time import monotonic_ns

from duetime.config.units import MAX_DURATION_NS, parse_deadline
from duetime.errors import Failed, Invalid, RequestError, TooSlow
from duetime.metrics.meter import outcome_of
from duetime.node.tracing import Trace
from duetime.request import Answerer, Request
from duetime.serving.version import Version
from duetime.tensors import Tensors

log = logging.getLogger(__name__)


class Call(Request):
    """A front end subclasses this, sets `version` and `trace`, and submits it to `version.model`."""

    __slots__ = ("trace", "version")

    trace: Trace | None
    version: Version

    def reply(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        """Encode and send. If it raises, it must have sent nothing."""
        raise NotImplementedError

    def reply_error(self, error: RequestError) -> None:
        raise NotImplementedError

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        version = self.version
        try:
            self.reply(outputs, queue_ns, run_ns)
        except RequestError as error:
            self.fail(error)
            return
        except Exception:  # the rest of the batch must still be answered
            log.exception("failed while encoding an answer of model %r", version.model.name)
            self.fail(Failed("the server failed while encoding the answer; its log has the cause"))
            return
        total_ns = monotonic_ns() - self.arrival_ns
        outcome = "late" if total_ns > self.budget_ns > 0 else "on_time"
        version.meter.answered(outcome, self.rows, queue_ns, run_ns, total_ns)
        version.witness = self.inputs
        if version.shadow is not None:
            version.shadow(self, outputs)
        if self.trace is not None:
            model = version.model
            self.trace.end(model.name, model.version, outcome, self.arrival_ns, queue_ns, run_ns, self.rows)

    def fail(self, error: RequestError) -> None:
        record_failure(self.version, self.trace, self.arrival_ns, error)
        self.reply_error(error)

    def cancel(self) -> None:
        """The caller has gone. This does nothing once the request has its outcome."""
        if self.place is not None:
            self.version.model.cancel(self)
            _record(self.version, self.trace, self.arrival_ns, "cancelled", "")


def record_failure(version: Version, trace: Trace | None, arrival_ns: int, error: RequestError) -> None:
    version.meter.hopeless += isinstance(error, TooSlow)
    # The message for bad input, or from a model, may quote the input, which does not belong in a trace.
    _record(version, trace, arrival_ns, outcome_of(error), error.code)


def _record(version: Version, trace: Trace | None, arrival_ns: int, outcome: str, code: str) -> None:
    version.meter.unanswered(outcome, monotonic_ns() - arrival_ns)
    if trace is not None:
        trace.end(version.model.name, version.model.version, outcome, arrival_ns, error=code)


def budget_of(model: Answerer, headers: Mapping[bytes, bytes]) -> int:
    deadline = headers.get(b"duetime-deadline")
    return model.budget_ns if deadline is None else _read_deadline(deadline)


def tightened(budget_ns: int, limit_ns: int) -> int:
    return max(min(limit_ns, budget_ns or MAX_DURATION_NS), 1)


@lru_cache(maxsize=64)
def _read_deadline(value: bytes) -> int:
    try:
        return parse_deadline(value.decode(errors="replace"))
    except ValueError as error:
        raise Invalid(f"header Duetime-Deadline: {error}") from None
