"""What Duetime costs when nothing is asked of it, serving `fraud`.

Start-up runs from creating the process to holding its first answer, with files already in the page cache; the
figure is the median over the rounds. The last server is then left to settle, and its whole process tree is
watched for CPU time and summed for resident memory. "No CPU" is read as at most 0.1% of one core.
"""

import statistics
import time

from benchmarks.measure import Figure, Options, Result, progress
from benchmarks.models import load_workload
from benchmarks.processes import cpu_time_s, holdings, process_tree
from benchmarks.servers import Duetime, serve

SETTLE_S = 1
WATCH_LENGTHS = 5  # the idle server is watched for this many times --seconds


def footprint(options: Options) -> Result:
    workload = load_workload("fraud")
    starts_s = []
    for _ in range(options.rounds - 1):
        with serve(Duetime(), workload, options.server_core) as server:
            starts_s.append(server.first_answer_s)
    with serve(Duetime(), workload, options.server_core) as server:
        starts_s.append(server.first_answer_s)
        progress(f"fraud, first answers after {', '.join(f'{s:.2f}' for s in starts_s)} s; now idle")
        time.sleep(SETTLE_S)
        pids = process_tree(server.pid)
        watch_s = WATCH_LENGTHS * options.seconds
        before_s = sum(map(cpu_time_s, pids))
        time.sleep(watch_s)
        cpu_s = sum(map(cpu_time_s, pids)) - before_s
        resident_bytes = holdings(server.pid).resident_bytes
    figures = [
        Figure("fraud: start to first answer", statistics.median(starts_s), "s", "at most", 1),
        Figure("fraud: idle memory", resident_bytes / 1e6, "MB", "at most", 120, "resident, all processes"),
        Figure(
            "fraud: idle CPU", 100 * cpu_s / watch_s, "%", "at most", 0.1, f"of a core, over {watch_s:g} s"
        ),
    ]
    runs = {"starts_s": starts_s, "processes": len(pids), "resident_bytes": resident_bytes, "cpu_s": cpu_s}
    return Result(figures, runs)
