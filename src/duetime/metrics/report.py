"""Everything that one worker has counted, or the sum for a node."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

from duetime.metrics.load import Load
from duetime.metrics.meter import Meter

MAX_RETIRED_METERS = 64  # kept so that a scrape still sees the last counts of an unloaded version

VersionKey = tuple[str, str]  # a model's name, and a version


@dataclass
class Report:
    meters: dict[VersionKey, Meter] = field(default_factory=dict)
    strays: Counter[str] = field(default_factory=Counter)
    """Infer requests that reached no model, and any request without the right key, by error code."""
    restarts: int = 0
    queued: dict[VersionKey, int] = field(default_factory=dict)
    """The waiting requests of each version that is loaded."""
    loads: dict[int, Load] = field(default_factory=dict)
    """By worker."""

    def add_counts(self, other: "Report") -> None:
        for key, meter in other.meters.items():
            self.meters.setdefault(key, Meter()).add(meter)
        self.strays += other.strays
        self.restarts += other.restarts

    def add(self, other: "Report") -> None:
        self.add_counts(other)
        for key, count in other.queued.items():
            self.queued[key] = self.queued.get(key, 0) + count
        self.loads |= other.loads

    def forget_oldest(self, loaded: Container[VersionKey]) -> None:
        for key in [key for key in self.meters if key not in loaded][:-MAX_RETIRED_METERS]:
            del self.meters[key]
