"""A model stage that scores only the first rows when all of them would not fit.

Rules:
- The model's own forecast decides, with room for a slow run, since a run that is cut off scores nothing.
- Only the sizes by which run times are learned are tried, so estimates are soon exact.
- The model has the last word. If it refuses, it is offered a quarter as many, a few times at most.
"""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from duetime.errors import Refused, RequestError
from duetime.pipelines.step import Leg
from duetime.request import Taker
from duetime.scheduling.estimates import size_class
from duetime.scheduling.work import due_ns
from duetime.tensors import Tensors

SLOW_RUN = 1.25  # of the median
MAX_OFFERS = 3

_SIZES = sorted({size_class(rows << shift) for rows in range(1, 9) for shift in range(14)})


def offer(leg: Leg, model: Taker, min_rows: int, clock_ns: Callable[[], int]) -> None:
    """In place of `model.submit`."""
    if leg.budget_ns and leg.rows > min_rows and leg.terms().may_degrade:
        _Offer(leg, model, min_rows, clock_ns).make(leg.rows)
    else:
        model.submit(leg)


class _Offer:
    """It stands between the leg and its run, so that the run sees only the last refusal."""

    def __init__(self, leg: Leg, model: Taker, min_rows: int, clock_ns: Callable[[], int]) -> None:
        self._leg, self._model, self._min_rows, self._clock_ns = leg, model, min_rows, clock_ns
        self._run, self.terms, leg.owner = leg.owner, leg.owner.terms, self
        self._inputs, self._size, self._total = leg.inputs, leg.size, leg.rows
        self._rows, self._offers = leg.rows, 0

    def make(self, most: int) -> None:
        now_ns = self._clock_ns()
        if not self._fits(now_ns, most):
            sizes = _SIZES[bisect_left(_SIZES, self._min_rows) : bisect_left(_SIZES, most)]
            fitting = bisect_left(sizes, True, key=lambda rows: not self._fits(now_ns, rows))
            self._cut(sizes[fitting - 1] if fitting else self._min_rows)
        self._offers += 1
        self._model.submit(self._leg)

    def answered(self, leg: Leg, outputs: Tensors) -> None:
        leg.owner = self._run
        if self._rows < self._total:
            leg.kept = np.arange(self._rows)
        self._run.answered(leg, outputs)

    def failed(self, leg: Leg, error: RequestError) -> None:
        may_retry = self._offers < MAX_OFFERS and self._rows > self._min_rows
        is_wanted = leg.target is not None  # a scheduler may still refuse one that has been cancelled
        if may_retry and is_wanted and isinstance(error, Refused):
            self.make(max(self._rows // 4, self._min_rows))
        else:
            leg.owner = self._run
            self._run.failed(leg, error)

    def _fits(self, now_ns: int, rows: int) -> bool:
        self._cut(rows)
        ahead_ns, own_ns, _ = self._model.forecast(now_ns, self._leg)
        return now_ns + ahead_ns + own_ns * SLOW_RUN <= due_ns(self._leg)

    def _cut(self, rows: int) -> None:
        leg = self._leg
        if rows == self._rows:
            return
        leg.inputs = {name: tensor[:rows] for name, tensor in self._inputs.items()}
        leg.rows, leg.size, self._rows = rows, self._size * rows // self._total, rows
