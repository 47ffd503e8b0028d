"""One pipeline, wired as a node would wire it, that is given logged requests and logged features.

Rules:
- A request has no deadline and takes no default, so only its values decide its outcome.
- Where a check blocked it, the stages that raced that check wait for it. Otherwise another check might win
  this time, or a lookup be needed that had not ended.
"""

from collections.abc import Callable
from dataclasses import replace
from time import monotonic_ns
from typing import NamedTuple

import numpy as np

from duetime.config.pipeline_settings import FeatureSettings, PipelineSettings
from duetime.config.stores import STORE_KEYS
from duetime.errors import Failed, RequestError, SetupError, quoted
from duetime.metrics.meter import Meter
from duetime.pipelines.decisions.format import Decision
from duetime.pipelines.decisions.recalled import NewlyNeeded, Recalled
from duetime.pipelines.decisions.script import Givens, Script, Unreplayable, why_hidden
from duetime.pipelines.model_step import Models
from duetime.pipelines.parts import Parts, Shared
from duetime.pipelines.pipeline import Pipeline
from duetime.pipelines.run import Circuit
from duetime.pipelines.turnstile import Loop
from duetime.pipelines.wiring import Wired, wire
from duetime.request import Request, Terms
from duetime.tensors import Tensors

MAX_HIDDEN_SETS = 32  # each has runners of its own

_TERMS = Terms(local_only=True, may_degrade=False)


class _Wiring(NamedTuple):
    pipeline: Pipeline
    givens: Givens


class Take(Request):
    """One run of one record."""

    __slots__ = ("_hidden", "_index", "_on_end", "_pipeline", "_record", "result")

    result: Tensors | RequestError | Unreplayable

    def __init__(self, wiring: _Wiring, record: Decision, hidden: frozenset[str], index: str | None) -> None:
        super().__init__(wiring.givens.of(record), 0, 0, 0, 0)
        self._pipeline, self._record, self._hidden, self._index = wiring.pipeline, record, hidden, index

    def start(self, on_end: Callable[[], None]) -> None:
        self._on_end, self.arrival_ns, self.size = on_end, monotonic_ns(), 0
        self._pipeline.submit(self)

    def terms(self) -> Terms:
        return _TERMS

    def answer(self, outputs: Tensors, queue_ns: int, run_ns: int) -> None:
        if self._index is not None and self._record.kept is not None:  # it was given only those
            outputs[self._index] = np.array(self._record.kept)[outputs[self._index]]
        self.result = outputs
        self._on_end()

    def fail(self, error: RequestError) -> None:
        self.result = Unreplayable(str(error)) if isinstance(error, NewlyNeeded) else error
        for name in self._hidden if isinstance(error, Failed) else ():
            if f"raised KeyError: {name!r}" in str(error):
                self.result = _needs(str(error), name, self._record)
        self._on_end()


class Rehearsal:
    _script: Script

    def __init__(self, settings: PipelineSettings, shared: Shared, models: Models, loop: Loop) -> None:
        self.settings = replace(settings, max_queue=PipelineSettings.max_queue)
        self._shared, self._models, self._loop = shared, models, loop
        self._lookups = {each.name for each in settings.stages if isinstance(each.work, FeatureSettings)}
        self._checks = {each.name for each in settings.stages if each.kind == "check"}
        self._parts: list[Parts] = []
        self._wired: dict[frozenset[str], Wired | str] = {}
        self._wirings: dict[tuple[frozenset[str], str | None], _Wiring | str] = {}

    async def open(self) -> None:
        """Raises SetupError for a mistake in the pipeline."""
        whole = self._wired[frozenset()] = await self._wire(self.settings)
        self._script = Script(self.settings, whole.circuit.values)

    def close(self) -> None:
        for parts in self._parts:
            parts.features.clear()
            parts.close()

    async def take_of(self, record: Decision) -> Take:
        """Raises Unreplayable."""
        hidden, blocker = self._script.hidden_in(record), self._blocker(record)
        if (wiring := self._wirings.get((hidden, blocker))) is None:
            wiring = self._wirings[hidden, blocker] = await self._wiring(hidden, blocker)
        if isinstance(wiring, str):
            name = next((name for name in sorted(hidden) if f"it needs {name!r}," in wiring), None)
            raise Unreplayable(wiring) if name is None else _needs(wiring, name, record)
        return Take(wiring, record, hidden, self.settings.rank.index if self.settings.rank else None)

    def _blocker(self, record: Decision) -> str | None:
        """Raises Unreplayable if the outcome did not follow from the logged values."""
        blocker = None
        for name, stage in record.stages.items():
            if stage.outcome == "degraded" and stage.place != "partial" and stage.kind not in STORE_KEYS:
                raise Unreplayable(f"stage {quoted(name)} was degraded, so the answer was not its own")
            if stage.verdict == "blocked":
                if stage.rows:
                    raise Unreplayable(f"check {quoted(name)} saw rows that were then left out")
                blocker = name if name in self._checks else None
        return blocker

    async def _wiring(self, hidden: frozenset[str], blocker: str | None) -> _Wiring | str:
        if hidden not in self._wired:
            if len(self._wired) >= MAX_HIDDEN_SETS:
                raise Unreplayable(
                    f"the log lacks values in over {MAX_HIDDEN_SETS} ways; replay less at once"
                )
            try:
                self._wired[hidden] = await self._wire(self._script.without(hidden))
            except SetupError as error:
                self._wired[hidden] = str(error)
        if isinstance(wired := self._wired[hidden], str):
            return wired
        circuit = wired.circuit if blocker is None else _with_first(blocker, wired.circuit)
        lookups = [stage.index for stage in circuit.stages if stage.name in self._lookups]
        given = [
            each for each in circuit.values if each.stage in lookups or each.slot in circuit.settings.inputs
        ]
        return _Wiring(Pipeline(circuit, wired.inputs, Meter(), self._loop), Givens(given))

    async def _wire(self, settings: PipelineSettings) -> Wired:
        others = tuple(stage for stage in settings.stages if stage.name not in self._lookups)
        self._parts.append(parts := Parts(replace(settings, stages=others), self._shared))
        await parts.open(forgiving=False)
        for stage in settings.stages:
            if isinstance(work := stage.work, FeatureSettings):
                parts.features[stage.name] = Recalled(stage.name, work)
        return wire(settings, parts, self._models, monotonic_ns, self._shared.alarms)


def _with_first(name: str, circuit: Circuit) -> Circuit:
    """A copy, in which every stage that the check does not need waits for it."""
    stages = [replace(stage, followers=[]) for stage in circuit.stages]
    needed = check = next(1 << stage.index for stage in stages if stage.name == name)
    for stage in reversed(stages):
        if not needed >> stage.index & 1:
            stage.needs |= check
            continue
        needed |= stage.needs
        if isinstance(stage.step, Recalled):
            stage.step = stage.step.before_the_check()
    for stage in stages:
        stage.followers += [each for each in stages if each.needs >> stage.index & 1]
    return replace(circuit, stages=stages)


def _needs(message: str, name: str, record: Decision) -> Unreplayable:
    """`message` begins with the place of a stage."""
    return Unreplayable(f"{message.partition(': ')[0]} needs {name!r}, which {why_hidden(name, record)}")
