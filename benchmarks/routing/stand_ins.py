"""Python models that sleep where an accelerator would work, so that several can share one core."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.models import INPUT, Workload, one_row_request, request_row

CENTRE_BATCH_MS, CENTRE_ROW_MS = 2, 0.1
ENCODER = """\
import time
from pathlib import Path

import numpy as np

ANSWER = np.load(Path(__file__).with_suffix(".npy"))


class Model:
    inputs = {{name: ("INT64", [-1, -1]) for name in ("input_ids", "attention_mask", "token_type_ids")}}
    outputs = {{"{output}": ("FP32", [-1, -1, ANSWER.shape[-1]])}}

    def predict(self, inputs):
        rows, tokens = inputs["input_ids"].shape
        time.sleep(({batch_ms} + {row_ms} * rows) / 1000)
        return {{"{output}": np.resize(ANSWER, (1, tokens, ANSWER.shape[-1])).repeat(rows, axis=0)}}
"""
FEATURES = 4
SLEEPER = """\
import time
from pathlib import Path

SLOW_FLAG = Path(__file__).with_suffix("{slow_suffix}")


class Model:
    inputs = {{"{input}": ("FP32", [-1, {features}])}}
    outputs = {{"doubled": ("FP32", [-1, {features}])}}

    def predict(self, inputs):
        time.sleep(({slow_ms} if SLOW_FLAG.exists() else {run_ms}) / 1000)
        return {{"doubled": 2 * inputs["{input}"]}}
"""
SLOW_SUFFIX = ".slow"


def sleeping_minilm(folder: Path, minilm: Workload) -> Workload:
    """Has MiniLM's name and tensors, and gives every request MiniLM's answer to the benchmark's."""
    ((output, answer),) = minilm.expected.items()
    path = folder / f"{minilm.name}.py"
    np.save(path.with_suffix(".npy"), answer)
    path.write_text(ENCODER.format(output=output, batch_ms=CENTRE_BATCH_MS, row_ms=CENTRE_ROW_MS))
    return replace(minilm, model_path=path)


def sleeper(folder: Path, run_ms: float, slow_ms: float) -> Workload:
    """Doubles its input. It is slow while there is a file of its name with `SLOW_SUFFIX`."""
    folder.mkdir()
    path = folder / "sleeper.py"
    path.write_text(
        SLEEPER.format(
            input=INPUT, features=FEATURES, slow_suffix=SLOW_SUFFIX, run_ms=run_ms, slow_ms=slow_ms
        )
    )
    body = one_row_request(FEATURES).encode()
    return Workload(path.stem, path, FEATURES, body, {"doubled": 2 * request_row(body)})
