"""A model that reads the time off a frame of `sender.py`, and takes 100 ms of a core to do so."""

import time
from typing import ClassVar

import numpy as np

RUN_S = 0.1
BITS = 32


class Model:
    inputs: ClassVar = {"frame": ("UINT8", [-1, -1, -1, 3])}
    outputs: ClassVar = {"made_ms": ("INT64", [-1])}

    def predict(self, inputs):
        frames = inputs["frame"]
        until_s = time.monotonic() + RUN_S * len(frames)
        _, height, width, _ = frames.shape
        bits = frames[:, height // 16, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 0] > 128
        while time.monotonic() < until_s:
            pass
        return {"made_ms": bits @ (1 << np.arange(BITS))}
