"""Redis or Valkey as a feature store."""

import asyncio

from duetime.config.pipeline_settings import FeatureSettings, RedisSettings
from duetime.errors import SetupError, quoted
from duetime.pipelines.features.redis.cluster import Cluster
from duetime.pipelines.features.redis.endpoints import read_urls
from duetime.pipelines.features.redis.handshake import Handshake
from duetime.pipelines.features.redis.link import Link
from duetime.pipelines.features.redis.problems import Misconfigured
from duetime.pipelines.features.redis.sentinel import Primary
from duetime.pipelines.features.store import Lookup

OPEN_S = 4


class RedisStore:
    def __init__(self, settings: FeatureSettings) -> None:
        store = settings.store
        assert isinstance(store, RedisSettings)
        endpoints, database, tls = read_urls(store)
        handshake = Handshake(settings, store, database, tls)
        product = "Valkey" if store.urls[0].strip().lower().startswith("valkey") else "Redis"
        self._servers: Link | Primary | Cluster
        if store.sentinel:
            self.title = f"{product} {quoted(store.sentinel)}"
            self._servers = Primary(store.sentinel, endpoints, handshake)
        elif store.cluster:
            self.title = f"{product} cluster at {endpoints[0]}"
            self._servers = Cluster(endpoints, handshake)
        else:
            self.title = f"{product} at {endpoints[0]}"
            self._servers = Link(endpoints[0], handshake)
        self._may_start = True

    @property
    def problem(self) -> str | None:
        return self._servers.problem

    async def open(self, *, forgiving: bool = False) -> None:
        if not self._may_start:
            return
        self._may_start = False
        self._servers.start()
        done, _ = await asyncio.wait([self._servers.first_try], timeout=OPEN_S)
        if done and not forgiving and isinstance(failure := done.pop().result(), Misconfigured):
            self.close()
            raise SetupError(f"{self.title} {failure}")

    def fetch(self, lookup: Lookup) -> None:
        self._servers.fetch(lookup)

    def overdue(self, lookup: Lookup) -> None:
        self._servers.doubt()

    def close(self) -> None:
        self._may_start = False
        self._servers.close()
