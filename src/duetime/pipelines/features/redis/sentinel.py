"""Lookups on whichever server the sentinels name as the primary.

Rules:
- They are asked every RETRY_S, since a primary that has been replaced may go on answering with old rows.
- Lookups go on without them for as long as the primary does.
"""

import asyncio
from typing import Any

from duetime.errors import quoted
from duetime.pipelines.features.redis.endpoints import Endpoint, announced
from duetime.pipelines.features.redis.guides import Guides
from duetime.pipelines.features.redis.handshake import Handshake
from duetime.pipelines.features.redis.link import CLOSED, UNOPENED, Link
from duetime.pipelines.features.redis.problems import Down, Misconfigured
from duetime.pipelines.features.redis.rows import packed
from duetime.pipelines.features.store import RETRY_S, Lookup


class Primary:
    def __init__(self, name: str, sentinels: list[Endpoint], handshake: Handshake) -> None:
        self.first_try: asyncio.Future[Down | None] = asyncio.get_running_loop().create_future()
        self._name, self._handshake = name, handshake
        self._sentinels = Guides("sentinel", sentinels, handshake)
        self._link: Link | None = None
        self._why_no_link = UNOPENED
        self._follower: asyncio.Task[None] | None = None

    @property
    def problem(self) -> str | None:
        if self._link is None:
            return self._why_no_link
        return self._link.problem and _of_primary(self._link, self._link.problem)

    def start(self) -> None:
        self._follower = asyncio.create_task(self._follow())

    def fetch(self, lookup: Lookup) -> None:
        if self._link is None or self._link.problem:
            lookup.lost(self.problem or UNOPENED)
        else:
            self._link.fetch(lookup)

    def doubt(self) -> None:
        if self._link is not None:
            self._link.doubt()

    def close(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
        self._sentinels.close()
        link, self._link, self._why_no_link = self._link, None, CLOSED
        if link is not None:
            link.close()

    async def _follow(self) -> None:
        self.first_try.set_result(await self._look())
        while True:
            await asyncio.sleep(RETRY_S)
            if self.problem:
                self._sentinels.pass_turn()
            await self._look()

    async def _look(self) -> Down | None:
        question = packed("SENTINEL", "get-master-addr-by-name", self._name)
        try:
            endpoint = await self._sentinels.ask(question, self._endpoint)
        except Down as down:
            self._why_no_link = str(down)
            return down
        if (old := self._link) is not None and old.endpoint == endpoint:
            return None
        self._link = link = Link(endpoint, self._handshake)
        link.start()
        if old is not None:
            old.close(heir=link)
        failure = await asyncio.shield(link.first_try)
        return failure and type(failure)(_of_primary(link, str(failure)))

    def _endpoint(self, reply: Any, sentinel: Endpoint) -> Endpoint:
        if reply is None:
            raise Misconfigured(f"knows no primary named {quoted(self._name)}; see SENTINEL MASTERS")
        host, port = reply
        return announced(host, port, sentinel)


def _of_primary(link: Link, problem: str) -> str:
    return f"has its primary at {link.endpoint}, which {problem}"
