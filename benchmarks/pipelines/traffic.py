"""Offers the payments to one server. The generator sleeps between sends, since Redis needs its core too."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.errors import BenchmarkError
from benchmarks.folders import scratch_folder
from benchmarks.load import LEAD_IN_S, OPEN_LOOP_CONNECTIONS, WARMUP_S, Phase
from benchmarks.models import Workload
from benchmarks.routing.runs import poisson_arrivals
from benchmarks.servers import DEADLINE_MS
from benchmarks.timeline import Stretch, Timeline, failure_kinds, in_background

MIN_CONNECTIONS = 64
DEADLINES_IN_FLIGHT = 2  # so a request waits for a connection only behind others that are late


@dataclass(frozen=True)
class Traffic:
    port: int
    workload: Workload

    @contextlib.contextmanager
    def running(self, phase: Phase, seed: int, lead_in_rate: float | None = None) -> Iterator[Timeline]:
        """The phase starts LEAD_IN_S after the timeline does. Leaving the block waits for its end."""
        lead_in_s = poisson_arrivals(lead_in_rate or phase.rate, LEAD_IN_S, seed)
        arrivals_s = LEAD_IN_S + poisson_arrivals(phase.rate, phase.seconds, seed)
        in_flight = math.ceil(phase.rate * DEADLINES_IN_FLIGHT * DEADLINE_MS / 1e3)
        connections = min(max(in_flight, MIN_CONNECTIONS), OPEN_LOOP_CONNECTIONS)
        with scratch_folder() as scratch:
            np.concatenate([lead_in_s, arrivals_s]).tofile(plan := scratch / "arrivals")
            arguments = "replay", self.port, connections, plan
            with in_background(self.workload, *arguments, cut_short=False) as timeline:
                yield timeline

    def offer(self, phase: Phase, seed: int, lead_in_rate: float | None = None) -> Stretch:
        with self.running(phase, seed, lead_in_rate) as timeline:
            pass
        return timeline.between(timeline.origin_s + LEAD_IN_S, math.inf)

    def saturated_goodput(self, connections: int, seconds: float) -> float:
        """On-time answers a second, when each connection sends again as soon as it has its reply."""
        arguments = "closed", self.port, connections, WARMUP_S + seconds
        with in_background(self.workload, *arguments, cut_short=False) as timeline:
            pass
        return on_time(timeline.between(timeline.origin_s + WARMUP_S, math.inf)) / seconds

    def best_connections(self, choices: tuple[int, ...], seconds: float) -> int:
        goodput, connections = max((self.saturated_goodput(count, seconds), count) for count in choices)
        if not goodput:
            raise BenchmarkError(f"a server answered nothing on time, even on {min(choices)} connections")
        return connections


def on_time(load: Stretch) -> int:
    return int(np.count_nonzero(load.waits_ms <= DEADLINE_MS))


def outcomes(load: Stretch) -> str:
    """What became of the requests that were not on time."""
    degraded = int(np.count_nonzero(load.records["degraded"]))
    others = {"degraded": degraded, "late": load.answered - degraded - on_time(load)}
    counts = [f"{count:,} {name}" for name, count in others.items() if count]
    return ", ".join([failure_kinds(load.failures, load.offered), *counts])
