"""A worker's cores and GPUs, each with its plan; and how busy they are."""

from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic_ns, thread_time_ns

from duetime.metrics.load import LOOP, Load, LoadWindow
from duetime.serving.courtesy import Courtesy
from duetime.serving.dispatcher import Dispatcher
from duetime.serving.version import Version
from duetime.transport.arrivals import Arrivals


@dataclass(frozen=True)
class Share:
    """One worker's part of the machine."""

    worker: int
    cores: int
    gpus: tuple[int, ...]
    one_core: bool
    """Models take turns with the event loop."""
    cpus: tuple[int, ...] = ()
    """Those to which it is pinned, if any."""


class Hardware:
    def __init__(self, share: Share, arrivals: Arrivals) -> None:
        self.share = share
        self._arrivals = arrivals
        self._dispatchers: dict[int | str | None, Dispatcher] = {
            None: Dispatcher(share.cores, arrivals, shares_core_with_loop=share.one_core)
        }
        self._window = LoadWindow(share.cores)
        self._sampled_ns = monotonic_ns()
        self._busy_ns: dict[str, float] = {LOOP: thread_time_ns()}
        self._inline_ns = 0

    def dispatcher(self, gpu: int | None) -> Dispatcher:
        if gpu not in self._dispatchers:
            self._dispatchers[gpu] = Dispatcher(1, self._arrivals, f"gpu{gpu}")
        return self._dispatchers[gpu]

    def dispatcher_for_stage(self, name: str) -> Dispatcher:
        if name not in self._dispatchers:
            self._dispatchers[name] = Dispatcher(1, self._arrivals, name)
        return self._dispatchers[name]

    def courtesy(self) -> Courtesy:
        return Courtesy(list(self._dispatchers.values()))

    def inline_ns(self) -> int:
        """For how long, so far, models have held the event loop."""
        return sum([each.inline_ns for each in self._dispatchers.values()])

    def sample(self, versions: Iterable[Version]) -> None:
        """Call this about once a second, on the event loop's thread."""
        now_ns, dispatchers = monotonic_ns(), self._dispatchers.values()
        totals_ns = {LOOP: thread_time_ns(), **{each.name: each.busy_ns(now_ns) for each in dispatchers}}
        busy_ns = {name: total_ns - self._busy_ns.get(name, 0) for name, total_ns in totals_ns.items()}
        inline_ns = self.inline_ns()
        front_ns = max(int(busy_ns[LOOP]) - (inline_ns - self._inline_ns), 0)
        self._window.record(
            now_ns - self._sampled_ns, busy_ns, front_ns, [each.demand() for each in versions]
        )
        self._sampled_ns, self._busy_ns, self._inline_ns = now_ns, totals_ns, inline_ns

    def load(self, connections: int) -> Load:
        return self._window.load(connections)
