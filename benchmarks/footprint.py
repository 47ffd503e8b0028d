"""What Duetime costs when nothing is asked of it, serving `fraud`.

Start-up runs from creating the process to holding its first answer, with files already in the page cache; the
figure is the median over the rounds. The last server is then left to settle, and its whole process tree is
watched for CPU time and summed for resident memory. "No CPU" is read as at most 0.1% of one core.
"""

import contextlib
import os
import statistics
import time
from pathlib import Path

from benchmarks.measure import Figure, Options, Result, progress
from benchmarks.models import load_workload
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
        pids = _process_tree(server.pid)
        watch_s = WATCH_LENGTHS * options.seconds
        before_s = sum(map(_cpu_time_s, pids))
        time.sleep(watch_s)
        cpu_s = sum(map(_cpu_time_s, pids)) - before_s
        resident_bytes = sum(map(_resident_bytes, pids))
    figures = [
        Figure("fraud: start to first answer", statistics.median(starts_s), "s", "at most", 1),
        Figure("fraud: idle memory", resident_bytes / 1e6, "MB", "at most", 120, "resident, all processes"),
        Figure(
            "fraud: idle CPU", 100 * cpu_s / watch_s, "%", "at most", 0.1, f"of a core, over {watch_s:g} s"
        ),
    ]
    runs = {"starts_s": starts_s, "processes": len(pids), "resident_bytes": resident_bytes, "cpu_s": cpu_s}
    return Result(figures, runs)


def _process_tree(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it exited meanwhile
            _state, parent, *_ = stat.read_text().rpartition(")")[2].split()
            children.setdefault(int(parent), []).append(int(stat.parent.name))
    tree = [root]
    for pid in tree:
        tree += children.get(pid, [])
    return tree


def _cpu_time_s(pid: int) -> float:
    # The id that clock_getcpuclockid(3) gives. That clock counts nanoseconds, where /proc counts 10 ms ticks.
    return time.clock_gettime(~pid << 3 | 2)


def _resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
