"""The models of a node by name, and the state of those that do not serve."""

from collections.abc import Iterable

from duetime.errors import NotFound, Unavailable, quoted
from duetime.request import Answerer

MAX_LISTED = 20


class Catalog:
    def __init__(self, names: Iterable[str]) -> None:
        self._loading = set(names)
        self._serving: dict[str, Answerer] = {}
        self._broken: dict[str, str] = {}

    def add(self, model: Answerer) -> None:
        self._loading.discard(model.name)
        self._serving[model.name] = model

    def give_up(self, name: str, reason: str) -> None:
        self._loading.discard(name)
        self._broken[name] = reason

    def find(self, name: str, version: str | None) -> Answerer:
        model = self._serving.get(name)
        if model is None:
            if name in self._loading:
                raise Unavailable(f"model {name!r} is loading; retry shortly")
            if name in self._broken:
                raise Unavailable(f"model {name!r} did not load: {self._broken[name]}")
            names = ", ".join(map(repr, sorted({*self._serving, *self._loading})[:MAX_LISTED])) or "none"
            raise NotFound(f"no model {quoted(name)}; this node serves {names}")
        if version is not None and version != model.version:
            raise NotFound(
                f"model {name!r} has no version {quoted(version)}; it serves version {model.version}"
            )
        return model

    def model_not_ready_because(self, name: str, version: str | None = None) -> str | None:
        try:
            return None if self.find(name, version).ready else f"model {name!r} is restarting"
        except Unavailable as error:
            return str(error)

    def not_ready_because(self) -> str | None:
        """A model that never loaded does not hold the others back."""
        reasons = map(self.model_not_ready_because, [*self._loading, *self._serving])
        return next(filter(None, reasons), None)
