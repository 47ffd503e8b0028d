"""The status page, and the figures that it polls. They are for that page alone, and may change with it."""

import time
from typing import Any

from duetime.metrics.load import workers_needed
from duetime.metrics.meter import ROW_BOUNDS, TIME_BOUNDS_NS, Meter
from duetime.node.endpoints import Endpoints
from duetime.version import __version__


def page() -> tuple[bytes, bytes]:
    """Its body and its headers."""
    raise NotImplementedError


async def snapshot(node: Endpoints) -> dict[str, Any]:
    """Counts only grow, and a histogram has one more count than bounds. The page takes the differences."""
    not_ready_because = await node.not_ready_because()
    entries, report = await node.control.index(), await node.control.report()
    versions = []
    for entry in entries:
        meter = report.meters.get(key := (entry.name, entry.version)) or Meter()
        versions.append(
            {
                **vars(entry),
                "queued": report.queued.get(key, 0),
                "outcomes": meter.outcomes,
                "shadow_results": meter.shadow,
                "latency": meter.total.counts,
                "batches": meter.batch_rows.counts,
                "batch_rows": meter.batch_rows.sum,
            }
        )
    return {
        "node": node.served_by,
        "release": __version__,
        "clock_s": time.monotonic(),
        "not_ready_because": not_ready_because,
        "workers": [{"worker": worker, **vars(load)} for worker, load in sorted(report.loads.items())],
        "workers_needed": workers_needed(report.loads.values()),
        "latency_bounds_ns": TIME_BOUNDS_NS,
        "batch_bounds": ROW_BOUNDS,
        "versions": versions,
    }
