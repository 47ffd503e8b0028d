"""One loaded version of a model in a worker: what answers for it, and what is counted of it."""

import asyncio
from collections.abc import Callable, Sequence

from duetime.metrics.load import Demand
from duetime.metrics.meter import Meter
from duetime.request import Answerer, Request
from duetime.runtimes.sources import FoundModel
from duetime.serving.instances import Instances
from duetime.serving.model import ServedModel
from duetime.tensors import Tensors

_DEMANDING = ("on_time", "late", "refused", "expired")


class Version:
    def __init__(
        self, found: FoundModel, instances: Sequence[ServedModel], meter: Meter, sample: Tensors | None
    ) -> None:
        self.found = found
        self.instances = instances
        self.model: Answerer = instances[0] if len(instances) == 1 else Instances(instances)
        self.meter = meter
        self.witness = sample
        """The last inputs that it answered, with which to try the version that replaces it."""
        self.shadow: Callable[[Request, Tensors], None] | None = None
        """Is shown every answer."""
        self._offered = self._count_offered()

    @property
    def queued(self) -> int:
        return sum(instance.queued for instance in self.instances)

    def demand(self) -> Demand:
        """Since the last call."""
        before, self._offered = self._offered, self._count_offered()
        first, count = self.instances[0], len(self.instances)
        run_ns = (self._offered - before) * first.least_cost_ns()
        device = first.dispatcher
        share = 1 / count if first.on_gpu else first.cores / device.cores
        return Demand(id(self), run_ns, device.name, share, count, first.ran_inline)

    async def retire(self) -> None:
        """Wait for the work in hand, then leave the scheduler. It must get no new request."""
        while any(instance.busy for instance in self.instances):
            await asyncio.sleep(0.01)
        for instance in self.instances:
            instance.leave()

    def close(self) -> None:
        """Blocks while the model's memory is freed."""
        for instance in self.instances:
            instance.close()

    def _count_offered(self) -> int:
        return sum(self.meter.outcomes[outcome] for outcome in _DEMANDING) - self.meter.hopeless
