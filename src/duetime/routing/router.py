"""The places of one model, its ladder, and the clock and the dice that decide between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from duetime.request import Request, Taker
from duetime.routing.alarms import Alarms
from duetime.routing.choice import Place
from duetime.routing.hedging import Hedging
from duetime.tensors import Tensors


@dataclass(slots=True)
class Router:
    name: str
    clock_ns: Callable[[], int]
    random: Callable[[], float]
    alarms: Alarms
    local: Place | None = None
    upstreams: Sequence[Place] = ()
    fallback: Taker | None = None
    default: Callable[[Request], Tensors] | None = None
    cheapest: bool = False
    priority: int = 1
    """Of a request that names none."""
    is_bulk: Callable[[Request], bool] = lambda request: False
    may_leave: Callable[[], bool] = lambda: True
    """Asked before a backup, since a request can outlive the settings that it began with."""
    why_down: Callable[[], str] = lambda: "no place serves it"
    hedging: Hedging = field(default_factory=Hedging)

    @property
    def has_ladder(self) -> bool:
        return self.fallback is not None or self.default is not None
