"""What the decision log costs: the pipeline's rate with it, over its rate without.

A rate is of on-time answers, when each connection sends again as soon as it has its reply. The two nodes take
turns on one core, which the writer shares, for --rounds rounds of twice --seconds. Both get the number of
connections that suits the one without a log. The log is in a temporary folder, fails closed, and redacts the
card, with no hash. Afterwards, the lines in its files are counted against the node's outcomes.
"""

import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.calls import call
from benchmarks.folders import scratch_folder
from benchmarks.measure import Figure, Result, in_turn, progress, ratio
from benchmarks.models import Workload
from benchmarks.pipelines.payments import NAME as PIPELINE
from benchmarks.pipelines.race import CONNECTIONS
from benchmarks.pipelines.rig import Rig
from benchmarks.pipelines.rivals import Node, toml

NAME = "decision log"
MAX_COST_PERCENT = 20
ROUND_LENGTHS = 2  # in multiples of --seconds
FLUSH_S = 1


@dataclass(frozen=True)
class LoggedNode(Node):
    folder: Path

    def __str__(self) -> str:
        return "duetime, logging"

    def configuration(self, workload: Workload) -> str:
        return (
            f"{super().configuration(workload)}\n[pipelines.{workload.name}.log]\n"
            f'path = {toml(str(self.folder))}\non_full = "refuse"\nredact = ["card"]\n'
        )


def log_cost(rig: Rig) -> Result:
    seconds = rig.options.seconds
    rates: dict[str, list[float]] = {"without": [], "with": []}
    with (
        scratch_folder() as folder,
        rig.serving(rig.node) as plain,
        rig.serving(LoggedNode(rig.store.port, rig.default, folder)) as logging,
    ):
        connections = plain.best_connections(CONNECTIONS["duetime"], seconds)
        for number in range(rig.options.rounds):
            for name, traffic in in_turn([("without", plain), ("with", logging)], number):
                rates[name].append(traffic.saturated_goodput(connections, ROUND_LENGTHS * seconds))
            progress(f"{NAME}: {rates['with'][-1]:,.0f}/s with, {rates['without'][-1]:,.0f}/s without")
        time.sleep(FLUSH_S)
        outcomes, (records, size) = _outcomes(logging.port), _records_in(folder)
    kept = ratio(rates["with"], rates["without"])
    cost = None if kept is None else 100 * (1 - kept)
    note = f"of {outcomes:,} outcomes; {size / max(records, 1):,.0f} bytes a record"
    figures = [
        *(Figure(f"{NAME}: rate {name} it", statistics.median(each), "/s") for name, each in rates.items()),
        Figure(f"{NAME}: cost to the rate", cost, "%", "at most", MAX_COST_PERCENT),
        Figure(f"{NAME}: records missing or extra", abs(outcomes - records), "", "at most", 0, note),
    ]
    runs = {"rates": rates, "connections": connections, "outcomes": outcomes, "records": records}
    return Result(figures, runs)


def _outcomes(port: int) -> int:
    metrics = call(port, "GET", "/metrics")[1].decode()
    counts = re.findall(rf'^duetime_requests_total{{model="{PIPELINE}".* (\d+)$', metrics, re.MULTILINE)
    return sum(map(int, counts))


def _records_in(folder: Path) -> tuple[int, int]:
    """Their number, and their bytes."""
    records = size = 0
    for path in folder.iterdir():
        size += path.stat().st_size
        with path.open("rb") as lines:
            records += sum(line.startswith(b'{"kind":"decision"') for line in lines)
    return records, size
