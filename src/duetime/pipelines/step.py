"""What does a stage's work, and the pipeline's values as it sees them."""

from typing import NamedTuple, Protocol

from duetime.request import Request
from duetime.tensors import TensorSpec


class Value(NamedTuple):
    """A named value of a pipeline. Its first axis counts rows, and its BYTES elements are `bytes`.

    A lookup's numbers stay together as the columns of one tensor: making, stacking and sending twenty small
    arrays for each request would cost more than all the rest.
    """

    spec: TensorSpec
    slot: str
    """The name of the tensor that holds it."""
    column: int | None = None


class Step(Protocol):
    """Each request that it takes gets one call of `answer` or `fail`, unless it is cancelled.

    The pipeline keeps the time, and puts the stage's name into errors. `request.rows` is set beforehand.
    """

    def submit(self, request: Request) -> None:
        """Its outcome may come before this returns."""

    def cancel(self, request: Request) -> None:
        """Drop the work, and give no outcome."""

    def time_out(self, request: Request) -> None:
        """As `cancel`, because its time is up. The step may still give an outcome before this returns."""
