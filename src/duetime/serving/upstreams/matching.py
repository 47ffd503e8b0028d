"""Which of an upstream's versions may answer for one of ours. This is pure.

Version numbers are each server's own: every single file is version 1. So digests decide where both sides have
one, and numbers only where one does not.
"""

from collections.abc import Sequence
from typing import NamedTuple

from duetime.protocol.between_nodes import Offer
from duetime.serving.refit import misfit
from duetime.tensors import Signature


class Match(NamedTuple):
    offer: Offer | None
    version: str = ""
    """To name in requests. With none, the upstream can change versions without failing any."""
    caveat: str = ""
    """Why there is no offer, or how it differs."""


def is_same(offer: Offer, version: str, digest: str) -> bool:
    return offer.digest == digest if digest and offer.digest else offer.version == version


def match(offers: Sequence[Offer], ours: Offer, signature: Signature, *, exact: bool, follows: bool) -> Match:
    """With `exact`, only the same version will do. A gateway `follows` each upstream's own choice."""
    offers = sorted(offers, key=lambda offer: not offer.stable)
    wanted = offers[:1] if follows else offers
    same = next((offer for offer in wanted if is_same(offer, ours.version, ours.digest)), None)
    if same is None and (exact or not offers[0].stable):
        return Match(None, caveat="has another version")
    offer = same or offers[0]
    if difference := misfit(offer.signature(), signature, is_fallback=False):
        return Match(None, caveat=f"has a model of that name that {difference}")
    if same is None:
        return Match(offer, caveat="has another version" * bool(ours.digest and offer.digest))
    return Match(offer, offer.version if exact or not offer.stable else "")
