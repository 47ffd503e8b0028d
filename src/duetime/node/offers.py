"""What this node tells those that have it as an upstream: what it serves, and how busy each model is."""

import hashlib
from time import monotonic_ns

import msgspec

from duetime.node.switchboard import Switchboard
from duetime.protocol.between_nodes import Offer, Offers, ports
from duetime.request import Backlog
from duetime.serving.upstreams.matching import is_same
from duetime.serving.version import Target

FRESH_NS = 10_000_000  # a thousand edges may be asking


class Shopfront:
    def __init__(self, switchboard: Switchboard, workers: int) -> None:
        self._switchboard = switchboard
        self._workers = workers
        self._listed: list[tuple[Offer, Target]] | None = None
        self._edition = ""
        self._brief, self._brief_until_ns = b"", 0
        switchboard.on_change.append(self._forget)

    def backlog(self, target: Target) -> Backlog:
        """The asker's next requests are spread over all the workers."""
        backlog = target.model.backlog(monotonic_ns())
        return backlog if self._workers == 1 else backlog._replace(each_ns=backlog.each_ns // self._workers)

    def reply(self, edition: bytes | None, *, draining: bool) -> bytes:
        if self._listed is None:
            self._listed = self._list()
            self._edition = hashlib.sha256(msgspec.json.encode([o for o, _ in self._listed])).hexdigest()[:16]
        is_known = edition == self._edition.encode() and not draining
        if is_known and monotonic_ns() < self._brief_until_ns:
            return self._brief
        backlogs = [
            self.backlog(target) if self._is_ready(offer, target) else None for offer, target in self._listed
        ]
        offers = None if is_known else [offer for offer, _ in self._listed]
        node = self._switchboard.network.node_id
        body = msgspec.json.encode(Offers(node, self._edition, backlogs, offers, draining))
        if is_known:
            self._brief, self._brief_until_ns = body, monotonic_ns() + FRESH_NS
        return body

    def _forget(self) -> None:
        self._listed, self._brief_until_ns = None, 0

    def _list(self) -> list[tuple[Offer, Target]]:
        board, catalog, listed = self._switchboard, self._switchboard.catalog, []
        for name in catalog.names():
            model = catalog.model(name)
            for version, held in model.versions.items():
                is_stable = version == model.arrangement.stable
                listed.append(self._offer(board.find(name, None) if is_stable else held, is_stable, hops=1))
        listed += [
            self._offer(each, True, hops=1) for each in board.pipelines.values() if isinstance(each, Target)
        ]
        # Not those of a further gateway: two that list each other would keep a model alive for ever.
        for target, is_stable in board.gateways():
            nearest = board.nearest_offers(target.model.name)
            if any(is_same(offer, target.model.version, target.digest) for _, offer in nearest):
                listed.append(self._offer(target, is_stable, hops=2))
        return listed

    def _is_ready(self, offer: Offer, target: Target) -> bool:
        """A further gateway does not count: it is too far for the asker, and may be counting on this one."""
        if offer.hops == 1:
            return target.model.ready
        nearest = self._switchboard.nearest_offers(offer.name)
        return any(each.problem is None and each.standing(offer.name).ready for each, _ in nearest)

    def _offer(self, target: Target, is_stable: bool, hops: int) -> tuple[Offer, Target]:
        model, traffic = target.model, self._switchboard.policy(target.model.name).traffic
        tensors = ports(model.signature.inputs), ports(model.signature.outputs)
        degrades = bool(traffic.fallback or traffic.default)
        facts = (is_stable, target.digest, model.platform, *tensors, model.budget_ns, hops, degrades)
        return Offer(model.name, model.version, *facts, model.signature.batch_axis), target
