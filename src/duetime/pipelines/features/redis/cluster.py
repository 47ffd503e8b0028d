"""Lookups on a cluster, with a link to each node that serves slots.

Rules:
- A node that is down costs only its own keys: their rows are unreadable, and a lookup with no others is lost.
- The cluster has a `problem` only when no node is left.
- MOVED corrects one slot at once. ASK corrects nothing, as the slot's other keys may not have moved yet.
- The whole map is read every RETRY_S while a node is down or slots move, and otherwise every REFRESH_NS.
"""

import asyncio
from binascii import crc_hqx
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any

from duetime.pipelines.features.redis.endpoints import Endpoint, announced
from duetime.pipelines.features.redis.guides import Guides
from duetime.pipelines.features.redis.handshake import Handshake
from duetime.pipelines.features.redis.link import CLOSED, UNOPENED, Link
from duetime.pipelines.features.redis.problems import Down, Misconfigured
from duetime.pipelines.features.redis.rows import UNSERVED, Redirect, packed
from duetime.pipelines.features.store import RETRY_S, Lookup, Row, Unreadable

SLOTS = 2**14
MAX_NODES = 1024
MAX_REDIRECTS = 5  # for one key
REFRESH_NS = 5 * 10**9

_ASTRAY = Unreadable("the cluster's nodes do not lead to the key; check them with redis-cli --cluster check")

_Range = tuple[int, int, list[Endpoint]]
"""The first slot, the one after the last, and the nodes that hold them, with the primary first."""


def slot_of(key: bytes) -> int:
    if (start := key.find(b"{") + 1) and (end := key.find(b"}", start)) > start:
        key = key[start:end]
    return crc_hqx(key, 0) % SLOTS


