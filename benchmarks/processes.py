"""What a server's processes hold and use, read from the kernel."""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Holdings:
    processes: int
    resident_bytes: int
    threads: int
    descriptors: int


def process_tree(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it exited meanwhile
            _state, parent, *_ = stat.read_text().rpartition(")")[2].split()
            children.setdefault(int(parent), []).append(int(stat.parent.name))
    tree = [root]
    for pid in tree:
        tree += children.get(pid, [])
    return tree


def cpu_time_s(pid: int) -> float:
    # The id that clock_getcpuclockid(3) gives. That clock counts nanoseconds, where /proc counts 10 ms ticks.
    return time.clock_gettime(~pid << 3 | 2)


def holdings(root: int) -> Holdings:
    """Summed over the process tree. Raises OSError if a process exits while it is being read."""
    folders = [Path("/proc", str(pid)) for pid in process_tree(root)]
    pages = sum(int((folder / "statm").read_text().split()[1]) for folder in folders)
    return Holdings(
        processes=len(folders),
        resident_bytes=pages * os.sysconf("SC_PAGE_SIZE"),
        threads=sum(1 for folder in folders for _ in (folder / "task").iterdir()),
        descriptors=sum(1 for folder in folders for _ in (folder / "fd").iterdir()),
    )
