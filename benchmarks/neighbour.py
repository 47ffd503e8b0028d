"""What loading MiniLM does to `fraud`, which is on the same core, at 5,000 a second with a 50 ms deadline.

Each round starts a server that has only `fraud`, and an empty cache. Under one unbroken load it leaves the
server alone for a while, then asks it to load MiniLM, unload it, load it from the cache and unload it again.
MiniLM's answer is checked after each load.

A load's stretch runs from its request to its reply. An unload's goes on for 0.5 s more, since the memory is
freed after the reply. Percentiles are over every request planned in those stretches, in all rounds together,
and a failed request is infinitely slow. Rounds are long, so there are a third of --rounds.
"""

import math
import statistics
import time
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.calls import control
from benchmarks.errors import BenchmarkError
from benchmarks.folders import Cache, link_model, scratch_folder
from benchmarks.measure import Figure, Options, Result, progress
from benchmarks.minilm import minilm_workload
from benchmarks.models import Workload, load_workload
from benchmarks.servers import Duetime, serve
from benchmarks.steady_load import RATE, steady_load
from benchmarks.timeline import Stretch, failure_kinds

ROUNDS_SHARE = 1 / 3
BEFORE_LENGTHS = 2  # the server is left alone for this many times --seconds
FREEING_S = 0.5
P99_TARGET_MS = 20
BEFORE, COLD, CACHED, UNLOAD = "before", "MiniLM loads, cold", "MiniLM loads, cached", "MiniLM unloads"


@dataclass(frozen=True)
class Step:
    name: str
    took_s: float
    load: Stretch


def neighbour(options: Options) -> Result:
    fraud, minilm = load_workload("fraud"), minilm_workload()
    rounds = [_round(fraud, minilm, options, seed) for seed in range(options.share_of_rounds(ROUNDS_SHARE))]
    figures = [
        figure
        for name in (BEFORE, COLD, CACHED, UNLOAD)
        for figure in _figures(name, [step for steps in rounds for step in steps if step.name == name])
    ]
    runs = [[{"step": s.name, "took_s": s.took_s} | s.load.as_json() for s in steps] for steps in rounds]
    return Result(figures, {"rounds": runs})


def _round(fraud: Workload, minilm: Workload, options: Options, seed: int) -> list[Step]:
    with scratch_folder() as scratch:
        repository, cache = link_model(scratch / "models", fraud), Cache(scratch / "cache")
        with (
            serve(Duetime(serving=(repository,), cache=cache.folder), fraud, options.server_core) as server,
            steady_load(server.port, fraud, seed) as timeline,
        ):
            times = [(BEFORE, time.monotonic(), BEFORE_LENGTHS * options.seconds)]

            def step(name: str, action: Literal["load", "unload"]) -> None:
                times.append((name, time.monotonic(), control(server.port, minilm, action)))
                time.sleep(FREEING_S)

            time.sleep(BEFORE_LENGTHS * options.seconds)
            link_model(repository, minilm)  # the request below comes before the folder watch would act
            step(COLD, "load")
            if not cache.graphs():
                raise BenchmarkError(
                    "loading MiniLM left nothing in the cache, so no load can be a cached one"
                )
            step(UNLOAD, "unload")
            with cache.expecting_hits():
                step(CACHED, "load")
            step(UNLOAD, "unload")
    steps = [
        Step(name, took_s, timeline.between(start_s, start_s + took_s + (FREEING_S if name == UNLOAD else 0)))
        for name, start_s, took_s in times
    ]
    progress(f"fraud's p99: {'; '.join(f'{s.name}: {s.load.latency_ms(99):.1f} ms' for s in steps)}")
    return steps


def _figures(step: str, steps: list[Step]) -> list[Figure]:
    name, load = f"fraud at {RATE:,}/s, {step}", Stretch.joined([s.load for s in steps])
    worst_p99_ms = max(s.load.latency_ms(99) or math.inf for s in steps)
    p99 = Figure(f"{name}: p99", load.latency_ms(99), "ms", note=f"worst round {worst_p99_ms:.1f} ms")
    behind = f"load behind plan by up to {load.behind_ms:.1f} ms"
    figures = [
        replace(p99, bound="at most", target=P99_TARGET_MS) if step in (COLD, CACHED) else p99,
        Figure(f"{name}: worst", load.latency_ms(100), "ms", note=behind),
        Figure(f"{name}: failed", load.failures.total(), "", note=failure_kinds(load.failures, load.offered)),
    ]
    if step == BEFORE:
        return figures
    return [*figures, Figure(f"{name}: request took", statistics.median(s.took_s for s in steps), "s")]
