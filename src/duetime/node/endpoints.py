"""The handlers that HTTP and gRPC share. A front end only translates."""

from collections import Counter
from collections.abc import Collection
from typing import Any
from urllib.parse import quote

from duetime.errors import Invalid, RequestError, Unavailable, quoted
from duetime.metrics.meter import Meter
from duetime.metrics.statistics import model_statistics
from duetime.node.access import Access
from duetime.node.catalog import Catalog, Headers
from duetime.node.orders import Control
from duetime.node.tracing import Tracer
from duetime.protocol.metadata import SERVER_METADATA, model_config, model_metadata
from duetime.scheduling.work import NEVER
from duetime.serving.version import Version

_DRAINING = "the node is draining"


class Endpoints:
    def __init__(
        self,
        node_name: str,
        catalog: Catalog,
        control: Control,
        access: Access,
        strays: Counter[str],
        tracer: Tracer | None,
    ) -> None:
        self.served_by = quote(node_name, safe=" :/@")
        self.catalog = catalog
        self.control = control
        self.access = access
        self.tracer = tracer
        self.draining_since_ns: int | None = None
        self._strays = strays

    def authorize(self, headers: Headers, *, admin: bool = False) -> None:
        try:
            self.access.check(headers, admin=admin)
        except RequestError as error:
            self._strays[error.code] += 1
            raise

    def find(self, name: str, version: str | None, headers: Headers, arrival_ns: int = NEVER) -> Version:
        """The version that takes an infer request. Submit to it before the event loop runs again."""
        try:
            if self.draining_since_ns is not None and arrival_ns > self.draining_since_ns:
                raise Unavailable(f"{_DRAINING}; send the request to another")
            model = self.catalog.model(name)
            return model.choose(headers) if model.varies and not version else model.get(version or None)
        except RequestError as error:
            self._strays[error.code] += 1
            raise

    def server_metadata(self) -> dict[str, Any]:
        return SERVER_METADATA

    def model_metadata(self, name: str, version: str | None) -> dict[str, Any]:
        model = self.catalog.model(name)
        served = model.get(version or None)
        return model_metadata(served.model, [version] if version else sorted(model.versions, key=int))

    def model_config(self, name: str, version: str | None) -> dict[str, Any]:
        model = self.catalog.model(name)
        served = model.get(version or None)
        first = served.instances[0]
        return model_config(
            served.model,
            served.found.settings,
            model.arrangement.traffic.versions,
            batches=first.batches,
            instances=len(served.instances),
            on_gpu=first.on_gpu,
        )

    async def not_ready_because(self) -> str | None:
        if self.draining_since_ns is not None:
            return _DRAINING
        try:
            troubles = await self.control.troubles()
        except Unavailable as error:
            return str(error)
        return troubles.get("") or next(iter(troubles.values()), None)

    async def model_not_ready_because(self, name: str, version: str | None) -> str | None:
        try:
            model = self.catalog.model(name)
            is_ready = model.get(version or None).model.ready
            if self.draining_since_ns is not None:
                return _DRAINING
            return (await self.control.troubles()).get(name) if is_ready else f"model {name!r} is restarting"
        except Unavailable as error:
            return str(error)

    async def statistics(self, name: str | None, version: str | None) -> dict[str, Any]:
        if name:
            self.catalog.model(name).get(version or None)
        meters = (await self.control.report()).meters
        keys = [
            (entry.name, entry.version)
            for entry in await self.control.index()
            if entry.state == "READY"
            and entry.name == (name or entry.name)
            and entry.version == (version or entry.version)
        ]
        return {"model_stats": [model_statistics(key, meters.get(key) or Meter()) for key in keys]}

    async def index(self, *, ready_only: bool) -> list[dict[str, str]]:
        return [
            {"name": entry.name, "version": entry.version, "state": entry.state, "reason": entry.reason}
            for entry in await self.control.index()
            if entry.state == "READY" or not ready_only
        ]

    async def load(self, name: str, parameters: Collection[str]) -> None:
        for parameter in parameters:
            if parameter == "config" or parameter.startswith("file:"):
                raise Invalid(
                    f"parameter {quoted(parameter)}: a load request cannot carry files or a configuration; "
                    "put them in the model's folder"
                )
        if self.draining_since_ns is not None:
            raise Unavailable(_DRAINING)
        await self.control.load(name)

    async def unload(self, name: str) -> None:
        await self.control.unload(name)
