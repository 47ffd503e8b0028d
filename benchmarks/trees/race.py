"""A LightGBM model's on-time rate at a 20 ms deadline, over the best of MLServer's and FastAPI's.

The search is that of `pipelines/race.py`. All get the same one-row JSON requests, and must first give
exactly LightGBM's answers. They take turns, for a seventh of --rounds. Each is started afresh for its turn,
since MLServer's batcher uses the core even when idle.
"""

import statistics

from benchmarks.load import Phase
from benchmarks.measure import Figure, Options, Result, in_turn, progress, ratio
from benchmarks.pipelines.race import ON_TIME_PERCENT, TRIAL_LENGTHS, Search, highest_rate
from benchmarks.pipelines.traffic import Traffic
from benchmarks.servers import Duetime, Setting, serve
from benchmarks.trees.model import Requests, make_requests
from benchmarks.trees.rivals import FastApi, MlServer

NAME = "LightGBM's on-time rate"
DEADLINE_MS, RATIO_TARGET = 20, 3
ROUNDS_SHARE = 1 / 7
NODE = Duetime(deadline_ms=DEADLINE_MS)
PEERS = (MlServer(1), MlServer(16), FastApi(is_async=True), FastApi(is_async=False))
CONNECTIONS = {"duetime": 64, "mlserver": 16, "fastapi": 16}  # for the rate at which a search starts


def race(options: Options) -> Result:
    requests = make_requests()
    rivals: list[Setting] = [NODE, *PEERS] if options.peers else [NODE]
    searches: dict[str, list[Search]] = {str(rival): [] for rival in rivals}
    for seed in range(options.share_of_rounds(ROUNDS_SHARE)):
        for rival in in_turn(rivals, seed):
            searches[str(rival)].append(found := _turn(rival, requests, options, seed))
            progress(f"{NAME}, {rival}: {found.rate:,.0f}/s; saturated {found.saturated:,.0f}/s")
    return Result(
        _figures({name: [each.rate for each in found] for name, found in searches.items()}), searches
    )


def _turn(rival: Setting, requests: Requests, options: Options, seed: int) -> Search:
    workload = requests.workload("probabilities" if rival is NODE else "predict")
    trials: list[tuple[float, float | None]] = []
    with serve(rival, workload, options.server_core) as server:
        requests.verify(server.port, workload.route)
        traffic = Traffic(server.port, workload)

        def holds(rate: float) -> bool:
            load = traffic.offer(Phase(rate, TRIAL_LENGTHS * options.seconds), seed)
            trials.append((rate, percent := load.percent_within(DEADLINE_MS)))
            return (percent or 0) >= ON_TIME_PERCENT

        saturated = traffic.saturated_goodput(CONNECTIONS[rival.server], options.seconds)
        return Search(saturated, trials, highest_rate(holds, saturated) if saturated else 0)


def _figures(rates: dict[str, list[float]]) -> list[Figure]:
    medians = {name: statistics.median(found) for name, found in rates.items()}
    figures = [
        Figure(
            f"{NAME}: {name}", medians[name], "/s", note=f"rounds from {min(found):,.0f} to {max(found):,.0f}"
        )
        for name, found in rates.items()
    ]
    if peers := rates.keys() - {str(NODE)}:
        best = max(peers, key=medians.__getitem__)
        over = ratio(rates[str(NODE)], rates[best])
        figures.append(Figure(f"{NAME}: over the best peer", over, "x", "at least", RATIO_TARGET, best))
    return figures
