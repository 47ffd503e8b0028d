"""Finds the rows of many keys at once, in a fixed number of NumPy calls.

It is a perfect hash. One multiplier sends a key to a bucket, and that bucket's own multiplier sends it to a
slot that no other key of the table has. A binary search would miss the cache ten times for each key.

A lone integer is its own hash. Any other key is a row of 32-bit words, which are mixed into one. The key that
is found is always compared with the one that was sought.
"""

from collections.abc import Sequence

import numpy as np

from duetime.pipelines.features.table.order import FIRST_ROW
from duetime.tensors import Tensor, Tensors

WORD = 4
MAX_TRIES = 1000
MAX_BUCKET = 16
MAX_MEAN_BUCKET = 6  # as a key sees it. Chance gives up to 3.


class Duplicate(Exception):
    """Its arguments are the positions of two keys that are the same."""


def key_words(parts: Sequence[Tensor], widths: Sequence[int]) -> Tensor:
    """Each part has one axis. `widths` are in bytes, and 0 for an integer. A longer text is cut."""
    if len(parts) == 1 and not widths[0]:
        return parts[0].astype(np.uint64)
    columns = []
    for part, width in zip(parts, widths, strict=True):
        if width:  # the length tells a text from one that was cut, or that ends in zero bytes
            columns.append(np.fromiter(map(len, part.tolist()), np.uint32, len(part)))
        columns.append(part.astype(f"S{width}" if width else np.uint64))
    return np.concatenate([column[:, None].view(np.uint32) for column in columns], axis=1)


class Index:
    def __init__(self, arrays: Tensors) -> None:
        self._keys, self._slots, self._multipliers = arrays["keys"], arrays["slots"], arrays["multipliers"]
        self._first, self._salt = arrays["first"].reshape(()), arrays["salt"].reshape(())
        self._mixers = arrays["mixers"]
        self._bucket_shift, self._slot_shift = _shift(self._multipliers), _shift(self._slots)

    def find(self, words: Tensor) -> Tensor:
        """The row of each key, or UNKNOWN_ROW, which is 0."""
        hashes: Tensor = (words if words.ndim == 1 else words @ self._mixers) ^ self._salt
        spots = hashes * self._first
        spots >>= self._bucket_shift
        spots = self._multipliers.take(spots.view(np.int64))
        spots *= hashes
        spots >>= self._slot_shift
        rows: Tensor = self._slots.take(spots.view(np.int64)).astype(np.intp)
        differs = self._keys.take(rows, 0) != words
        rows[differs if words.ndim == 1 else differs.any(1)] = 0
        return rows


def build_index(words: Tensor, random: np.random.Generator) -> Tensors:
    """The arrays of an `Index`. Raises Duplicate."""
    mixers, hashes = _distinct_hashes(words, random)
    keys = np.concatenate([np.zeros((FIRST_ROW, *words.shape[1:]), words.dtype), words])
    for _ in range(MAX_TRIES):
        salt = random.integers(2**64, size=1, dtype=np.uint64)  # no multiplier could move a hash of 0
        if placed := _place(hashes ^ salt, random):
            return {"keys": keys, "mixers": mixers, "salt": salt, **placed}
    raise AssertionError("about every second try works, whatever the keys")


def _place(hashes: Tensor, random: np.random.Generator) -> Tensors | None:
    """None after bad luck."""
    first, multipliers = _odd(random, 1), np.zeros(_power_of_two(len(hashes) / 2), np.uint64)
    slots = np.zeros(_power_of_two(len(hashes) * 1.5), np.int32)
    buckets = (hashes * first >> _shift(multipliers)).view(np.int64)
    sizes = np.bincount(buckets, minlength=len(multipliers))
    if sizes.max() > MAX_BUCKET or sizes @ sizes > MAX_MEAN_BUCKET * len(hashes):
        return None
    by_bucket, starts = np.argsort(buckets), np.cumsum(sizes) - sizes
    for size in range(sizes.max(), 0, -1):  # large buckets first, while most slots are free
        waiting = np.flatnonzero(sizes == size)
        members = by_bucket[starts[waiting, None] + np.arange(size)]
        for _ in range(MAX_TRIES):
            multipliers[waiting] = tried = _odd(random, len(waiting))
            spots = (hashes[members] * tried[:, None] >> _shift(slots)).view(np.int64)
            lost = ~_claim(slots, spots, members + FIRST_ROW)
            waiting, members = waiting[lost], members[lost]
            if not len(waiting):
                break
        else:
            return None
    return {"first": first, "multipliers": multipliers, "slots": slots}


def _distinct_hashes(words: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    while True:
        mixers = _odd(random, words[:1].size)
        hashes = words if words.ndim == 1 else words @ mixers
        ranked = np.argsort(hashes, kind="stable")
        if not len(ties := np.flatnonzero(hashes[ranked[1:]] == hashes[ranked[:-1]])):
            return mixers, hashes
        earliest = ties[ranked[ties + 1].argmin()]
        one, other = ranked[earliest : earliest + 2].tolist()
        if np.array_equal(words[one], words[other]):
            raise Duplicate(one, other)


def _claim(slots: Tensor, spots: Tensor, rows: Tensor) -> Tensor:
    """Each bucket gets all of its spots, or none. Returns which did."""
    is_free = ~slots[spots].any(axis=1)
    slots[spots[is_free]] = rows[is_free]
    holds = slots[spots] == rows
    has_won: Tensor = holds.all(axis=1)
    slots[spots[holds & ~has_won[:, None]]] = 0
    return has_won


def _odd(random: np.random.Generator, count: int) -> Tensor:
    return random.integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _power_of_two(least: float) -> int:
    return 1 << max(int(least).bit_length(), 4)


def _shift(table: Tensor) -> Tensor:
    """What leaves the top bits of a product as a place in `table`."""
    return np.array(65 - len(table).bit_length(), np.uint64)