class Cluster:
    def __init__(self, seeds: list[Endpoint], handshake: Handshake) -> None:
        self.first_try: asyncio.Future[Down | None] = asyncio.get_running_loop().create_future()
        self._handshake, self._guides = handshake, Guides("node", seeds, handshake)
        self._links: dict[Endpoint, Link] = {}
        self._owners: list[Link | None] = [None] * SLOTS
        self._why_no_links = UNOPENED
        self._refresh_ns = 0
        self._follower: asyncio.Task[None] | None = None

    @property
    def problem(self) -> str | None:
        for link in self._links.values():
            if link.problem is None:
                return None
        first = next(iter(self._links.values()), None)
        return f"has no node that will do: {first.endpoint} {first.problem}" if first else self._why_no_links

    def start(self) -> None:
        self._follower = asyncio.create_task(self._follow())

    def fetch(self, lookup: Lookup) -> None:
        if not self._links:
            lookup.lost(self._why_no_links)
            return
        whole = _Whole(lookup)
        places: dict[Link | None, list[int]] = {}
        for place, key in enumerate(whole.keys):
            places.setdefault(self._owners[slot_of(key)], []).append(place)
        for link, its_places in places.items():
            if link is None:
                self._refresh_ns = 0
                whole.fail(its_places, "has slots that no node serves; see CLUSTER NODES", UNSERVED)
            else:
                link.fetch(_Part(self, link, whole, its_places, 0))

    def doubt(self) -> None:
        for link in self._links.values():
            link.doubt()

    def close(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
        self._guides.close()
        links, self._links, self._why_no_links = self._links, {}, CLOSED
        for link in links.values():
            link.close()

    def redirect(self, part: "_Part", place: int, redirect: Redirect) -> None:
        host, _, port = redirect.address.encode(errors="replace").rpartition(b":")
        try:
            endpoint = announced(host.strip(b"[]"), port, part.link.endpoint)
        except ValueError:
            endpoint = None
        if endpoint is None or part.redirects >= MAX_REDIRECTS or (link := self._link(endpoint)) is None:
            part.whole.rows[place] = _ASTRAY
            part.whole.count(1)
            return
        if redirect.is_lasting:
            self._owners[slot_of(part.whole.keys[place])], self._refresh_ns = link, 0
        link.fetch(_Part(self, link, part.whole, [place], part.redirects + 1), not redirect.is_lasting)

    def _link(self, endpoint: Endpoint) -> Link | None:
        if endpoint not in self._links and len(self._links) < MAX_NODES and self._why_no_links != CLOSED:
            self._links[endpoint] = Link(endpoint, self._handshake)
            self._links[endpoint].start()
        return self._links.get(endpoint)

    async def _follow(self) -> None:
        failure = await self._refresh()
        for link in list(self._links.values()):
            if isinstance(refused := await asyncio.shield(link.first_try), Misconfigured):
                failure = Misconfigured(_of_node(link, str(refused)))
                break
        self.first_try.set_result(failure)
        while True:
            await asyncio.sleep(RETRY_S)
            if is_ailing := any(link.problem for link in self._links.values()):
                self._guides.pass_turn()
            if is_ailing or monotonic_ns() >= self._refresh_ns:
                await self._refresh()

    async def _refresh(self) -> Down | None:
        try:
            ranges = await self._guides.ask(packed("CLUSTER", "SLOTS"), _ranges)
        except Down as down:
            self._why_no_links = str(down)
            return down
        self._guides.learn([node for _, _, nodes in ranges for node in nodes][:MAX_NODES])
        self._owners, self._refresh_ns = [None] * SLOTS, monotonic_ns() + REFRESH_NS
        for start, end, nodes in ranges:
            self._owners[start:end] = [self._link(nodes[0])] * (end - start)
        primaries = {nodes[0] for _, _, nodes in ranges}
        for link in [link for endpoint, link in self._links.items() if endpoint not in primaries]:
            if link.problem or not link.waiting_keys:  # or else it may be taking over its first slot
                self._links.pop(link.endpoint, None)
                link.close()
        return None


def _ranges(reply: Any, teller: Endpoint) -> list[_Range]:
    ranges = []
    for first, last, *nodes in reply:
        if not (isinstance(first, int) and isinstance(last, int) and 0 <= first <= last < SLOTS and nodes):
            raise ValueError("not a range of slots")
        if nodes[0][:1] != [b"?"]:  # which a node gives for another whose name it does not know
            endpoints = [announced(host, port, teller) for host, port, *_ in nodes if host != b"?"]
            ranges.append((first, last + 1, endpoints))
    if not ranges:
        raise Down("knows of no node that serves slots; see CLUSTER NODES")
    return ranges


def _of_node(link: Link, problem: str) -> str:
    return f"has a node at {link.endpoint}, which {problem}"


class _Whole:
    """Gathers the rows of a lookup."""

    __slots__ = ("_failed", "_left", "keys", "lookup", "rows")

    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self.keys: Sequence[Any] = lookup.keys
        self.rows: list[Row] = [None] * len(self.keys)
        self._left, self._failed = len(self.keys), 0

    def count(self, rows: int) -> None:
        self._left -= rows
        if not self._left and self.lookup.is_wanted:
            self.lookup.found(self.rows)

    def fail(self, places: list[int], problem: str, row: Unreadable) -> None:
        self._failed += len(places)
        if self._failed == len(self.rows):
            self.lookup.lost(problem)
            return
        for place in places:
            self.rows[place] = row
        self.count(len(places))


class _Part:
    """A lookup of those keys that one node is thought to have."""

    __slots__ = ("_cluster", "_places", "keys", "link", "redirects", "whole")

    def __init__(
        self, cluster: Cluster, link: Link, whole: _Whole, places: list[int], redirects: int
    ) -> None:
        self._cluster, self._places = cluster, places
        self.link, self.whole, self.redirects = link, whole, redirects
        self.keys = whole.keys if len(places) == len(whole.keys) else [whole.keys[place] for place in places]

    @property
    def is_wanted(self) -> bool:
        return self.whole.lookup.is_wanted

    def found(self, rows: Sequence[Row]) -> None:
        for place, row in zip(self._places, rows, strict=True):
            if type(row) is Redirect:
                self._cluster.redirect(self, place, row)
            else:
                self.whole.rows[place] = row
                self.whole.count(1)

    def lost(self, problem: str) -> None:
        problem = _of_node(self.link, problem)
        self.whole.fail(self._places, problem, Unreadable(f"the cluster {problem}", is_outage=True))
