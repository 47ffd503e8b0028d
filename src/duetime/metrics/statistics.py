"""A meter in the form of Triton's statistics extension."""

from typing import Any

from duetime.metrics.meter import Meter
from duetime.metrics.report import VersionKey


def model_statistics(key: VersionKey, meter: Meter) -> dict[str, Any]:
    answered = meter.total.count
    durations = {
        "success": (answered, meter.total.sum),
        "fail": (sum(meter.outcomes.values()) - answered, meter.unanswered_ns),
        "queue": (answered, meter.queue.sum),
        "compute_input": (answered, 0),  # decoding is part of the queue's time, and stacking of the run's
        "compute_infer": (answered, meter.run.sum),
        "compute_output": (answered, meter.reply.sum),
        "cache_hit": (0, 0),
        "cache_miss": (0, 0),
    }
    return {
        "name": key[0],
        "version": key[1],
        "inference_count": meter.rows,
        "execution_count": meter.batch_rows.count,
        "inference_stats": {name: {"count": count, "ns": ns} for name, (count, ns) in durations.items()},
        "batch_stats": [],
        "memory_usage": [],
    }
