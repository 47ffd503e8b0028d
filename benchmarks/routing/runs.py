"""Offers given arrivals to a server, and keeps what the client saw beside what a routing node counted."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.calls import accepted, call
from benchmarks.folders import scratch_folder
from benchmarks.load import LEAD_IN_S
from benchmarks.measure import in_turn, progress
from benchmarks.models import Workload
from benchmarks.routing import DEADLINE_MS, ROUTED
from benchmarks.timeline import Stretch, in_background

CONNECTIONS = 512
Cue = tuple[float, Callable[[], object]]
"""Something to do during a run, and when, on the clock of its arrivals."""


@dataclass(frozen=True)
class Run:
    load: Stretch
    reasons: Counter[str]  # why the node placed requests as it did
    upstream_results: Counter[str]  # how the requests that it sent on ended

    @classmethod
    def joined(cls, runs: Sequence["Run"]) -> "Run":
        return cls(
            Stretch.joined([run.load for run in runs]),
            sum((run.reasons for run in runs), Counter()),
            sum((run.upstream_results for run in runs), Counter()),
        )

    def split(self, at_s: float) -> tuple[Stretch, Stretch]:
        earlier = self.load.records["planned_s"] < LEAD_IN_S + at_s
        return Stretch(self.load.records[earlier]), Stretch(self.load.records[~earlier])

    def as_json(self) -> dict[str, object]:
        return self.load.as_json() | {
            "on_time_percent": self.load.percent_within(DEADLINE_MS),
            "places": self.load.places,
            "reasons": self.reasons,
            "upstream_results": self.upstream_results,
        }


def poisson_arrivals(rate: float, seconds: float, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.sort(rng.uniform(0, seconds, rng.poisson(rate * seconds)))


def replay(
    port: int, workload: Workload, arrivals_s: np.ndarray, cues: Sequence[Cue] = (), routing: bool = False
) -> Run:
    """Every request counts, from the first. The lead-in is silent, and only lets the connections settle."""
    before = _counted(port, routing)
    with scratch_folder() as scratch:
        (arrivals_s + LEAD_IN_S).tofile(plan := scratch / "arrivals")
        with in_background(workload, "replay", port, CONNECTIONS, plan, cut_short=False) as timeline:
            for at_s, action in cues:
                time.sleep(max(0, timeline.origin_s + LEAD_IN_S + at_s - time.monotonic()))
                action()
    after = _counted(port, routing)
    return Run(Stretch(timeline.records), *(now - then for now, then in zip(after, before, strict=True)))


def take_turns(
    name: str,
    ports: Mapping[str, int],
    workload: Workload,
    arrivals_s: np.ndarray,
    round_index: int,
    cues: Sequence[Cue] = (),
) -> dict[str, Run]:
    runs = {
        rival: replay(ports[rival], workload, arrivals_s, cues, routing=rival == ROUTED)
        for rival in in_turn(list(ports), round_index)
    }
    progress(f"{name}: {'; '.join(f'{rival} {summary(runs[rival].load)}' for rival in ports)}")
    return {rival: runs[rival] for rival in ports}


def by_rival(rounds: Sequence[Mapping[str, Run]]) -> dict[str, list[Run]]:
    return {rival: [runs[rival] for runs in rounds] for rival in rounds[0]}


def as_json(runs: Mapping[str, Sequence[Run]]) -> dict[str, object]:
    return {rival: [run.as_json() for run in rounds] for rival, rounds in runs.items()}


def summary(load: Stretch) -> str:
    if not load.offered:
        return "was offered nothing"
    return f"{load.percent_within(DEADLINE_MS):.1f}% on time, p99 {load.latency_ms(99):.1f} ms"


def _counted(port: int, routing: bool) -> tuple[Counter[str], Counter[str]]:
    page = accepted("/metrics", *call(port, "GET", "/metrics")).decode() if routing else ""
    return (
        _by_label(page, "duetime_routed_total", "reason"),
        _by_label(page, "duetime_upstream_requests_total", "result"),
    )


def _by_label(page: str, metric: str, label: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for value, count in re.findall(rf'^{metric}\{{.*\b{label}="([^"]*)".*\}} (\S+)$', page, re.MULTILINE):
        totals[value] += round(float(count))
    return totals
