"""The race: median latency on one connection, and saturated rate, for Duetime and its peers.

1. Sweep. Every setting of every server gets a short run on one connection and on several larger counts.
2. Finalists. Each server enters its best setting for latency and, as short runs are noisy, its best two for
   rate, each at its best connection count. Duetime has only its defaults, and `--max-batch 1` as a rival;
   each of those enters its best two connection counts.
3. Final. The finalists take turns, round after round and in alternating order, so that a drifting machine
   treats them alike. A server's figure is the median over the rounds, of its best finalist. A ratio is
   taken within each round, and then its median.
"""

import contextlib
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.load import ClosedLoop, closed_loop
from benchmarks.measure import Figure, Options, Result, progress
from benchmarks.models import Workload, load_workload
from benchmarks.peers.settings import PEER_SETTINGS
from benchmarks.servers import Duetime, Setting, serve

SWEEP_SHARE = 0.8  # of the length of a run in the final
RATE_FINALISTS = 2
DEFAULT, UNBATCHED = Duetime(), Duetime(max_batch=1)
PEERS = sorted({setting.server for setting in PEER_SETTINGS})


@dataclass(frozen=True)
class Targets:
    latency_over_peer: float
    rate_over_peer: float
    rate_over_unbatched: float | None = None


TARGETS = {"fraud": Targets(0.7, 1.3), "mlp": Targets(0.9, 1.2, 3)}


@dataclass
class Entry:
    setting: Setting
    connections: int
    runs: list[ClosedLoop] = field(default_factory=list)

    @property
    def p50_ms(self) -> float:
        return statistics.median(run.p50_ms or math.inf for run in self.runs)

    @property
    def rate(self) -> float:
        return statistics.median(run.rate for run in self.runs)

    def as_json(self) -> dict[str, Any]:
        return {"setting": str(self.setting), "runs": self.runs}


def saturating_connections(setting: Setting) -> tuple[int, ...]:
    """The counts worth trying: a batching server needs enough to fill one batch, or the next as well."""
    if setting.max_batch is None:
        return 32, 64, 128, 256, 512
    if setting == UNBATCHED:
        return 4, 16, 64  # more would wait past the deadline, and flatter the batched rate by being refused
    if setting.max_batch == 1:
        return 8, 32, 128
    return setting.max_batch, 2 * setting.max_batch, min(4 * setting.max_batch, 768)


def race(model: str, options: Options) -> Result:
    workload = load_workload(model)
    settings = [DEFAULT, UNBATCHED, *(PEER_SETTINGS if options.peers else ())]
    sweep = [entry for setting in settings for entry in _sweep(setting, workload, options)]
    finalists = _finalists(sweep)
    _run_final(finalists, workload, options)
    runs = {"sweep": [e.as_json() for e in sweep], "final": [e.as_json() for e in finalists]}
    return Result(_figures(model, finalists), runs)


def _sweep(setting: Setting, workload: Workload, options: Options) -> list[Entry]:
    seconds = options.seconds * SWEEP_SHARE
    with serve(setting, workload, options.server_core) as server:
        alone, *crowded = (
            Entry(setting, connections, [closed_loop(server.port, workload, connections, seconds)])
            for connections in (1, *saturating_connections(setting))
        )
    rates = ", ".join(f"{entry.rate:,.0f}/s on {entry.connections}" for entry in crowded)
    progress(f"{workload.name} sweep, {setting}: {alone.p50_ms:.3f} ms alone; {rates}")
    return [alone, *crowded]


def _finalists(sweep: list[Entry]) -> list[Entry]:
    by_latency = _ranked_by_latency(sweep)
    by_rate = _first_of_each(
        _ranked_by_rate(sweep), lambda entry: entry.setting if entry.setting.server in PEERS else id(entry)
    )
    chosen = _first_of_each(by_latency, lambda entry: entry.setting.server)
    for server in dict.fromkeys(entry.setting.server for entry in sweep):
        chosen += [entry for entry in by_rate if entry.setting.server == server][:RATE_FINALISTS]
    return [Entry(entry.setting, entry.connections) for entry in chosen]


def _run_final(finalists: list[Entry], workload: Workload, options: Options) -> None:
    with contextlib.ExitStack() as running:
        ports = {
            setting: running.enter_context(serve(setting, workload, options.server_core)).port
            for setting in dict.fromkeys(entry.setting for entry in finalists)
        }
        for index in range(options.rounds):
            progress(f"{workload.name} final, round {index + 1} of {options.rounds}")
            for entry in reversed(finalists) if index % 2 else finalists:
                run = closed_loop(ports[entry.setting], workload, entry.connections, options.seconds)
                entry.runs.append(run)


def _figures(model: str, finalists: list[Entry]) -> list[Figure]:
    quickest = _first_of_each(_ranked_by_latency(finalists), lambda entry: entry.setting.server)
    busiest = _first_of_each(_ranked_by_rate(finalists), lambda entry: entry.setting.server)
    p50s_ms = {entry.setting.server: [run.p50_ms or math.inf for run in entry.runs] for entry in quickest}
    rates = {entry.setting.server: [run.rate for run in entry.runs] for entry in busiest}
    own_p50s_ms, own_rates, targets = p50s_ms[DEFAULT.server], rates[DEFAULT.server], TARGETS[model]

    figures = [
        Figure(f"{model}: p50 on one connection", e.p50_ms, "ms", note=str(e.setting)) for e in quickest
    ]
    figures += [
        Figure(f"{model}: saturated rate", e.rate, "/s", note=f"{e.setting}, {e.connections} connections")
        for e in busiest
    ]
    if peers := [peer for peer in PEERS if peer in rates]:
        latency = _ratio(own_p50s_ms, min((p50s_ms[peer] for peer in peers), key=statistics.median))
        speedup = _ratio(own_rates, max((rates[peer] for peer in peers), key=statistics.median))
        figures += [
            Figure(f"{model}: p50 over the best peer's", latency, "x", "at most", targets.latency_over_peer),
            Figure(f"{model}: rate over the best peer's", speedup, "x", "at least", targets.rate_over_peer),
        ]
    name, gain = f"{model}: rate over --max-batch 1", _ratio(own_rates, rates[UNBATCHED.server])
    if targets.rate_over_unbatched is None:
        return [*figures, Figure(name, gain, "x")]
    return [*figures, Figure(name, gain, "x", "at least", targets.rate_over_unbatched)]


def _ranked_by_latency(entries: list[Entry]) -> list[Entry]:
    return sorted((entry for entry in entries if entry.connections == 1), key=lambda entry: entry.p50_ms)


def _ranked_by_rate(entries: list[Entry]) -> list[Entry]:
    return sorted((entry for entry in entries if entry.connections > 1), key=lambda entry: -entry.rate)


def _first_of_each(entries: list[Entry], group: Callable[[Entry], object]) -> list[Entry]:
    firsts: dict[object, Entry] = {}
    for entry in entries:
        firsts.setdefault(group(entry), entry)
    return list(firsts.values())


def _ratio(own: list[float], other: list[float]) -> float | None:
    """The median of the rounds' ratios. None if the rival failed: beating a broken one is no result."""
    if not all(0 < figure < math.inf for figure in other):
        return None
    return statistics.median(ours / theirs for ours, theirs in zip(own, other, strict=True))
