"""Several instances of one version, each on its own cores or GPU, that answer as one."""

from collections.abc import Sequence
from time import monotonic_ns

from duetime.errors import Refused, RequestError, TooSlow, Unavailable
from duetime.request import Backlog, Forecast, Request
from duetime.serving.model import ServedModel


class Instances:
    def __init__(self, instances: Sequence[ServedModel]) -> None:
        first = instances[0]
        self.name, self.version, self.platform = first.name, first.version, first.platform
        self.signature, self.budget_ns = first.signature, first.budget_ns
        self._instances = instances

    @property
    def ready(self) -> bool:
        return any(instance.ready for instance in self._instances)

    def turn_away(self, arrival_ns: int, budget_ns: int) -> RequestError | None:
        for instance in self._instances:
            if (refusal := instance.turn_away(arrival_ns, budget_ns)) is None:
                return None
        return refusal

    def forecast(self, now_ns: int, request: Request) -> Forecast:
        return min(instance.forecast(now_ns, request) for instance in self._usable())

    def backlog(self, now_ns: int) -> Backlog:
        usable = self._usable()
        least = min(instance.backlog(now_ns) for instance in usable)
        return least._replace(each_ns=least.each_ns // len(usable))

    def submit(self, request: Request) -> None:
        """Offer it to each in turn, starting with the one that will be free first."""
        now_ns = monotonic_ns()
        worst: RequestError | None = None
        # Work that is due later is not ahead of it, but would be held up while another instance stood idle.
        for instance in sorted(
            self._instances,
            key=lambda each: (not each.ready, each.forecast(now_ns, request).ahead_ns, each.queued),
        ):
            if (error := instance.admit(request)) is None:
                return
            worst = worst or error
            if isinstance(error, TooSlow) or not isinstance(error, Refused | Unavailable):
                break
        assert worst is not None
        request.fail(worst)

    def cancel(self, request: Request) -> None:
        for instance in self._instances:
            if instance.holds(request):
                instance.cancel(request)

    def _usable(self) -> Sequence[ServedModel]:
        return [instance for instance in self._instances if instance.ready] or self._instances
