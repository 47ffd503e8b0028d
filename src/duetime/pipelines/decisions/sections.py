"""The parts of a record that hold values. All that is redacted, or too large, is caught here."""

import hmac
from collections.abc import Iterable
from typing import Any

from duetime.config.log_settings import LogSettings
from duetime.pipelines.decisions import values
from duetime.pipelines.decisions.format import Logged
from duetime.pipelines.step import Value, tensor_of
from duetime.protocol.records import struct_of
from duetime.tensors import Tensors


class Scribe:
    def __init__(self, settings: LogSettings) -> None:
        self.redact, self.max_size = frozenset(settings.redact), settings.max_value
        self._keyed = hmac.new(settings.hash_key, None, "sha256") if settings.hash_key else None

    def named(self, tensors: Tensors, spelled: bool) -> Logged:
        logged: Logged = {}
        for name, tensor in tensors.items():
            if name in self.redact:
                logged[name] = values.redacted(tensor, self._keyed)
            elif spelled or tensor.dtype.hasobject or tensor.nbytes > self.max_size:
                logged[name] = values.written(tensor, self.max_size, spelled=spelled)
            else:
                logged[name] = tensor.tolist()
        return logged


class Section:
    """Some of a pipeline's values. A lookup's columns are listed at once, which is far quicker."""

    def __init__(self, chosen: Iterable[Value], scribe: Scribe) -> None:
        self._scribe, self._all = scribe, list(chosen)
        tables: dict[str, list[str]] = {}
        for value in self._all:
            if value.column == len(tables.get(value.slot, ())):
                tables.setdefault(value.slot, []).append(value.spec.name)
        self._tables = list(tables.items())
        tabled = {name for names in tables.values() for name in names} - scribe.redact
        self._singly = [value for value in self._all if value.spec.name not in tabled]
        self._struct = None  # it is made and encoded in half the time of a dict
        if len(tables) == 1 and not self._singly:
            self._struct = struct_of(dict.fromkeys(self._tables[0][1], Any))

    def of(self, slots: Tensors, spelled: bool) -> Any:
        """What encodes as a JSON object."""
        logged: Logged = {}
        singly = self._all if spelled else self._singly
        for slot, names in self._tables:
            if (table := slots.get(slot)) is None:
                continue
            if len(table) * table.itemsize > self._scribe.max_size:
                singly = self._all
            elif self._struct is not None and not singly and table.shape[1] == len(names):
                return self._struct(*table.T.tolist())
            else:
                logged.update(zip(names, table.T.tolist(), strict=False))
        present = {value.spec.name: tensor_of(value, slots) for value in singly if value.slot in slots}
        return logged | self._scribe.named(present, spelled)
