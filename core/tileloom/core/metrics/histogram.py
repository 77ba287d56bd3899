"""Score histograms: small, mergeable, and exact enough for curves.

Scores are binned by the float bits of min(p, 1 - p), so bins are finest near 0 and 1, where a confident
model puts its scores. Low bits are dropped only as far as the number of bins demands: few distinct
scores are kept exactly, and the result does not depend on the order of merging.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileloom.core.types import Array

FINE = 2**16
"""Bins enough to keep curve areas within 0.00001."""
_ONE = np.uint32(2 * 0x3F000000)
"""The key of a score of 1: twice the bits of 0.5."""
_KEY_BITS = 31
_CHUNK = 2**22


def to_keys(scores: Array) -> Array:
    """31-bit whole numbers in the order of float32 scores within 0..1."""
    near = 1 - scores
    bits = np.abs(np.minimum(scores, near, out=near), out=near).view(np.uint32)
    # Multiplying is several times faster than np.where on scores in no order.
    keys: Array = bits << 1
    np.subtract(_ONE, keys, out=keys)
    keys *= scores > 0.5
    keys += bits
    return keys


def to_scores(keys: Array) -> Array:
    near = np.minimum(keys, _ONE - keys).view(np.float32)
    return np.where(keys > _ONE // 2, 1 - near, near)


@dataclass(frozen=True)
class Histogram:
    """The bins that are not empty, from the lowest score to the highest."""

    low: Array
    """The key of each bin's lowest score."""
    high: Array
    negatives: Array
    positives: Array
    dropped_bits: int = 0

    @classmethod
    def empty(cls) -> "Histogram":
        keys, counts = np.empty(0, np.uint32), np.empty(0, np.int64)
        return cls(keys, keys, counts, counts)

    @classmethod
    def of(cls, scores: Array, truth: Array, bins: int = FINE) -> "Histogram":
        """For float32 scores within 0..1, and whether each is a positive's; both of one dimension."""
        if not len(scores):
            return cls.empty()
        if len(scores) > _CHUNK:
            half = len(scores) // 2
            return merge([cls.of(scores[:half], truth[:half], bins), cls.of(scores[half:], truth[half:], bins)], bins)
        packed = to_keys(scores)
        packed <<= 1
        packed |= truth
        packed.sort()
        keys = packed >> 1
        starts, dropped = _find_bins(keys, bins, 0)
        ends = np.append(starts[1:], len(keys))
        packed &= 1
        positives = _sum_bins(packed.view(np.int32), ends).astype(np.int64)
        return cls(keys.take(starts), keys.take(ends - 1), ends - starts - positives, positives, dropped)

    def mirrored(self) -> "Histogram":
        """The other class's histogram, where there are two."""
        low, high = _ONE - self.high[::-1], _ONE - self.low[::-1]
        return Histogram(low, high, self.positives[::-1], self.negatives[::-1], self.dropped_bits)


def _find_bins(keys: Array, bins: int, dropped: int) -> tuple[Array, int]:
    """Where bins start in sorted keys, after dropping as few more bits as leave at most so many."""
    changed = keys[1:] ^ keys[:-1]

    def fits(bits: int) -> bool:
        return bool(np.count_nonzero(changed >= 1 << bits) < bins)

    if not fits(dropped):
        dropped = bisect_left(range(_KEY_BITS), True, dropped + 1, key=fits)
    return np.append(0, np.flatnonzero(changed >= 1 << dropped) + 1), dropped


def _sum_bins(counts: Array, ends: Array) -> Array:
    """As np.add.reduceat, which is several times slower on short bins."""
    return np.diff(np.cumsum(counts, dtype=counts.dtype).take(ends - 1), prepend=0)


def merge(parts: Sequence[Histogram], bins: int = FINE) -> Histogram:
    low = np.concatenate([part.low for part in parts])
    if not len(low):
        return Histogram.empty()
    order = np.argsort(low, kind="stable") if len(parts) > 1 else slice(None)
    low = low[order]
    starts, dropped = _find_bins(low, bins, max(part.dropped_bits for part in parts))
    ends = np.append(starts[1:], len(low))

    def ordered(field: str) -> Array:
        values: Array = np.concatenate([getattr(part, field) for part in parts])[order]
        return values

    high = (np.maximum.accumulate(ordered("high")) if len(parts) > 1 else parts[0].high).take(ends - 1)
    negatives, positives = (_sum_bins(ordered(field), ends) for field in ("negatives", "positives"))
    return Histogram(low.take(starts), high, negatives, positives, dropped)
