"""The parameters of Triton's FIL backend, and the one output that they describe."""

from dataclasses import dataclass

import numpy as np

from duetime.tensors import Tensor

BACKEND = "fil"
INPUT, OUTPUT, SHAPLEY_OUTPUT = "input__0", "output__0", "treeshap_output"
FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
}


@dataclass(frozen=True)
class Fil:
    file: str = FILES["xgboost"]
    predict_proba: bool = False
    is_classifier: bool = False
    threshold: float = 0.5
    dims: tuple[int, ...] | None = None
    """Of one row of the output, if the file declares them."""

    def width(self, scores: int) -> int:
        """A binary model gives both probabilities, unless only one is declared."""
        if self.predict_proba:
            return 2 if scores == 1 and self.dims not in ((), (1,)) else scores
        return 1 if self.is_classifier else scores

    def output(self, scores: Tensor) -> Tensor:
        scores, count = scores.astype(np.float32), scores.shape[1]
        if self.predict_proba:
            scores = with_complement(scores) if self.width(count) > count else scores
        elif self.is_classifier:
            chosen = scores > np.float32(self.threshold) if count == 1 else scores.argmax(1)[:, None]
            scores = chosen.astype(np.float32)
        return scores[:, 0] if self.dims == () else scores


def with_complement(probabilities: Tensor) -> Tensor:
    return np.concatenate((1 - probabilities, probabilities), axis=1)
