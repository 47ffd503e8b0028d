"""The full model. Both nodes serve this file, and the environment says how fast each one's accelerator is."""

import os
import time
from typing import Any, ClassVar


class Model:
    inputs: ClassVar = {"x": ("FP32", [-1, 4])}
    outputs: ClassVar = {"y": ("FP32", [-1, 1])}

    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        time.sleep(float(os.environ["SCORE_RUN_MS"]) / 1000)
        return {"y": inputs["x"].mean(axis=1, keepdims=True)}
