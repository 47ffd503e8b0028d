"""What a record can give a pipeline that replays it, and the pipeline that can do with that.

An input or a feature that the record does not hold is *hidden*. It is taken out of the settings, so the
ordinary wiring finds whether a stage needs it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from duetime.config.pipeline_settings import FeatureSettings, PipelineSettings, StageSettings, ValueType
from duetime.pipelines.decisions import values
from duetime.pipelines.decisions.format import Decision, Logged
from duetime.pipelines.step import Value
from duetime.tensors import DTYPES, Tensor, Tensors

_ROW = "\nrow"  # an input that counts the rows, in place of those that are hidden


class Unreplayable(Exception):
    """The message is counted, so it quotes nothing of one record."""


class Script:
    def __init__(self, settings: PipelineSettings, known: Sequence[Value]) -> None:
        """`known` are the values of the whole pipeline."""
        self._settings = settings
        self._once = {value.spec.name for value in known if value.once}
        self._lookups = {
            stage.name: list(stage.work.fields)
            for stage in settings.stages
            if isinstance(stage.work, FeatureSettings)
        }

    def hidden_in(self, record: Decision) -> frozenset[str]:
        """The features of a lookup that a check had cut short are not hidden: that check may block again."""
        hidden = [name for name in self._settings.inputs if type(record.inputs.get(name)) is not list]
        for names in self._lookups.values():
            lacking = [name for name in names if type(record.features.get(name)) is not list]
            if lacking and (record.error is None or not record.features.keys().isdisjoint(names)):
                hidden += lacking
        return frozenset(hidden)

    def without(self, hidden: frozenset[str]) -> PipelineSettings:
        settings = self._settings
        inputs = {name: each for name, each in settings.inputs.items() if name not in hidden}
        if not inputs or (settings.per_request and hidden - self._once):
            inputs[_ROW] = ValueType("BOOL")
        return replace(
            settings,
            inputs=inputs,
            outputs=tuple(name for name in settings.outputs if name not in hidden),
            stages=tuple(self._stage_without(stage, hidden, _ROW in inputs) for stage in settings.stages),
        )

    def _stage_without(self, stage: StageSettings, hidden: frozenset[str], has_row: bool) -> StageSettings:
        if not isinstance(work := stage.work, FeatureSettings):
            return stage
        keys = [name for name in work.key_values if name not in hidden]
        if has_row and not self._once.issuperset(work.key_values):
            keys.append(_ROW)  # so that it is still a lookup for each candidate
        fields = {name: each for name, each in work.fields.items() if name not in hidden}
        return replace(stage, work=replace(work, key_values=tuple(keys), fields=fields, missing={}))


class Givens:
    """Reads the slots of a pipeline's inputs and features from records."""

    def __init__(self, given: Sequence[Value]) -> None:
        self._inputs = [value for value in given if value.stage is None and value.slot != _ROW]
        self._counts_rows = any(value.slot == _ROW for value in given)
        self._features: dict[str, tuple[Value, list[str]]] = {}
        for value in given:
            if value.stage is not None:
                self._features.setdefault(value.slot, (value, []))[1].append(value.spec.name)

    def of(self, record: Decision) -> Tensors:
        """Raises Unreplayable."""
        slots, rows = {}, record.rows if record.kept is None else len(record.kept)
        if not rows:
            raise Unreplayable("every candidate had been left out")
        for value in self._inputs:
            slots[value.slot] = _read(value, [value.spec.name], record.inputs, record.rows)
            if record.kept is not None and not value.once:
                slots[value.slot] = slots[value.slot][record.kept]
        for slot, (first, names) in self._features.items():
            if names[0] in record.features:
                slots[slot] = _read(first, names, record.features, rows)
        if self._counts_rows:
            slots[_ROW] = np.zeros(rows, bool)
        return slots


def _read(first: Value, names: list[str], logged: Logged, rows: int) -> Tensor:
    """Several names are the columns of one slot."""
    spec, rows = first.spec, 1 if first.once else rows
    listed = [logged[name] for name in names]
    try:
        if set(map(len, listed)) != {rows}:
            raise ValueError
        if first.column is None:
            return values.read(listed[0], spec)
        columns = values.numbers(list(chain.from_iterable(listed)), DTYPES[spec.datatype])
        return np.ascontiguousarray(columns.reshape(len(names), rows).T)
    except ValueError:
        which = f"{spec.name!r}{', or a feature beside it,' * (len(names) > 1)}"
        raise Unreplayable(
            f"{which} was logged as other than {spec.datatype} {first.listed.listed_shape}"
        ) from None


def why_hidden(name: str, record: Decision) -> str:
    logged = record.inputs.get(name, record.features.get(name))
    if not isinstance(logged, dict):
        return "is not in the log"
    return "is redacted" if "redacted" in logged else "was over the log's max_value"
