"""The rows of one request, in a pipeline where they are candidates.

Rules:
- A value of the whole request has one row. It is repeated only for a stage that also takes the candidates'.
- A stage may leave rows out. From then on no slot holds them, so no later stage or check sees them.
- Stages that run at once may leave out different rows. Those that all of them kept go on.
"""

from collections.abc import Container

import numpy as np

from duetime.config.units import format_size
from duetime.errors import Blocked, TooLarge
from duetime.pipelines.stage import Stage
from duetime.tensors import Tensor, Tensors

MAX_SPREAD_BYTES = 256 * 2**20


class Candidates:
    __slots__ = ("_given", "_once", "_total", "count", "numbers")

    def __init__(self, count: int, once: Container[str]) -> None:
        """`once` has the slots of the whole request."""
        self.count = self._total = count
        self.numbers: Tensor | None = None
        """Of the rows that are still in, unless all are."""
        self._once = once
        self._given: dict[int, Tensor | None] = {}  # by stage, the rows that were in when it began

    def inputs_for(self, stage: Stage, slots: Tensors) -> Tensors:
        """Raises a RequestError."""
        self._given[stage.index] = self.numbers
        if stage.guards_once and not self.count:
            raise Blocked(
                "no candidate is left, so the check cannot judge the request's own values; "
                "to allow that, check those in a stage whose inputs list only them",
                "no_candidates",
            )
        if not stage.spread:
            return slots
        if sum(slots[slot].nbytes for slot in stage.spread) * self.count > MAX_SPREAD_BYTES:
            raise TooLarge(
                f"the request's own values would be over {format_size(MAX_SPREAD_BYTES)} "
                f"with a copy for each of {self.count} rows; send fewer"
            )
        return slots | {slot: slots[slot].repeat(self.count, 0) for slot in stage.spread}

    def rows_of(self, stage: Stage) -> int:
        """That it has been given, or would be now."""
        if stage.once:
            return 1
        given = self._given.get(stage.index, self.numbers)
        return self._total if given is None else len(given)

    def joined(self, slots: Tensors, stage: Stage, made: Tensors, kept: Tensor | None) -> Tensors:
        """New slots, since a stage that is at work may still read the old."""
        theirs, ours = self._given.get(stage.index, self.numbers), self.numbers
        if kept is not None:
            theirs = kept if theirs is None else theirs[kept]
        if stage.once or theirs is ours:
            return slots | made
        if ours is None or theirs is None:
            both, of_ours, of_theirs = (theirs, theirs, None) if ours is None else (ours, None, ours)
        else:
            both, of_ours, of_theirs = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
        assert both is not None
        self.numbers, self.count = both, len(both)
        return self._narrowed(slots, of_ours) | self._narrowed(made, of_theirs)

    def _narrowed(self, slots: Tensors, rows: Tensor | None) -> Tensors:
        if rows is None:
            return slots
        return {slot: held if slot in self._once else held.take(rows, 0) for slot, held in slots.items()}
