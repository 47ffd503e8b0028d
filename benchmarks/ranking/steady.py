"""The latency of ranking at 500 requests a second, with the table at rest and while it is replaced.

The two take turns on one node. Percentiles are over every request of all rounds together, and one that is
degraded or not answered counts as infinitely slow.
"""

import json
import statistics
import time
from pathlib import Path

from benchmarks.calls import accepted, call, checked_answer
from benchmarks.deadlines import PHASE_LENGTHS
from benchmarks.errors import BenchmarkError
from benchmarks.folders import scratch_folder
from benchmarks.load import Phase
from benchmarks.measure import Figure, Options, Result, in_turn, progress
from benchmarks.pipelines.store import store_of
from benchmarks.pipelines.traffic import Traffic, outcomes
from benchmarks.ranking.auction import DEADLINE_MS, USER_FIELDS, USERS, Auction, made_up
from benchmarks.servers import POLL_S, START_TIMEOUT_S, Duetime, serve
from benchmarks.timeline import Stretch

RATE = 500
CONNECTIONS = 4
ROUNDS_SHARE = 1 / 3
AT_REST, REFRESHED = "table at rest", "table replaced in every round"


def ranking(options: Options) -> Result:
    auction = made_up()
    keys = [f"user:u{number}" for number in range(USERS)]
    with store_of(keys, USER_FIELDS, auction.users) as store, scratch_folder() as scratch:
        auction.save_table(table := scratch / "ads.parquet", marker=-1)
        (config := scratch / "duetime.toml").write_text(auction.configuration(store.port, table))
        setting = Duetime(serving=("--config", config), deadline_ms=None)
        with serve(setting, auction.load, options.server_core) as server:
            traffic = Traffic(server.port, auction.load)
            _verify(auction, server.port)
            peaks = [traffic.saturated_goodput(CONNECTIONS, options.seconds) for _ in range(3)]
            rounds, taken = _rounds(options, auction, traffic, table)
            _verify(auction, server.port)
    figures = [figure for name, loads in rounds.items() for figure in _figures(name, Stretch.joined(loads))]
    note = f"of {len(rounds[REFRESHED])}"
    figures.append(Figure("ranking: new tables that served before their round ended", taken, "", note=note))
    figures.append(Figure("ranking: saturated rate", statistics.median(peaks), "/s"))
    return Result(figures, {name: [load.as_json() for load in loads] for name, loads in rounds.items()})


def _verify(auction: Auction, port: int) -> None:
    for one in auction.checked:
        checked_answer(one, *call(port, "POST", one.route, one.body))


def _rounds(
    options: Options, auction: Auction, traffic: Traffic, table: Path
) -> tuple[dict[str, list[Stretch]], int]:
    rounds: dict[str, list[Stretch]] = {AT_REST: [], REFRESHED: []}
    taken = 0
    for seed in range(options.share_of_rounds(ROUNDS_SHARE)):
        for name in in_turn(list(rounds), seed):
            if name == REFRESHED:
                auction.save_table(table, marker=-2 - seed)
            load = traffic.offer(Phase(RATE, 2 * PHASE_LENGTHS * options.seconds), seed)
            progress(f"ranking, {name}: p99 {load.latency_ms(99):.2f} ms, {outcomes(load)}")
            rounds[name].append(load)
            if name == REFRESHED:
                taken += _await_ad(auction, traffic.port, -2 - seed)
    return rounds, taken


def _await_ad(auction: Auction, port: int, ad: int) -> bool:
    """Whether it was there already."""
    body, give_up_s = json.dumps({"user": "u0", "ad": [ad]}).encode(), time.monotonic() + START_TIMEOUT_S
    was_there = True
    while not json.loads(accepted(auction.load.route, *call(port, "POST", auction.load.route, body)))["ad"]:
        if time.monotonic() > give_up_s:
            raise BenchmarkError(f"the node did not take up its new table in {START_TIMEOUT_S} s")
        was_there = False
        time.sleep(POLL_S)
    return was_there


def _figures(name: str, load: Stretch) -> list[Figure]:
    title = f"ranking at {RATE}/s, {name}"
    return [
        Figure(f"{title}: p50", load.latency_ms(50), "ms"),
        Figure(f"{title}: p99", load.latency_ms(99), "ms", "at most", DEADLINE_MS, note=outcomes(load)),
        Figure(f"{title}: on time, in full", load.percent_within(DEADLINE_MS), "%"),
    ]
