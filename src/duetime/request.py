"""A request, from its arrival to its one outcome, and the interface of whatever answers it."""

from typing import Protocol

from duetime.errors import RequestError
from duetime.tensors import Signature, Tensors


class Request:
    """A front end subclasses this. Unless it cancels, it gets exactly one call of `answer` or `fail`."""

    __slots__ = ("arrival_ns", "budget_ns", "inputs", "place", "priority", "rows", "size")

    def __init__(self, inputs: Tensors, size: int, arrival_ns: int, budget_ns: int, priority: int) -> None:
        self.inputs = inputs
        self.size = size  # bytes held while it waits
        self.arrival_ns = arrival_ns
        self.budget_ns = budget_ns  # from arrival to deadline; 0 for a patient request
        self.priority = priority  # 1 is the highest; 0 asks for the model's default
        self.rows = 1
        self.place: object = None  # the scheduler's: where it waits or runs; None once it has its outcome

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        raise NotImplementedError

    def fail(self, error: RequestError) -> None:
        raise NotImplementedError


class Answerer(Protocol):
    """All that a front end knows of the thing that answers."""

    name: str
    version: str
    platform: str
    signature: Signature
    budget_ns: int
    """The configured deadline, or 0."""

    @property
    def ready(self) -> bool: ...

    def turn_away(self, arrival_ns: int, budget_ns: int) -> RequestError | None:
        """The refusal that any default-priority request would get now, known before its body is read."""

    def submit(self, request: Request) -> None:
        """Take the request. Its outcome may come before this returns."""

    def cancel(self, request: Request) -> None:
        """The caller has gone: drop the work and give no outcome."""
