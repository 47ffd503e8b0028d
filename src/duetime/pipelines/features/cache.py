"""Rows that a store has given lately. When it is full, the one that was used longest ago goes."""

from collections import OrderedDict
from collections.abc import Hashable

from duetime.config.pipeline_settings import CacheSettings
from duetime.pipelines.features.rows import Entry

ENTRY_BYTES, TENSOR_BYTES = 400, 200  # Python's own, beside the data


class Cache:
    def __init__(self, settings: CacheSettings) -> None:
        self.size = 0
        self._settings = settings
        self._entries: OrderedDict[Hashable, tuple[Entry, int, int]] = OrderedDict()

    def get(self, now_ns: int, key: Hashable, *, stale: bool = False) -> Entry | None:
        if (held := self._entries.get(key)) is None:
            return None
        entry, fetched_ns, _ = held
        if now_ns - fetched_ns >= self._settings.ttl_ns + stale * self._settings.stale_ns:
            return None
        self._entries.move_to_end(key)
        return entry

    def put(self, now_ns: int, key: Hashable, entry: Entry) -> None:
        """A row with a flaw only takes the earlier one away."""
        entries = self._entries
        if (held := entries.pop(key, None)) is not None:
            self.size -= held[2]
        if entry.flaw is not None:
            return
        size = ENTRY_BYTES + len(key if isinstance(key, bytes) else repr(key)) + len(entry.numbers)
        for tensor in entry.others:
            size += TENSOR_BYTES + tensor.nbytes
            if tensor.dtype.kind == "O":
                size += sum(map(len, tensor.flat))
        if size <= self._settings.size:
            entries[key] = entry, now_ns, size
            self.size += size
        while self.size > self._settings.size:
            self.size -= entries.popitem(last=False)[1][2]
