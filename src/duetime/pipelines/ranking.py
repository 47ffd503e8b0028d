"""The answer of a pipeline whose rows are candidates: those that are still in, or the best of them."""

from collections.abc import Callable, Sequence

import numpy as np

from duetime.config.pipeline_settings import RankSettings
from duetime.errors import Invalid, SetupError
from duetime.pipelines.candidates import Candidates
from duetime.pipelines.feeds import described
from duetime.pipelines.step import Value, tensor_of
from duetime.tensors import DTYPES, Tensor, Tensors, TensorSpec

INDEX_SLOT = "\nindex"  # no value can have this name


def index_value(name: str) -> Value:
    return Value(TensorSpec(name, "INT64", (-1,)), INDEX_SLOT)


class Ranking:
    def __init__(self, settings: RankSettings, find: Callable[[str], Value]) -> None:
        """Raises SetupError."""
        self._by = _one_a_row(find(settings.by), "by", "fiu", "a number for each candidate")
        self._where = None
        if settings.where is not None:
            self._where = _one_a_row(find(settings.where), "where", "b", "a BOOL for each candidate")
        self._k: int | Value | None = settings.k if not isinstance(settings.k, str) else find(settings.k)
        if isinstance(self._k, Value):
            _one_a_row(self._k, "k", "iu", "a whole number that is listed in per_request", once=True)
        self._lowest_first = settings.order == "lowest"

    def best(self, slots: Tensors, count: int) -> Tensor:
        """Places in the slots. Ties go to the earlier row, and NaN comes last."""
        k = self._k
        if isinstance(k, Value):
            name, k = k.spec.name, int(tensor_of(k, slots).item())
            if k < 1:
                raise Invalid(f"{name!r} is the number of rows to answer with, so it must be 1 or more")
        if not count:
            return np.arange(0)
        scores = tensor_of(self._by, slots).reshape(count)
        if not self._lowest_first:  # negation would wrap an integer, and the complement reverses any order
            scores = -scores if scores.dtype.kind == "f" else ~scores
        order = scores.argsort(kind="stable")
        if self._where is not None:
            order = order[tensor_of(self._where, slots).reshape(count)[order]]
        return order[:k]


def answer_of(outputs: Sequence[Value], slots: Tensors, rows: Candidates, ranking: Ranking | None) -> Tensors:
    """Raises Invalid."""
    places = np.arange(rows.count) if ranking is None else ranking.best(slots, rows.count)
    answer = {}
    for value in outputs:
        spec = value.spec
        if value.once:
            answer[spec.name] = tensor_of(value, slots)
        elif not rows.count:  # the stages after the last row was left out have made nothing
            answer[spec.name] = np.empty([max(n, 0) for n in spec.listed_shape], DTYPES[spec.datatype])
        elif value.slot == INDEX_SLOT:
            numbers = places if rows.numbers is None else rows.numbers[places]
            answer[spec.name] = numbers.astype(np.int64, copy=False)
        else:
            answer[spec.name] = tensor_of(value, slots)[places]
    return answer


def _one_a_row(value: Value, key: str, kinds: str, wanted: str, *, once: bool = False) -> Value:
    spec = value.spec
    if value.once != once:
        scope = "of the whole request" if value.once else "of each candidate"
        raise SetupError(f"{key} needs {wanted}, but {spec.name!r} is a value {scope}")
    if DTYPES[spec.datatype].kind not in kinds or spec.shape not in ((-1,), (-1, 1)):
        column = f'; pick a column in its stage, as in outputs = {{ score = "{spec.name}[1]" }}'
        raise SetupError(
            f"{key} needs {wanted}, but {described(spec)}{column * (len(spec.listed_shape) == 2)}"
        )
    return value
