"""Whether loading and unloading leaks: 50 cycles of MiniLM, and 50 of a small Python model.

Each model has a server of its own, with a cache. A cycle is a load request, a checked answer and an unload
request. The model is freed after the reply, so the server's whole process tree is then read until it holds
still. Growth is counted from cycle 10, by when allocators and thread pools have reached their working size.
--rounds and --seconds change nothing here.
"""

import contextlib
import time

from benchmarks.calls import control
from benchmarks.errors import BenchmarkError
from benchmarks.folders import link_model, scratch_folder
from benchmarks.measure import Figure, Options, Result, progress
from benchmarks.minilm import minilm_workload
from benchmarks.models import Workload
from benchmarks.processes import Holdings, holdings
from benchmarks.python_model import python_workload
from benchmarks.servers import Duetime, serve

CYCLES, SETTLED_CYCLE = 50, 10
STILL_S = 0.1
MAX_READINGS = 50


def cycles(options: Options) -> Result:
    with scratch_folder() as scratch:
        workloads = {"minilm": minilm_workload(), "Python model": python_workload(scratch)}
        runs = {name: _cycle(workload, options.server_core) for name, workload in workloads.items()}
    return Result([figure for name, readings in runs.items() for figure in _figures(name, readings)], runs)


def _cycle(workload: Workload, core: int) -> list[Holdings]:
    readings = []
    with (
        scratch_folder() as repository,
        serve(Duetime(serving=(link_model(repository, workload),)), workload, core) as server,
    ):
        control(server.port, workload, "unload")
        for cycle in range(1, CYCLES + 1):
            control(server.port, workload, "load")
            control(server.port, workload, "unload")
            readings.append(_when_still(server.pid))
            if cycle % SETTLED_CYCLE == 0:
                progress(f"{workload.name}, cycle {cycle}: {readings[-1].resident_bytes / 1e6:.1f} MB")
    return readings


def _when_still(pid: int) -> Holdings:
    last = None
    for _ in range(MAX_READINGS):
        time.sleep(STILL_S)
        with contextlib.suppress(OSError):  # a runner is on its way out
            if (reading := holdings(pid)) == last:
                return reading
            last = reading
    raise BenchmarkError(f"the server was not at rest {MAX_READINGS * STILL_S:g} s after an unload")


def _figures(model: str, readings: list[Holdings]) -> list[Figure]:
    name, settled = f"{model}, cycle {SETTLED_CYCLE} to {CYCLES}", readings[SETTLED_CYCLE - 1 :]
    first, last = settled[0], settled[-1]
    sizes_mb = [reading.resident_bytes / 1e6 for reading in settled]
    growth = 100 * (sizes_mb[-1] / sizes_mb[0] - 1)
    sizes = f"from {sizes_mb[0]:.1f} MB; always between {min(sizes_mb):.1f} and {max(sizes_mb):.1f} MB"
    counts = {"threads": (first.threads, last.threads), "descriptors": (first.descriptors, last.descriptors)}
    return [
        Figure(f"{name}: growth in memory", growth, "%", "at most", 5, sizes),
        *(
            Figure(f"{name}: growth in {kind}", after - before, "", "at most", 0, f"from {before}")
            for kind, (before, after) in counts.items()
        ),
    ]
