"""A small Python model. It doubles its input, and says which process did so."""

from pathlib import Path

from benchmarks.models import INPUT, Workload, one_row_request, request_row

FEATURES = 4
SOURCE = """\
import os
import time

import numpy as np


class Model:
    inputs = {{"{input}": ("FP32", [-1, {features}])}}
    outputs = {{"doubled": ("FP32", [-1, {features}]), "pid": ("INT64", [-1])}}

    def __init__(self):
        time.sleep({load_s})

    def predict(self, inputs):
        rows = inputs["{input}"]
        return {{"doubled": 2 * rows, "pid": np.full(len(rows), os.getpid(), np.int64)}}
"""


def python_workload(folder: Path, load_s: float = 0) -> Workload:
    path = folder / "doubler.py"
    path.write_text(SOURCE.format(input=INPUT, features=FEATURES, load_s=load_s))
    body = one_row_request(FEATURES).encode()
    return Workload(path.stem, path, FEATURES, body, {"doubled": 2 * request_row(body)})
