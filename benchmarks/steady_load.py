"""Keeps `fraud` under Poisson load for as long as something else takes. `timeline.py` gives the counting."""

import contextlib
import time
from collections.abc import Iterator

from benchmarks.errors import BenchmarkError
from benchmarks.load import LEAD_IN_S, OPEN_LOOP_CONNECTIONS
from benchmarks.models import Workload
from benchmarks.timeline import Timeline, in_background

RATE = 5000
MAX_S = 120


@contextlib.contextmanager
def steady_load(port: int, workload: Workload, seed: int) -> Iterator[Timeline]:
    plan = "open", port, OPEN_LOOP_CONNECTIONS, seed, RATE, MAX_S
    with in_background(workload, *plan, cut_short=True) as timeline:
        time.sleep(LEAD_IN_S)
        yield timeline
        if time.monotonic() > timeline.origin_s + MAX_S:
            raise BenchmarkError(f"a round outlasted its {MAX_S} s of load")
