"""XGBoost's C interface. Its Python wrapper costs several times what a small model does."""

import json
import re
from ctypes import POINTER, byref, c_char_p, c_float, c_uint64, c_void_p, string_at

import numpy as np

from duetime.runtimes.trees.facts import Facts
from duetime.runtimes.trees.library import LibraryError, open_library
from duetime.tensors import XGBOOST, Tensor

_ARRAY = b'{"data":[%d,true],"shape":[%d,%d],"typestr":"<f4","version":3}'
_PLACE = re.compile(r"^\[[\d:]+\] \S+:\d+: ")


class XgBooster:
    datatype = "FP32"

    def __init__(self, content: bytes, facts: Facts | None, threads: int) -> None:
        """With no facts, it is only good for `as_json`."""
        library = self._library = open_library(XGBOOST)
        library.XGBGetLastError.restype = c_char_p
        self._booster = c_void_p()
        self._shape, self._scores = POINTER(c_uint64)(), c_void_p()
        self._results = byref(self._shape), byref(c_uint64()), byref(self._scores)
        self._check(library.XGBSetGlobalConfig(b'{"verbosity":0}'))
        self._check(library.XGBoosterCreate(None, c_uint64(0), byref(self._booster)))
        try:
            self._check(library.XGBoosterLoadModelFromBuffer(self._booster, content, c_uint64(len(content))))
            self._check(library.XGBoosterSetParam(self._booster, b"nthread", b"%d" % threads))
            if facts is not None:
                self._follow(facts)
        except LibraryError:
            self.free()
            raise

    def predict(self, matrix: Tensor) -> Tensor:
        matrix = np.ascontiguousarray(matrix)
        if not self._in_place:
            self._predict_from_copy(matrix)
        else:
            array = _ARRAY % (matrix.ctypes.data, *matrix.shape)
            self._check(
                self._library.XGBoosterPredictFromDense(
                    self._booster, array, self._options, None, *self._results
                )
            )
        shape = len(matrix), self._shape[1]
        return np.ndarray(shape, np.float32, string_at(self._scores, 4 * shape[0] * shape[1]))

    def as_json(self) -> bytes:
        size, text = c_uint64(), c_void_p()
        self._check(
            self._library.XGBoosterSaveModelToBuffer(
                self._booster, b'{"format":"json"}', byref(size), byref(text)
            )
        )
        return string_at(text, size.value)

    def free(self) -> None:
        self._library.XGBoosterFree(self._booster)

    def _follow(self, facts: Facts) -> None:
        self._in_place, self._missing = facts.in_place, float(facts.missing)
        rounds = {"iteration_begin": 0, "iteration_end": facts.rounds}
        options = {
            "type": 0,
            "training": False,
            "strict_shape": True,
            "cache_id": 0,
            "missing": self._missing,
        }
        self._options = json.dumps(options | rounds).encode()
        if facts.objective == "multi:softprob":  # FIL asks that of a model that was saved as multi:softmax
            self._check(self._library.XGBoosterSetParam(self._booster, b"objective", b"multi:softprob"))

    def _predict_from_copy(self, matrix: Tensor) -> None:
        library, copy = self._library, c_void_p()
        table = c_void_p(matrix.ctypes.data), *map(c_uint64, matrix.shape)
        self._check(library.XGDMatrixCreateFromMat(*table, c_float(self._missing), byref(copy)))
        try:
            self._check(
                library.XGBoosterPredictFromDMatrix(self._booster, copy, self._options, *self._results)
            )
        finally:
            library.XGDMatrixFree(copy)

    def _check(self, status: int) -> None:
        if status:
            message = self._library.XGBGetLastError().decode(errors="replace")
            raise LibraryError(_PLACE.sub("", message).partition("\n")[0])
