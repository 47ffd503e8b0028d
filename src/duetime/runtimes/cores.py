"""How many cores this process may really use."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path


def available_cores(root: Path = Path("/")) -> int:
    """The least of the affinity mask and every cgroup quota. A quota rounds down: exceeding it stalls us."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, int(min([cores, *cgroup_quotas(root)])))


def cgroup_quotas(root: Path) -> Iterator[float]:
    """The CPU quota, in cores, of this process's cgroups and of each one above them."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                fields = _read(mount / folder / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                fields = [
                    _read(mount / "cpu" / folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")
                ]
            else:
                break
            if len(fields) == 2 and all(field.isdigit() for field in fields):  # "max" and -1 are no limit
                yield int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
