"""Which version takes a request that names none."""

from collections.abc import Callable, Container, Mapping
from hashlib import blake2b
from itertools import accumulate


class Split:
    """Canaries take the start of the line from 0 to 1, and the stable version the rest.

    A sticky key always falls on the same point, on any node. So raising a canary's share only adds callers.
    """

    def __init__(
        self,
        model: str,
        stable: str,
        canary: Mapping[str, float],
        serving: Container[str],
        random: Callable[[], float],
    ) -> None:
        versions = sorted(canary, key=int, reverse=True)
        ends = accumulate(canary[version] for version in versions)
        self._ends = [
            (end, version if version in serving else stable)
            for end, version in zip(ends, versions, strict=True)
            if canary[version]
        ]
        self.stable = stable
        self.varies = any(version != stable for _, version in self._ends)
        self._salt = model.encode() + b"\0"  # or the same callers would try every model's canary
        self._random = random

    def choose(self, sticky_key: bytes | None) -> str:
        if sticky_key:
            point = int.from_bytes(blake2b(self._salt + sticky_key, digest_size=6).digest(), "big") / 2**48
        else:
            point = self._random()
        for end, version in self._ends:
            if point < end:
                return version
        return self.stable


def shares(stable: str | None, canary: Mapping[str, float], serving: Container[str]) -> dict[str, float]:
    taken = {version: share for version, share in canary.items() if version in serving and version != stable}
    return taken if stable is None else taken | {stable: max(1 - sum(taken.values()), 0)}
