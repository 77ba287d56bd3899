"""Verification: how well scores tell the same identity (genuine) from another (impostor).

A score at or above the threshold is accepted. FAR is the share of impostors accepted, and FRR the
share of genuine comparisons rejected.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.core.metrics.confusion import ratio
from tileloom.core.metrics.curves import areas, sweep, thin
from tileloom.core.metrics.histogram import Histogram, merge, to_scores
from tileloom.core.types import Array

_FARS = (0.01, 0.001)
_RANKS = 20
_BARS = 60
_BLOCK_VALUES = 2**22
_BINS = 2**18


@dataclass(frozen=True)
class Comparisons:
    histogram: Histogram
    """Genuine comparisons are its positives."""
    ranks: Array
    """For each item, the place of its own identity among all, from 1; 0 if it has no other picture."""
    lowest: float = 0
    """The score that the histogram's 0 stands for."""


def _ranks(by_class: Array, ids: Array) -> Array:
    own = by_class[np.arange(len(ids)), ids]
    # A tie counts against the item, so that features which are all alike do not come out first.
    return np.where(own < 0, 0, (by_class >= own[:, None]).sum(axis=1))


def against_classes(matches: Array, truth: Array) -> Comparisons:
    """From each item's score for each class, within 0..1."""
    return Comparisons(Histogram.of(matches.ravel(), truth.ravel(), _BINS), _ranks(matches, truth.argmax(axis=1)))


def _compare_block(unit: Array, ids: Array, start: int, stop: int) -> Comparisons:
    """Some rows of all pairs, by cosine. Vectors have length 1, and identities are numbered from 0."""
    scores = unit[start:stop] @ unit.T
    scores += 1
    scores /= 2
    np.clip(scores, 0, 1, out=scores)
    rows = np.arange(start, start + len(scores))
    later = np.arange(start, len(unit)) > rows[:, None]
    histogram = Histogram.of(scores[:, start:][later], (ids[rows, None] == ids[start:])[later], _BINS)
    scores[rows - start, rows] = -1
    order = np.argsort(ids, kind="stable")
    starts = np.searchsorted(ids[order], np.arange(ids.max() + 1))
    return Comparisons(histogram, _ranks(np.maximum.reduceat(scores[:, order], starts, axis=1), ids[rows]), -1)


def all_pairs(unit: Array, ids: Array, check: Callable[[], None]) -> Comparisons:
    """Every pair of vectors, some rows at a time. `check` is called between those, and may raise to stop."""
    total, ranks = Histogram.empty(), [np.empty(0, int)]
    rows = max(1, _BLOCK_VALUES // max(len(unit), 1))
    for start in range(0, len(unit), rows):
        check()
        block = _compare_block(unit, ids, start, start + rows)
        total = merge([total, block.histogram], _BINS)
        ranks.append(block.ranks)
    return Comparisons(total, np.concatenate(ranks), -1)


def listed_pairs(unit: Array, pairs: Sequence[tuple[int, int, bool]]) -> Comparisons:
    """The cosines of these pairs of rows, each with whether it is genuine."""
    cosines = np.array([unit[first] @ unit[second] for first, second, _ in pairs], np.float32)
    histogram = Histogram.of(np.clip((cosines + 1) / 2, 0, 1), np.array([same for *_, same in pairs], bool), _BINS)
    return Comparisons(histogram, np.zeros(len(unit), int), -1)


def summarize(comparisons: Comparisons) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The metrics, and the counts and curves behind them if there are both kinds of comparison."""
    histogram, ranks = comparisons.histogram, comparisons.ranks[comparisons.ranks > 0]
    genuine, impostors = histogram.positives.sum(), histogram.negatives.sum()
    names = ["eer", "eer_threshold", *(f"frr_at_far_{far}" for far in _FARS), "rank_1", "rank_5", "roc_auc"]
    metrics: dict[str, Any] = dict.fromkeys(names)
    if not genuine or not impostors:
        return metrics, None

    def scale(scores: Array) -> Array:
        return comparisons.lowest + (1 - comparisons.lowest) * scores.astype(np.float64)

    thresholds, accepted, intruders = sweep(histogram)
    # The first point accepts nothing.
    thresholds = scale(np.append(np.nextafter(to_scores(histogram.high[-1:]), np.float32(2)), thresholds))
    far, frr = np.append(0, intruders / impostors), np.append(1, 1 - accepted / genuine)
    by_rank = ratio(np.bincount(ranks, minlength=_RANKS + 1).cumsum()[1 : _RANKS + 1], len(ranks))
    metrics |= {
        "eer": np.interp(0, far - frr, far),
        "eer_threshold": np.interp(0, far - frr, thresholds),
        "rank_1": by_rank[0],
        "rank_5": by_rank[4],
        "roc_auc": areas(histogram)["roc_auc"],
    }
    for rate in _FARS:
        if rate * impostors >= 1:  # With fewer, a single false accept is already past the rate.
            metrics[f"frr_at_far_{rate}"] = frr[np.searchsorted(far, rate, side="right") - 1]
    floor = 0.5 / impostors
    picked = thin(far, frr, np.log10(np.maximum(far, floor)) / 2)
    scores = scale(to_scores(histogram.low))
    edges = np.histogram_bin_edges(scores, _BARS)
    return metrics, {
        "genuine": genuine,
        "impostor": impostors,
        "curve": {"threshold": thresholds[picked], "far": far[picked], "frr": frr[picked]},
        "rank_curve": by_rank if len(ranks) else None,
        "histogram": {
            "edges": edges,
            "genuine": np.histogram(scores, edges, weights=histogram.positives)[0],
            "impostor": np.histogram(scores, edges, weights=histogram.negatives)[0],
        },
    }
