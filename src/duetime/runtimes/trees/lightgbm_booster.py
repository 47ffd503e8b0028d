"""LightGBM's C interface. Its Python wrapper costs more than a small model does."""

from ctypes import byref, c_char_p, c_int, c_int64, c_void_p

import numpy as np

from duetime.runtimes.trees.facts import Facts
from duetime.runtimes.trees.library import LibraryError, open_library
from duetime.tensors import LIGHTGBM, Tensor

_FLOAT64, _BY_ROWS = 1, 1
_WHOLE_MODEL = (0, 0, -1)  # the usual kind of prediction, from the first round to the last


class LightGbmBooster:
    datatype = "FP64"

    def __init__(self, content: bytes, facts: Facts, threads: int) -> None:
        library = self._library = open_library(LIGHTGBM)
        library.LGBM_GetLastError.restype = c_char_p
        self._booster, self._one_row = c_void_p(), c_void_p()
        self._width, self._written = facts.width, byref(c_int64())
        self._options = b"num_threads=%d verbosity=-1" % threads
        outputs = c_int64()
        try:
            self._check(
                library.LGBM_BoosterLoadModelFromString(content, byref(c_int()), byref(self._booster))
            )
            self._check(library.LGBM_BoosterCalcNumPredict(self._booster, 1, *_WHOLE_MODEL, byref(outputs)))
            self._check(
                library.LGBM_BoosterPredictForMatSingleRowFastInit(
                    self._booster, *_WHOLE_MODEL, _FLOAT64, facts.width, self._options, byref(self._one_row)
                )
            )
        except LibraryError:
            self.free()
            raise
        self._scores = np.empty((1, outputs.value))
        self._scores_address = c_void_p(self._scores.ctypes.data)

    def predict(self, matrix: Tensor) -> Tensor:
        library, rows, data = self._library, len(matrix), matrix.tobytes()
        if rows == 1:  # this way parses no options and builds no predictor
            self._check(
                library.LGBM_BoosterPredictForMatSingleRowFast(
                    self._one_row, data, self._written, self._scores_address
                )
            )
            return self._scores.copy()
        scores = np.empty((rows, self._scores.size))
        table = data, _FLOAT64, rows, self._width, _BY_ROWS
        self._check(
            library.LGBM_BoosterPredictForMat(
                self._booster,
                *table,
                *_WHOLE_MODEL,
                self._options,
                self._written,
                c_void_p(scores.ctypes.data),
            )
        )
        return scores

    def free(self) -> None:
        self._library.LGBM_FastConfigFree(self._one_row)
        self._library.LGBM_BoosterFree(self._booster)

    def _check(self, status: int) -> None:
        if status:
            raise LibraryError(self._library.LGBM_GetLastError().decode(errors="replace").split(" at /")[0])
