"""The race: median latency on one connection, and saturated rate, for Duetime and its peers.

`contest.py` gives the method. Each peer enters its best two settings for rate. Duetime has only its defaults,
and `--max-batch 1` as a rival; each of those enters its best two connection counts.
"""

from dataclasses import dataclass

from benchmarks.contest import Contest, Standings
from benchmarks.measure import Figure, Options, Result
from benchmarks.models import load_workload
from benchmarks.peers.settings import PEER_SETTINGS
from benchmarks.servers import Duetime, Setting

RATE_FINALISTS = 2
DEFAULT, UNBATCHED = Duetime(), Duetime(max_batch=1)
PEERS = sorted({setting.server for setting in PEER_SETTINGS})


@dataclass(frozen=True)
class Targets:
    latency_over_peer: float
    rate_over_peer: float
    rate_over_unbatched: float | None = None


TARGETS = {"fraud": Targets(0.7, 1.3), "mlp": Targets(0.9, 1.2, 3)}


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
    settings = [DEFAULT, UNBATCHED, *(PEER_SETTINGS if options.peers else ())]
    contest = Contest(
        load_workload(model),
        [options.server_core],
        options.seconds,
        options.rounds,
        rate_finalists=RATE_FINALISTS,
    )
    standings = contest.run({setting: (1, *saturating_connections(setting)) for setting in settings})
    return Result(_figures(model, standings, options.peers), standings.runs)


def _figures(model: str, standings: Standings, peers: bool) -> list[Figure]:
    figures, targets = standings.figures(model), TARGETS[model]
    if peers:
        latency = standings.p50_ratio(DEFAULT.server, next(s for s in standings.quickest if s in PEERS))
        speedup = standings.rate_ratio(DEFAULT.server, next(s for s in standings.busiest if s in PEERS))
        figures += [
            Figure(f"{model}: p50 over the best peer's", latency, "x", "at most", targets.latency_over_peer),
            Figure(f"{model}: rate over the best peer's", speedup, "x", "at least", targets.rate_over_peer),
        ]
    name, gain = f"{model}: rate over --max-batch 1", standings.rate_ratio(DEFAULT.server, UNBATCHED.server)
    if targets.rate_over_unbatched is None:
        return [*figures, Figure(name, gain, "x")]
    return [*figures, Figure(name, gain, "x", "at least", targets.rate_over_unbatched)]
