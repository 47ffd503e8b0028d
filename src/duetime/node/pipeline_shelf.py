"""The pipelines of one worker. Each is wired as soon as the tensors of all its models are known."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from time import monotonic, monotonic_ns

from duetime.config.pipeline_settings import VERSION, ModelCall, PipelineSettings
from duetime.errors import NotFound, RequestError, SetupError, encodable
from duetime.metrics.meter import Meter
from duetime.metrics.report import Report, StoreReport
from duetime.node.hardware import Hardware
from duetime.node.switchboard import Switchboard
from duetime.pipelines.decisions.logged import DecisionLog
from duetime.pipelines.decisions.recorder import Author
from duetime.pipelines.functions.nursery import Nursery
from duetime.pipelines.model_step import ModelStep
from duetime.pipelines.parts import Parts, Shared
from duetime.pipelines.pipeline import Pipeline
from duetime.pipelines.run import Circuit
from duetime.pipelines.turnstile import Loop
from duetime.pipelines.wiring import wire
from duetime.serving.background import in_thread
from duetime.serving.outbox import outbox_of_this_loop
from duetime.serving.routed import alarms_on_the_loop
from duetime.serving.version import Target
from duetime.tensors import TensorSpec

log = logging.getLogger(__name__)

LAST_WRITE_S = 5.0  # that a stop waits for the decision logs


class PipelineShelf:
    def __init__(
        self,
        pipelines: Sequence[PipelineSettings],
        board: Switchboard,
        hardware: Hardware,
        counts: Report,
        node: str,
    ) -> None:
        self._board, self._counts = board, counts
        self._shared = Shared(Nursery(), alarms_on_the_loop(), hardware.dispatcher_for_stage)
        self._loop = Loop(
            asyncio.get_running_loop().call_soon, hardware.inline_ns, outbox_of_this_loop().send
        )
        self._settings = {each.name: each for each in pipelines}
        self._parts = {each.name: Parts(each, self._shared) for each in pipelines}
        self._logs = {
            each.name: DecisionLog(each.log, Author(encodable(node), hardware.share.worker, each.name))
            for each in pipelines
            if each.log is not None
        }
        self._circuits: dict[str, Circuit] = {}
        self._obstacles: dict[str, SetupError | RequestError] = {}
        self._is_open = self._has_started = False
        board.pipelines |= {name: f"pipeline {name!r} is loading; retry shortly" for name in self._settings}
        board.wanted += [call.model for each in pipelines for call in _calls(each)]
        board.on_change.append(self._models_changed)

    async def open(self, *, forgiving: bool) -> None:
        for parts in self._parts.values():
            await parts.open(forgiving=forgiving)
        for each in self._logs.values():
            await in_thread(partial(each.writer.open, forgiving=forgiving))
        self._is_open = True
        self._models_changed()

    def started(self) -> list[Circuit]:
        """The models have had their chance to load. Raises SetupError for a mistake in a pipeline."""
        for name, obstacle in self._obstacles.items():
            may_come = any(call.model in self._board.network.remote for call in _calls(self._settings[name]))
            if isinstance(obstacle, SetupError) or (isinstance(obstacle, NotFound) and not may_come):
                raise SetupError(str(obstacle))
            log.warning("%s; the pipeline serves once that is mended", obstacle)
        for parts in self._parts.values():
            for features in parts.features.values():
                features.doubt_key()
        return list(self._circuits.values())

    def settle(self) -> None:
        self._has_started = True

    def tend(self) -> None:
        for parts in self._parts.values():
            for features in parts.features.values():
                features.tend()
        for each in self._logs.values():
            each.writer.tend()

    def troubles(self) -> dict[str, str]:
        found = {name: each for name, each in self._board.pipelines.items() if isinstance(each, Target)}
        return {name: why for name, target in found.items() if (why := target.why_closed())}

    def stores(self) -> dict[tuple[str, str], StoreReport]:
        return {
            (name, stage): StoreReport(features.store.title, features.store.problem)
            for name, parts in self._parts.items()
            for stage, features in parts.features.items()
        }

    def close(self) -> None:
        for each in self._logs.values():
            each.stop()
        for parts in self._parts.values():
            parts.close()
        self._shared.nursery.close()
        give_up_s = monotonic() + LAST_WRITE_S
        for each in self._logs.values():
            each.writer.wait(max(give_up_s - monotonic(), 0))

    def _models_changed(self) -> None:
        for circuit in self._circuits.values():
            for stage in circuit.stages:
                if isinstance(stage.step, ModelStep):
                    stage.step.forget()
        waiting = [name for name in self._settings if name not in self._circuits] if self._is_open else []
        if [name for name in waiting if self._wire(name)]:
            self._board.changed()

    def _wire(self, name: str) -> bool:
        settings = self._settings[name]
        try:
            inputs, circuit = wire(
                settings, self._parts[name], self._board, monotonic_ns, self._shared.alarms
            )
            target = self._target(inputs, circuit)
        except (SetupError, RequestError) as error:
            is_news = str(error) != str(self._obstacles.get(name))
            if self._has_started and is_news and isinstance(error, SetupError):
                log.error("%s", error)
            self._obstacles[name], self._board.pipelines[name] = error, str(error)
            return False
        self._obstacles.pop(name, None)
        meter = self._counts.meters[name, VERSION] = target.meter
        for stage, told in zip(circuit.stages, settings.stages, strict=True):
            stage.meter.kind, stage.meter.budget_ns = told.kind, told.budget_ns
            meter.stages[stage.name] = stage.meter
        self._circuits[name] = circuit
        self._board.pipelines[name] = target
        return True

    def _target(self, inputs: Sequence[TensorSpec], circuit: Circuit) -> Target:
        pipeline = Pipeline(circuit, inputs, meter := Meter(), self._loop)
        if (decisions := self._logs.get(pipeline.name)) is None:
            return Target(pipeline, meter, "")
        return decisions.around(pipeline, circuit, meter, partial(self._board.catalog.identity, version=None))


def _calls(settings: PipelineSettings) -> list[ModelCall]:
    return [stage.work for stage in settings.stages if isinstance(stage.work, ModelCall)]
