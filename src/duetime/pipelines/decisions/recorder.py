"""Makes the line for a request that has ended. It runs on the writer's thread, and changes nothing."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from duetime.config.log_settings import LogSettings
from duetime.config.pipeline_settings import FeatureSettings, ModelCall
from duetime.errors import Blocked, RequestError, one_line
from duetime.metrics.meter import outcome_of
from duetime.pipelines.decisions import values
from duetime.pipelines.decisions.case import Case
from duetime.pipelines.decisions.digest import configuration_digest
from duetime.pipelines.decisions.format import (
    FORMAT,
    REDACTED,
    Decision,
    ErrorRecord,
    GapRecord,
    Logged,
    StageRecord,
    timestamp,
)
from duetime.pipelines.decisions.redaction import check_names, quotes
from duetime.pipelines.decisions.writer import Gap
from duetime.pipelines.run import Circuit
from duetime.pipelines.step import Leg, Value
from duetime.routing.choice import LOCAL
from duetime.tensors import Tensor, Tensors

_encode = msgspec.json.Encoder().encode


class Author(NamedTuple):
    node: str
    worker: int
    pipeline: str


def gap_line(author: Author, gap: Gap) -> bytes:
    since, until = timestamp(gap.since_ns), timestamp(gap.until_ns)
    return _encode(GapRecord(FORMAT, since, *author, until, gap.dropped, gap.refused, gap.cause)) + b"\n"


class _Section:
    """Some of a pipeline's values. The columns of one slot are listed together, which is far quicker."""

    def __init__(self, chosen: Iterable[Value], settings: LogSettings) -> None:
        self._settings = settings
        self._all = list(chosen)
        self._tables: dict[str, list[str]] = {}
        for value in self._all:
            if value.column is not None and value.column == len(self._tables.setdefault(value.slot, [])):
                self._tables[value.slot].append(value.spec.name)
        tabled = {name for names in self._tables.values() for name in names} - set(settings.redact)
        self._singly = [value for value in self._all if value.spec.name not in tabled]
        self._tables = {slot: names for slot, names in self._tables.items() if names}

    def of(self, slots: Tensors, spelled: bool) -> Logged:
        logged: Logged = {}
        singly = self._all if spelled else self._singly
        for slot, names in self._tables.items():
            if (table := slots.get(slot)) is not None:
                logged.update(zip(names, table.T.tolist(), strict=False))
                if len(table) * table.itemsize > self._settings.max_value:
                    singly = self._all
        for value in singly:
            if value.slot in slots:
                logged[value.spec.name] = self.one(value.spec.name, _tensor(value, slots), spelled)
        return logged

    def one(self, name: str, tensor: Tensor, spelled: bool) -> object:
        settings = self._settings
        if name in settings.redact:
            return values.redacted(tensor, settings.hash_key)
        return values.written(tensor, settings.max_value, spelled=spelled)


class Recorder:
    def __init__(self, circuit: Circuit, settings: LogSettings, author: Author) -> None:
        """Raises SetupError."""
        pipeline, known = circuit.settings, circuit.values
        check_names(settings.redact, [each.spec.name for each in known], f"pipeline {pipeline.name!r}, log")
        self._author, self._config = author, configuration_digest(pipeline)
        self._stages = [
            (each.name, each.kind, each.work.model if isinstance(each.work, ModelCall) else "")
            for each in pipeline.stages
        ]
        lookups = [n for n, each in enumerate(pipeline.stages) if isinstance(each.work, FeatureSettings)]
        self._features = _Section((each for each in known if each.stage in lookups), settings)
        self._outputs = _Section(circuit.outputs, settings)
        self._secrets = [each for each in known if each.spec.name in settings.redact]

    def line(self, case: Case) -> bytes:
        line = _encode(self._record(case, False))
        if b"null" in line:  # how a float that is not finite comes out
            line = _encode(self._record(case, True))
        return line + b"\n"

    def _record(self, case: Case, spelled: bool) -> Decision:
        record = Decision(
            FORMAT,
            timestamp(case.wall_ns),
            *self._author,
            self._config,
            case.id,
            case.outcome,
            case.took_ns // 1000 / 1000,
            case.budget_ns / 1e6 or 0,
        )
        one, slots = self._outputs.one, case.inputs
        record.inputs = {name: one(name, tensor, spelled) for name, tensor in slots.items()}
        if (trail := case.trail) is not None:
            slots, record.rows = trail.slots, case.rows
            record.features = self._features.of(slots, spelled)
            record.stages = dict([self._stage(leg, case) for leg in trail.legs])
            if trail.rows is not None:
                record.kept = kept = trail.rows.tolist()
                for leg, stage in zip(trail.legs, record.stages.values(), strict=True):
                    stage.rows = leg.rows if leg.rows > len(kept) else 0
        if case.error is not None:
            record.error = self._error(case.error, case)
            if trail is not None:
                record.withheld = self._outputs.of(slots, spelled)
        elif case.outputs is not None:
            record.outputs = {name: one(name, tensor, spelled) for name, tensor in case.outputs.items()}
        return record

    def _stage(self, leg: Leg, case: Case) -> tuple[str, StageRecord]:
        (name, kind, model), origin, target = self._stages[leg.index], leg.origin, leg.target
        record = StageRecord(kind, "full", leg.took_ns // 1000 / 1000)
        if not leg.is_done:
            record.outcome = "cancelled"
        elif origin is not None and origin.degraded:
            record.outcome = "degraded"
        elif leg.error is not None:
            record.outcome = outcome_of(leg.error)
        if kind == "check" and record.outcome == "full":
            record.verdict = "allowed"
        elif isinstance(leg.error, Blocked):
            record.verdict, record.reason = "blocked", self._reason(leg.error, case)
        record.model = model
        if target is not None:
            record.version, record.digest = target.model.version, target.digest
        if origin is not None:
            record.place, record.served_by, record.reason = origin.place, origin.served_by, origin.reason
            if origin.model:  # whether or not it scored every row
                record.place, record.model = "fallback", origin.model
            if origin.model or origin.served_by:
                record.version, record.digest = origin.version, origin.digest
        elif target is not None and record.outcome == "full":
            record.place = LOCAL
        return name, record

    def _error(self, error: RequestError, case: Case) -> ErrorRecord:
        """A message may quote a value in any form, so none is kept where anything is redacted."""
        reason = self._reason(error, case) if isinstance(error, Blocked) else ""
        return ErrorRecord(error.code, "" if self._secrets else one_line(error), reason)

    def _reason(self, error: Blocked, case: Case) -> str:
        slots = case.trail.slots if case.trail else case.inputs
        secrets = (_tensor(value, slots) for value in self._secrets if value.slot in slots)
        reason = error.reason or ""
        return REDACTED if reason and any(quotes(reason, secret) for secret in secrets) else reason


def _tensor(value: Value, slots: Tensors) -> Tensor:
    return slots[value.slot] if value.column is None else slots[value.slot][:, value.column]
