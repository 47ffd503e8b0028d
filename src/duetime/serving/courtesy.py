"""How a warm-up shares a device with the requests that are being served on it.

Run after run at the same priority would halve their speed for seconds. A lower priority is no cure: threads
and runners inherit it for good, and a starved thread may hold the GIL. So warm-up takes turns with them.
"""

import time

from duetime.scheduling.work import NEVER
from duetime.serving.dispatcher import Dispatcher

RECENT_NS = 10**9  # with no run for this long, there is no traffic to mind
MAX_WAIT_NS = 100_000_000  # for a lull, before each run
POLL_S = 0.001
RUN_SHARE = 0.125  # of the tightest deadline; the next size tried takes up to twice as long


class Courtesy:
    """Used on the loading thread. It only reads the dispatchers, and a stale reading does no harm."""

    def __init__(self, dispatchers: list[Dispatcher]) -> None:
        self._dispatchers = dispatchers
        self.met_traffic = False

    def long_run_ns(self) -> int:
        """A batch size that takes this long is the largest to try."""
        workloads = [workload for each in self._in_use() for workload in list(each.tenants)]
        return min((int(each.run_cap.tightest_ns * RUN_SHARE) for each in workloads), default=NEVER)

    def wait_for_lull(self) -> None:
        give_up_ns = time.monotonic_ns() + MAX_WAIT_NS
        while not all(each.scheduler.idle for each in self._in_use()) and time.monotonic_ns() < give_up_ns:
            time.sleep(POLL_S)

    def _in_use(self) -> list[Dispatcher]:
        since_ns = time.monotonic_ns() - RECENT_NS
        in_use = [
            each for each in self._dispatchers if each.finished_ns > since_ns or not each.scheduler.idle
        ]
        self.met_traffic |= bool(in_use)
        return in_use
