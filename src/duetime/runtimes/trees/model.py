"""An XGBoost or LightGBM model, run in this process. ctypes frees the GIL while it loads and runs."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from duetime.config.settings import ModelSettings
from duetime.errors import Failed, SetupError, Unavailable, one_line, quoted
from duetime.protocol.layout import shortened
from duetime.runtimes import memory
from duetime.runtimes.trees import fil as backend
from duetime.runtimes.trees.facts import Facts
from duetime.runtimes.trees.library import TITLES, LibraryError
from duetime.runtimes.trees.table import INPUT, Columns, Matrix
from duetime.runtimes.trees.trial import BOOSTERS, tried
from duetime.tensors import DTYPES, Signature, Tensor, Tensors, TensorSpec

log = logging.getLogger(__name__)

PROBABILITIES, PREDICTION = "probabilities", "prediction"

_Output = tuple[TensorSpec, Callable[[Tensor], Tensor]]


class TreeModel:
    on_gpu = False
    may_run_inline = True

    def __init__(
        self, path: Path, library: str, settings: ModelSettings, threads: int, fil: backend.Fil | None = None
    ) -> None:
        content, facts = tried(path, library)
        if settings.device == "gpu":
            log.warning("%s runs on the CPU, as all %s models do", path, TITLES[library])
        # Threads only share out a batch's rows, and for the usual batch waking them costs more than it saves.
        self.threads = threads if settings.threads else 1
        datatype = BOOSTERS[library].datatype
        self._table: Matrix | Columns
        if fil is None:
            self.platform = library
            is_matrix = not facts.categories
            self._table = (
                Matrix(facts, INPUT, datatype, wanted=datatype) if is_matrix else Columns(facts, datatype)
            )
            output, self._finish = _output(facts, datatype)
        else:
            self.platform = backend.BACKEND
            self._table = Matrix(facts, backend.INPUT, "FP32", wanted=datatype)
            facts.rounds, facts.missing = 0, "NaN"  # FIL knows of neither
            output, self._finish = _fil_output(facts, fil)
        self.signature = Signature(self._table.specs, [output], of_features=fil is None)
        labelled = [self._table.specs[column].name for column in facts.categories] if fil is None else []
        self.description = _description(library, facts, labelled)
        self._output_name, self._no_scores = output.name, np.empty((0, facts.outputs), DTYPES[datatype])
        try:
            self._booster = BOOSTERS[library](content, facts, self.threads)
        except LibraryError as error:
            raise SetupError(f"cannot load {path}: {one_line(error)}") from None
        self._in_use = threading.Lock()
        self.ready = True

    def run(self, inputs: Tensors) -> Tensors:
        matrix = self._table(inputs)
        with self._in_use:
            if not self.ready:
                raise Unavailable("the model has been unloaded; retry shortly")
            try:
                scores = self._booster.predict(matrix) if len(matrix) else self._no_scores
            except LibraryError as error:
                raise Failed(f"the model raised: {one_line(error)}") from None
        return {self._output_name: self._finish(scores)}

    def wait_ready(self, timeout_s: float) -> bool:
        return self.ready

    def rehearse_with(self, inputs: Tensors | None) -> None:
        pass

    def close(self) -> None:
        with self._in_use:
            if self.ready:
                self.ready = False
                self._booster.free()
        memory.trim()


def _output(facts: Facts, datatype: str) -> _Output:
    if facts.outputs > 1:
        name = PROBABILITIES if facts.gives_probabilities else PREDICTION
        return TensorSpec(name, datatype, (-1, facts.outputs)), np.asarray
    if facts.gives_probabilities:
        return TensorSpec(PROBABILITIES, datatype, (-1, 2)), backend.with_complement
    return TensorSpec(PREDICTION, datatype, (-1,)), np.ndarray.ravel


def _fil_output(facts: Facts, fil: backend.Fil) -> _Output:
    if facts.objective == "multi:softmax" and (fil.predict_proba or fil.is_classifier):
        facts.objective, facts.outputs = "multi:softprob", facts.classes
    width = fil.width(facts.outputs)
    if fil.dims == () and width > 1:
        raise SetupError(
            f"config.pbtxt: output {backend.OUTPUT!r} has {width} values a row; correct its dims"
        )
    return TensorSpec(backend.OUTPUT, "FP32", (-1,) if fil.dims == () else (-1, width)), fil.output


def _description(library: str, facts: Facts, labelled: list[str]) -> str:
    size = "a linear model" if facts.is_linear else f"{facts.trees} tree{'s' * (facts.trees != 1)}"
    notes = [facts.objective, size]
    notes += [f"stopping at round {facts.rounds}, the best"] * bool(facts.rounds)
    notes += [f"with {facts.missing} as missing"] * (facts.missing.lower() != "nan")
    notes += [f"categories in {shortened(', '.join(map(quoted, labelled)))}"] * bool(labelled)
    return f"{TITLES[library]} ({'; '.join(notes)}) on the CPU"
