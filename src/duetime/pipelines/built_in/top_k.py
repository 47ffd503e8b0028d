"""The `top_k` stage: a classifier's scores in, its best classes out."""

import numpy as np

from duetime.config.built_in_settings import TopKSettings
from duetime.errors import Invalid, SetupError
from duetime.pipelines.built_in.base import BuiltIn
from duetime.pipelines.built_in.labels import labels_for
from duetime.tensors import DTYPES, Signature, Tensor, Tensors, TensorSpec

SAMPLE_CLASSES = 1000  # where nothing says how many there are


class TopKRuntime(BuiltIn):
    may_run_inline = True

    def __init__(self, settings: TopKSettings, scores: TensorSpec) -> None:
        name, prefix = settings.input, settings.prefix
        shape = (-1, -1) if scores.shape is None else scores.shape
        if DTYPES[scores.datatype].kind not in "fiu" or len(shape) != 2 or not shape[1]:
            raise SetupError(
                f"top_k needs numbers of shape [-1, classes], but {name!r} is {scores.datatype} "
                f"{scores.listed_shape}; give it a classifier's scores"
            )
        self._settings, self._labels = settings, labels_for(settings.labels, scores, shape[1])
        classes = shape[1] if self._labels is None else len(self._labels)
        k = min(settings.k, classes)  # -1 while the classes are unknown, since there may be fewer than k
        outputs = {} if self._labels is None else {"labels": "BYTES"}
        outputs |= {"scores": "FP32", "indices": "INT64"}
        self.signature = Signature(
            [TensorSpec(name, scores.datatype, (-1, shape[1]))],
            [TensorSpec(prefix + output, datatype, (-1, k)) for output, datatype in outputs.items()],
        )
        self.description = f"NumPy, the best {settings.k if k < 0 else k} classes"
        sample = np.random.default_rng(0).uniform(0, 100, (1, SAMPLE_CLASSES if classes < 0 else classes))
        self.sample = {name: sample.astype(DTYPES[scores.datatype])}

    def run(self, inputs: Tensors) -> Tensors:
        settings, labels = self._settings, self._labels
        scores = inputs[settings.input]
        if scores.ndim != 2 or not scores.shape[1] or (labels is not None and scores.shape[1] != len(labels)):
            wanted = "a score for each class" if labels is None else f"{len(labels)} scores, one a label,"
            raise Invalid(
                f"{settings.input!r}: expected {wanted} in each row, got shape {list(scores.shape)}"
            )
        best = _best(scores, min(settings.k, scores.shape[1]))
        with np.errstate(all="ignore"):
            values = _softmax(scores) if settings.softmax else scores
            values = values[np.arange(len(best))[:, None], best].astype(np.float32)
        outputs = [values, best] if labels is None else [labels[best], values, best]
        return dict(zip(self.signature.outputs, outputs, strict=True))


def _best(scores: Tensor, k: int) -> Tensor:
    """Ties go to the lower index, and NaN comes last. Only what reaches a row's k-th score is sorted."""
    # Negation would wrap an unsigned integer and the lowest signed one. The complement reverses any order.
    keys = -scores if scores.dtype.kind == "f" else ~scores
    rows, columns = np.nonzero(~(keys > np.partition(keys, k - 1)[:, k - 1 : k]))
    ranked = columns[np.lexsort((keys[rows, columns], rows))]
    starts = np.searchsorted(rows, np.arange(len(scores)))
    best: Tensor = ranked[starts[:, None] + np.arange(k)]
    return best.astype(np.int64, copy=False)


def _softmax(scores: Tensor) -> Tensor:
    """A NaN stays NaN, and the other classes share the whole."""
    scores = scores.astype(np.float64)
    highest = np.fmax.reduce(scores, axis=1, keepdims=True)
    weights = np.exp(np.where(scores == highest, 0, scores - highest))  # infinity less itself would be NaN
    shares: Tensor = weights / np.nansum(weights, axis=1, keepdims=True)
    return shares
