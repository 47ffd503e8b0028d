"""How busy a worker is, and how many workers its load needs.

Utilisation cannot say the second. A node that batches is fully busy long before it is full, since it runs
small batches whenever it can; and a full one cannot show by how much it falls short. So the need is the
work that was *offered*, refusals included, priced at the best batch size that the deadline allows.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

WINDOW = 5  # samples
HEADROOM = 0.8  # the share of a worker that may be planned for; the rest absorbs bursts

LOOP = "loop"
CPU = "cpu"


@dataclass(frozen=True)
class Demand:
    """The least run time that the requests offered to one version would have taken."""

    version: object
    run_ns: float
    device: str
    device_share: float
    """Of the device, while one instance runs."""
    instances: int
    on_loop: bool


@dataclass(frozen=True)
class Load:
    utilisation: dict[str, float] = field(default_factory=dict)
    """From 0 to 1, for the event loop and each device."""
    need: float = 0
    """In workers like this one."""
    connections: int = 0


def workers_needed(loads: Iterable[Load]) -> int:
    return max(math.ceil(sum(load.need for load in loads) / HEADROOM), 1)


class LoadWindow:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._samples: deque[tuple[int, Mapping[str, float], dict[object, float]]] = deque(maxlen=WINDOW)

    def record(
        self, elapsed_ns: int, busy_ns: Mapping[str, float], front_ns: int, demands: Iterable[Demand]
    ) -> None:
        """`front_ns` is what the event loop spent on anything but running models."""
        wanted_ns: dict[object, float] = {LOOP: front_ns, CPU: front_ns / self._cores}
        for demand in demands:
            wanted_ns[demand.version] = demand.run_ns / demand.instances
            wanted_ns[demand.device] = wanted_ns.get(demand.device, 0) + demand.run_ns * demand.device_share
            if demand.on_loop:
                wanted_ns[LOOP] += demand.run_ns
        self._samples.append((elapsed_ns, busy_ns, wanted_ns))

    def load(self, connections: int) -> Load:
        """The need is that of whatever runs out first: the loop, a device, or one version's instances."""
        elapsed_ns = sum(sample[0] for sample in self._samples) or 1
        busy_ns: dict[str, float] = {LOOP: 0, CPU: 0}
        wanted_ns: dict[object, float] = {}
        for _, busy, wanted in self._samples:
            for name, amount_ns in busy.items():
                busy_ns[name] = busy_ns.get(name, 0) + amount_ns
            for limit, amount_ns in wanted.items():
                wanted_ns[limit] = wanted_ns.get(limit, 0) + amount_ns
        utilisation = {name: min(amount_ns / elapsed_ns, 1) for name, amount_ns in busy_ns.items()}
        return Load(utilisation, max(wanted_ns.values(), default=0) / elapsed_ns, connections)
