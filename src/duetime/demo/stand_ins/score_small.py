"""The fallback: quicker and rougher, since it looks at one feature of the four."""

import os
import time
from typing import Any, ClassVar


class Model:
    inputs: ClassVar = {"x": ("FP32", [-1, 4])}
    outputs: ClassVar = {"y": ("FP32", [-1, 1])}

    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        time.sleep(float(os.environ["SCORE_SMALL_RUN_MS"]) / 1000)
        return {"y": inputs["x"][:, :1]}
