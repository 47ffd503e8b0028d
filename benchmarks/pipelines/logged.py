"""What the decision log costs: the pipeline's rate with it, over its rate without.

A rate is of on-time answers, when each of 32 connections sends again as soon as it has its reply. That
fills the core and gets no refusals; with enough to get some, the retries would be measured instead. Three
nodes take turns on one core, which the writer shares, for --rounds rounds of twice --seconds. The logs are
in a temporary folder, fail closed, and redact the card; one also has its keyed hash. Afterwards, the lines
in their files are counted against the outcomes.
"""

import contextlib
import re
import secrets
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.calls import call
from benchmarks.folders import scratch_folder
from benchmarks.measure import Figure, Result, in_turn, progress, ratio
from benchmarks.models import Workload
from benchmarks.pipelines.payments import NAME as PIPELINE
from benchmarks.pipelines.rig import Rig
from benchmarks.pipelines.rivals import Node, toml
from benchmarks.servers import Launch

NAME = "decision log"
MAX_COST_PERCENT = 20
ROUND_LENGTHS = 2  # in multiples of --seconds
FLUSH_S = 1
CONNECTIONS = 32
KEY_VARIABLE = "AUDIT_KEY"


@dataclass(frozen=True)
class LoggedNode(Node):
    folder: Path
    hashes: bool

    def __str__(self) -> str:
        return f"{NAME}, {'with a keyed hash' if self.hashes else 'redacting'}"

    def configuration(self, workload: Workload) -> str:
        return (
            f"{super().configuration(workload)}\n[pipelines.{workload.name}.log]\n"
            f'path = {toml(str(self.folder))}\non_full = "refuse"\nredact = ["card"]\n'
        ) + f'hash_key_env = "{KEY_VARIABLE}"\n' * self.hashes

    def launch(self, workload: Workload, port: int, scratch: Path) -> Launch:
        launch = super().launch(workload, port, scratch)
        return replace(launch, environment=launch.environment | {KEY_VARIABLE: secrets.token_hex()})


def log_cost(rig: Rig) -> Result:
    seconds = rig.options.seconds
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        logged = [LoggedNode(rig.store.port, rig.default, folder / str(each), each) for each in (False, True)]
        traffics = {str(node): stack.enter_context(rig.serving(node)) for node in (rig.node, *logged)}
        rates: dict[str, list[float]] = {name: [] for name in traffics}
        without = rates[str(rig.node)]
        for number in range(rig.options.rounds):
            for name in in_turn(list(traffics), number):
                rates[name].append(traffics[name].saturated_goodput(CONNECTIONS, ROUND_LENGTHS * seconds))
            progress("; ".join(f"{name}: {each[-1]:,.0f}/s" for name, each in rates.items()))
        time.sleep(FLUSH_S)
        figures = [Figure(f"{NAME}: rate without it", statistics.median(without), "/s")]
        for node in logged:
            figures += _figures(node, traffics[str(node)].port, rates[str(node)], without)
    return Result(figures, {"rates": rates})


def _figures(node: LoggedNode, port: int, rates: list[float], without: list[float]) -> list[Figure]:
    outcomes, (records, size) = _outcomes(port), _records_in(node.folder)
    cost = None if (kept := ratio(rates, without)) is None else 100 * (1 - kept)
    note = f"of {outcomes:,} outcomes; {size / max(records, 1):,.0f} bytes a record"
    return [
        Figure(f"{node}: rate", statistics.median(rates), "/s"),
        Figure(f"{node}: cost to the rate", cost, "%", "at most", MAX_COST_PERCENT),
        Figure(f"{node}: records missing or extra", abs(outcomes - records), "", "at most", 0, note),
    ]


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
