"""A stage that looks up features.

Rules:
- Each row has its own fate. One that cannot be had spoils only itself, but degrades the whole answer.
- When the store gives no answer, a row comes from the cache if it may be stale, and else from the default.
- A row that is older than `max_age` is never used, wherever it comes from.
"""

import logging
import time
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from duetime.config.pipeline_settings import FeatureSettings
from duetime.errors import Failed, Unavailable
from duetime.pipelines.features.base import FeatureStep
from duetime.pipelines.features.cache import Cache
from duetime.pipelines.features.rows import SKIPPED, Entry, Flaw, RowReader
from duetime.pipelines.features.store import Row, Store
from duetime.pipelines.step import Leg
from duetime.request import Origin

log = logging.getLogger(__name__)

PATIENCE_NS = 5 * 10**9


class _Lookup:
    __slots__ = ("cached", "is_wanted", "keys", "request", "step")

    def __init__(self, step: "Features", request: Leg, keys: Sequence[Hashable]) -> None:
        self.step, self.request, self.keys, self.is_wanted = step, request, keys, True
        self.cached: list[Entry | None] | None = None  # for each row; the keys are of those with None

    def found(self, rows: Sequence[Row]) -> None:
        if self.is_wanted:
            self.step.found(self, rows)

    def lost(self, problem: str) -> None:
        if self.is_wanted:
            self.step.lost(self, problem)

    def end(self) -> Leg:
        request, self.is_wanted = self.request, False
        request.place = None
        del self.request  # a frozen store holds its lookups for a while
        return request


class Features(FeatureStep):
    store: Store

    def __init__(
        self,
        title: str,
        settings: FeatureSettings,
        reader: RowReader,
        store: Store,
        clock_ns: Callable[[], int] = time.monotonic_ns,
        wall_clock_s: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(title, settings, reader.values)
        self.store, self._reader = store, reader
        self._clock_ns, self._wall_clock_s = clock_ns, wall_clock_s
        self._cache = Cache(settings.cache) if settings.cache else None
        self._reads_cache = bool(settings.cache and settings.cache.ttl_ns)
        self._unanswered = {reason: reader.flawed(Flaw(reason, "")) for reason in ("down", "overdue")}
        self._problem: str | None = None

    def tend(self) -> None:
        """Tell the log when the store goes, and when it comes back."""
        before, self._problem = self._problem, self.store.problem
        if self._problem and not before:
            log.warning("%s: %s %s", self._title, self.store.title, self._problem)
        elif before and not self._problem:
            log.info("%s: %s is back", self._title, self.store.title)

    def submit(self, request: Leg) -> None:
        keys = self._keys(request.inputs, request.rows)
        lookup = request.place = _Lookup(self, request, keys)
        if self._cache is not None and self._reads_cache:
            now_ns = self._clock_ns()
            lookup.cached = [self._usable(self._cache.get(now_ns, key)) for key in keys]
            lookup.keys = [key for key, entry in zip(keys, lookup.cached, strict=True) if entry is None]
        if lookup.keys:
            self.store.fetch(lookup)
        else:
            self._conclude(lookup, [])

    def cancel(self, request: Leg) -> None:
        if isinstance(request.place, _Lookup):
            request.place.end()

    def time_out(self, request: Leg) -> None:
        if isinstance(lookup := request.place, _Lookup):
            if not self._make_do(lookup, "overdue"):
                lookup.end()
            self.store.overdue(lookup)

    def found(self, lookup: _Lookup, rows: Sequence[Row]) -> None:
        reader = self._reader
        entries = list(map(reader.read, rows))
        if self._settings.max_age_ns:
            entries = [self._usable(entry) or reader.too_old for entry in entries]
        if self._cache is not None:
            now_ns = self._clock_ns()
            for index, (key, entry) in enumerate(zip(lookup.keys, entries, strict=True)):
                if entry.flaw is None or entry.flaw.reason != "down":
                    self._cache.put(now_ns, key, entry)
                elif stale := self._stale(lookup, key):
                    entries[index], lookup.request.origin = stale, Origin("cache", "down", degraded=True)
        for entry in entries:
            if entry.flaw is not None:
                self._conclude_flawed(lookup, entries, entry.flaw)
                return
        self._conclude(lookup, entries)

    def lost(self, lookup: _Lookup, problem: str) -> None:
        if not self._make_do(lookup, "down"):
            lookup.end().fail(Unavailable(f"{self.store.title} {problem}"))

    def _usable(self, entry: Entry | None) -> Entry | None:
        return entry if entry is not None and entry.fresh_until_s >= self._wall_clock_s() else None

    def _stale(self, lookup: _Lookup, key: Hashable) -> Entry | None:
        if self._cache is None or not lookup.request.terms().may_degrade:
            return None
        return self._usable(self._cache.get(self._clock_ns(), key, stale=True))

    def _make_do(self, lookup: _Lookup, reason: str) -> bool:
        """Answer without the store, if that is allowed."""
        stale = [self._stale(lookup, key) for key in lookup.keys]
        if not ((all(stale) or self._reader.has_default) and lookup.request.terms().may_degrade):
            return False
        lookup.request.origin = Origin("cache" if all(stale) else "default", reason, degraded=True)
        self._conclude(lookup, [entry or self._unanswered[reason] for entry in stale])
        return True

    def _conclude_flawed(self, lookup: _Lookup, entries: list[Entry], flaw: Flaw) -> None:
        request, has_default = lookup.request, self._reader.has_default
        is_outage = all(entry.flaw is not None and entry.flaw.reason == "down" for entry in entries)
        is_outage &= len(entries) == request.rows
        try:
            request.origin = self._degraded(request, flaw, has_default=has_default, is_outage=is_outage)
        except Failed as error:
            lookup.end().fail(error)
        else:
            self._conclude(lookup, entries)

    def _conclude(self, lookup: _Lookup, entries: list[Entry]) -> None:
        if lookup.cached is not None:
            fetched = iter(entries)
            entries = [entry or next(fetched) for entry in lookup.cached]
        if self._may_leave_out:
            entries = self._kept(lookup.request, entries)
        lookup.end().answer(self._reader.slots(entries), 0, 0)

    def _kept(self, request: Leg, entries: list[Entry]) -> list[Entry]:
        has_default = self._reader.has_default
        kept = [
            row for row, each in enumerate(entries) if each is not SKIPPED and (has_default or not each.flaw)
        ]
        if len(kept) < len(entries):
            request.kept = np.array(kept, np.intp)
        if not kept:
            self._left_all_out(len(entries))
        return [entries[row] for row in kept]
