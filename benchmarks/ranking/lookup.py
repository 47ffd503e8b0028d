"""A table stage alone: 200 keys in a million rows of 20 fields, at rest and while the table is read again."""

import asyncio
import os
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import uvloop

from benchmarks.errors import BenchmarkError
from benchmarks.folders import scratch_folder
from benchmarks.measure import Figure, Options, Result
from benchmarks.models import SEED
from duetime.config.pipeline_settings import FeatureSettings, ValueType
from duetime.config.table_settings import TableSettings
from duetime.pipelines.features.layout import Layout
from duetime.pipelines.features.table.step import TableStep
from duetime.pipelines.step import Value
from duetime.tensors import TensorSpec

ROWS, KEYS, FIELDS = 10**6, 200, [f"field_{number}" for number in range(20)]
GAP_S = 0.002
TARGET_US = 60


class _Leg:
    rows = KEYS

    def __init__(self, keys: np.ndarray) -> None:
        self.inputs = {"ad": keys}

    def answer(self, slots: dict[str, np.ndarray], queue_ns: int, run_ns: int) -> None:
        (self.numbers,) = slots.values()


def table_lookup(options: Options) -> Result:
    rng, cores = np.random.default_rng(SEED), os.sched_getaffinity(0)
    ids, rows = rng.choice(2**40, ROWS, replace=False), rng.random((ROWS, len(FIELDS))).round(4)
    with scratch_folder() as scratch:
        columns = {"id": ids, **dict(zip(FIELDS, rows.T, strict=True))}
        pyarrow.csv.write_csv(pyarrow.table(columns), path := scratch / "ads.csv")
        os.sched_setaffinity(0, {options.server_core})  # the reader too
        try:
            return uvloop.run(_measure(path, ids, rows.astype(np.float32), options.seconds))
        finally:
            os.sched_setaffinity(0, cores)


async def _measure(path: Path, ids: np.ndarray, rows: np.ndarray, seconds: float) -> Result:
    fields, rng = dict.fromkeys(FIELDS, ValueType("FP32")), np.random.default_rng(SEED)
    settings = FeatureSettings(TableSettings(path, ("id",), refresh_ns=10**15), ("ad",), ("", ""), fields)
    step = TableStep("ads", settings, Layout("ads", settings, None), {"ad": "INT64"})
    step.bind([Value(TensorSpec("ad", "INT64", (-1,)), "ad")])

    def look_up_us() -> float:
        leg = _Leg(ids[asked := rng.integers(ROWS, size=KEYS)])
        began_ns = time.perf_counter_ns()
        step.submit(leg)
        took_ns = time.perf_counter_ns() - began_ns
        if not np.array_equal(leg.numbers, rows[asked]):
            raise BenchmarkError("the table gave the wrong rows")
        return took_ns / 1000

    async def paced(work: asyncio.Future) -> np.ndarray:
        """For each lookup, its time, and how long the loop kept it waiting."""
        samples = []
        while not work.done():
            due_s = time.monotonic() + GAP_S
            await asyncio.sleep(GAP_S)
            late_ms = max(time.monotonic() - due_s, 0) * 1000
            samples.append((look_up_us(), late_ms))
        return np.array(samples).T

    began_s = time.monotonic()
    await step.store.open()
    read_s, first = time.monotonic() - began_s, step.store.snapshot
    busy_us = [look_up_us() for _ in range(5000)]
    phases = {"at rest": await paced(asyncio.ensure_future(asyncio.sleep(seconds)))}
    path.touch()
    phases["while it is read again"] = await paced(asyncio.ensure_future(step.store.refresh()))
    step.store.close()
    if step.store.snapshot is first:
        raise BenchmarkError(f"the table {step.store.problem}")
    figures = [
        Figure("table: a lookup, back to back", float(np.median(busy_us)), "us", "at most", TARGET_US),
        Figure("table: reading its CSV file", read_s, "s"),
        Figure("table: memory", first.contents.size / 2**20, "MiB"),
    ]
    for name, (took_us, late_ms) in phases.items():
        title, longest = f"table, {1 / GAP_S:.0f} lookups/s {name}", f"the longest, {late_ms.max():.1f} ms"
        figures.append(Figure(f"{title}: a lookup", float(np.median(took_us)), "us"))
        figures.append(
            Figure(f"{title}: p99 of the wait", float(np.percentile(late_ms, 99)), "ms", note=longest)
        )
    return Result(figures, {"lookups": {name: samples.shape[1] for name, samples in phases.items()}})
