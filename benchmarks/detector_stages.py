"""The CPU time of the stages on either side of a detector, for usual frames and for the worst."""

import statistics
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.measure import Figure, Options, Result
from duetime.config.built_in_settings import BoxesSettings, ImageSettings
from duetime.pipelines.built_in.base import BuiltIn
from duetime.pipelines.built_in.boxes import BoxesRuntime
from duetime.pipelines.built_in.image import ImageRuntime
from duetime.tensors import Tensor, Tensors, TensorSpec, object_tensor

Case = tuple[str, BuiltIn, Tensors]


def detector_stages(options: Options) -> Result:
    runs: dict[str, list[float]] = {}
    for name, runtime, inputs in _cases():
        for _ in range(options.rounds):
            began_ns = time.thread_time_ns()
            runtime.run(inputs)
            runs.setdefault(name, []).append((time.thread_time_ns() - began_ns) / 1e6)
    return Result([Figure(name, statistics.median(times), "ms") for name, times in runs.items()], runs)


def _cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for width, height, antialias in (1920, 1080, False), (1920, 1080, True), (1280, 720, False):
        frame = b"P6\n%d %d\n255\n" % (width, height) + random.bytes(width * height * 3)
        runtime = ImageRuntime(ImageSettings("frame", size=(640, 640), fit="letterbox", antialias=antialias))
        name = f"letterbox {width}x{height}{', with antialias' * antialias}"
        yield name, runtime, {"frame": object_tensor([frame], (1,))}
    things = random.uniform([100, 100, 20, 20], [540, 540, 120, 120], (20, 4))
    for passing in 0, 200, 8400:
        output = random.uniform(0, 0.01, (84, 8400))
        output[:4] = (things[random.integers(len(things), size=8400)] + random.normal(0, 3, (8400, 4))).T
        output[4, :passing] = random.uniform(0.3, 1, passing)
        yield _boxes(f"boxes, {passing} of 8400 candidates passing", output)
    output = np.ones((5, 40_000))
    output[0] = np.arange(40_000) % 299 * 2  # one thing fewer than max_boxes, so it cannot stop early
    yield _boxes("boxes, the worst frame", output)


def _boxes(name: str, output: Tensor) -> Case:
    settings = BoxesSettings("output", "yolov8", placement=None)
    runtime = BoxesRuntime(settings, [TensorSpec("output", "FP32", (-1, *output.shape))])
    return name, runtime, {"output": output[None].astype(np.float32)}
