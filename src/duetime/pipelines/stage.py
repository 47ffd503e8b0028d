"""A stage, ready to run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from duetime.metrics.meter import StageMeter
from duetime.pipelines.step import Step
from duetime.scheduling.work import NEVER
from duetime.tensors import Tensors


@dataclass(slots=True, eq=False)
class Stage:
    name: str
    step: Step
    gather: Callable[[Tensors], Tensors] | None = None
    """From the request's slots to the step's inputs, unless it picks its own. Raises a RequestError."""
    keep: Callable[[Tensors, int], Tensors] | None = None
    """From the step's outputs, and the number of rows, to new slots. Raises a RequestError."""
    default: Tensors | None = None
    """One row of each slot."""
    patience_ns: int = NEVER
    """What a request with no deadline allows it."""
    once: bool = False
    """It takes only values of the whole request, so it runs on one row."""
    spread: tuple[str, ...] = ()
    """Otherwise, the slots of that kind that it is given a copy of for each row."""
    guards_once: bool = False
    """It is a check of such values, and the answer has some, so it may not be skipped for want of rows."""
    min_rows: int = 0
    """If set, it may score only the first rows, down to this many."""
    index: int = 0
    needs: int = 0
    """A bit for each stage that it waits for."""
    followers: list["Stage"] = field(default_factory=list)
    meter: StageMeter = field(default_factory=StageMeter)
