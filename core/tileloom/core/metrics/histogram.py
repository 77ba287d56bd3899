"""Score histograms: small, mergeable, and exact enough for curves.

Scores are binned by the float bits of min(p, 1 - p), so bins are finest near 0 and 1, where a confident
model puts its scores. Low bits are dropped only as far as the number of bins demands: few distinct
scores are kept exactly, and the result does not depend on the order of merging.

Tied scores make one step of a curve, where other scores in a bin make a slope. So a score that fills much of an item,
such as a flat background's or a clipped map's, is also counted by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileloom.core.types import Array

FINE = 2**16
"""Bins enough to keep curve areas within 0.00001."""
_ONE = np.uint32(2 * 0x3F000000)
"""The key of a score of 1: twice the bits of 0.5."""
_HALF = 0x3F000000
"""The bits of 0.5. Up to there, a score's bits are its key."""
_LONG_BIN = 32
_CHUNK = 2**22
_TIE_PROBES, _LEAST_TIE = 4096, 4
"""A tie is found where it spans two of so many evenly spaced places in an item's sorted scores."""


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
    ties: "Histogram | None" = None
    """The large ties, whose counts are in the bins above too."""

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
        packed = scores.view(np.uint32) << 1  # This drops the sign of -0.
        packed |= truth
        packed.sort()
        keys = packed >> 1
        upper = keys[keys.searchsorted(np.uint32(_HALF), "right") :]
        upper[:] = to_keys(upper.view(np.float32))
        starts, lasts, dropped = _find_bins(keys, bins, 0)
        ties = _find_ties(packed, bins)
        packed &= 1
        positives = _sum_bins(packed.view(np.int32), starts, lasts).astype(np.int64)
        return cls(keys.take(starts), keys.take(lasts), lasts - starts - positives + 1, positives, dropped, ties)

    def mirrored(self) -> "Histogram":
        """The other class's histogram, where there are two."""
        low, high = _ONE - self.high[::-1], _ONE - self.low[::-1]
        ties = self.ties and self.ties.mirrored()
        return Histogram(low, high, self.positives[::-1], self.negatives[::-1], self.dropped_bits, ties)

    def with_ties_apart(self) -> tuple[Array, Array, Array]:
        """Negatives, positives and whether all scores are equal, for bins that are cut at each large tie.

        The rest of such a bin is taken to be spread evenly over its range.
        """
        tied, ties = self.low == self.high, self.ties
        if ties is None or not self.dropped_bits:
            return self.negatives, self.positives, tied
        at = self.low.searchsorted(ties.low, "right") - 1
        inside = np.flatnonzero((ties.low == ties.high) & ~tied[at])
        at = at[inside]
        passed = (ties.low[inside] - self.low[at]) / (self.high[at] - self.low[at])
        shares = passed - np.where(np.diff(at, prepend=-1), 0, np.roll(passed, 1))

        def cut(counts: Array, in_ties: Array) -> Array:
            rest = counts - np.bincount(at, in_ties, len(counts)).astype(float)
            below = rest[at] * shares
            rest -= np.bincount(at, below, len(counts))
            return np.insert(rest, at.repeat(2), np.column_stack([below, in_ties]).ravel())

        negatives, positives = cut(self.negatives, ties.negatives[inside]), cut(self.positives, ties.positives[inside])
        return negatives, positives, np.insert(tied, at.repeat(2), np.tile([False, True], len(at)))


def _find_ties(packed: Array, bins: int) -> Histogram | None:
    """For sorted values of a score's bits and then the truth's."""
    probes = packed[:: max(len(packed) // _TIE_PROBES, _LEAST_TIE)] >> 1
    repeated = probes[1:][probes[1:] == probes[:-1]]
    if not len(repeated):
        return None
    bits = np.unique(repeated)
    first, turn, end = (packed.searchsorted((bits << 1) + step) for step in range(3))
    keys = to_keys(bits.view(np.float32))
    return merge([Histogram(keys, keys, turn - first, end - turn)], bins)


def _find_bins(keys: Array, bins: int, dropped: int) -> tuple[Array, Array, int]:
    """Each bin's first and last place in sorted keys, after dropping as few more bits as leave at most so many."""
    changed = keys[1:] ^ keys[:-1]
    if np.count_nonzero(changed >= 1 << dropped) >= bins:  # Every change that is as large as this one must go.
        dropped = int(np.partition(changed, -bins)[-bins]).bit_length()
    is_edge = np.ones(len(keys) + 1, bool)
    np.greater_equal(changed, 1 << dropped, out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    return edges[:-1], edges[1:] - 1, dropped


def _sum_bins(counts: Array, starts: Array, lasts: Array) -> Array:
    if len(counts) > _LONG_BIN * len(starts):  # On short bins, this is several times slower.
        return np.add.reduceat(counts, starts, dtype=counts.dtype)
    sums = np.cumsum(counts, dtype=counts.dtype).take(lasts)
    sums[1:] -= sums[:-1]
    return sums


def merge(parts: Sequence[Histogram], bins: int = FINE) -> Histogram:
    parts = [part for part in parts if len(part.low)]
    if not parts:
        return Histogram.empty()

    def joined(field: str) -> Array:
        return np.concatenate([getattr(part, field) for part in parts]) if parts[1:] else getattr(parts[0], field)

    low, high, negatives, positives = map(joined, ("low", "high", "negatives", "positives"))
    if len(parts) > 1:
        order = np.argsort(low, kind="stable")
        # A part's bin lies within one of the result's, so the highest scores can be sorted by themselves.
        high.sort(kind="stable" if len(parts) == 2 else None)  # A stable sort is quick to join two sorted runs.
        low, negatives, positives = low.take(order), negatives.take(order), positives.take(order)
    starts, lasts, dropped = _find_bins(low, bins, max(part.dropped_bits for part in parts))
    negatives, positives = (_sum_bins(counts, starts, lasts) for counts in (negatives, positives))
    ties = [part.ties for part in parts if part.ties]
    return Histogram(
        low.take(starts), high.take(lasts), negatives, positives, dropped, merge(ties, bins) if ties else None
    )
