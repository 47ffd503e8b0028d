"""What stands in for a lookup in a replay. Its values come in with the request's inputs."""

from collections.abc import Sequence
from copy import copy

from duetime.config.pipeline_settings import FeatureSettings
from duetime.errors import Failed
from duetime.pipelines.features.base import FeatureStep
from duetime.pipelines.features.layout import Layout
from duetime.pipelines.step import Leg, Value


class Unfetched(Failed):
    """A check had blocked the request before this lookup ended, and has let it through this time."""


class NewlyNeeded(Failed):
    """A check had blocked the request before this lookup ended, and now waits for it."""


class Recalled(FeatureStep):
    def __init__(self, stage: str, settings: FeatureSettings) -> None:
        super().__init__(stage, settings, Layout(stage, settings, None).values)
        self._lack: type[Failed] = Unfetched

    def before_the_check(self) -> "Recalled":
        other = copy(self)
        other._lack = NewlyNeeded
        return other

    def bind(self, parts: Sequence[Value], may_leave_out: bool = False) -> None:
        """It has no keys to make."""

    def submit(self, request: Leg) -> None:
        if self.values and self.values[0].slot not in request.inputs:
            request.fail(self._lack("its features are not in the log"))
        else:
            request.answer({}, 0, 0)

    def cancel(self, request: Leg) -> None:
        """Its outcome comes at once."""

    time_out = cancel

    def tend(self) -> None:
        """It has no store."""
