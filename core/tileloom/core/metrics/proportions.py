"""Wilson's intervals, for the figures of a classification that are a share of some items.

Resampling cannot see a mistake that did not happen, so it gives one right picture of a class, or a hundred, no width.
"""

import numpy as np

from tileloom.core.metrics.confusion import ratio
from tileloom.core.metrics.student import critical_value
from tileloom.core.types import Array

_Z = 1.959964


def _effective_size(hits: Array, totals: Array) -> Array:
    """How many independent items would vary as much as these (sets, ...) do, after Korn and Graubard.

    It is never less than if all the items of a set agreed, which is assumed where there is no mistake to go by.
    """
    total, sets = totals.sum(axis=0), np.count_nonzero(totals, axis=0)
    share = ratio(hits.sum(axis=0), total)
    variance = ratio(((hits - share * totals) ** 2).sum(axis=0) * sets, total**2 * (sets - 1))
    t = np.array([critical_value(max(count - 1, 1)) for count in np.ravel(sets).tolist()]).reshape(np.shape(sets))
    estimate = ratio(share * (1 - share) * (_Z / t) ** 2, np.maximum(variance, 1e-30))
    return np.asarray(np.clip(np.nan_to_num(estimate), ratio(total**2, (totals**2).sum(axis=0)), total))


def wilson_interval(hits: Array, totals: Array, grouped: bool) -> Array:
    """(2, ...) for the hits among the totals of each set, (sets, ...)."""
    total = totals.sum(axis=0)
    share, size = ratio(hits.sum(axis=0), total), _effective_size(hits, totals) if grouped else total
    centre = (share * size + _Z**2 / 2) / (size + _Z**2)
    reach = _Z * np.sqrt(share * (1 - share) * size + _Z**2 / 4) / (size + _Z**2)
    return np.array([np.where(share == 0, 0, centre - reach), np.where(share == 1, 1, centre + reach)])


def unseen_share(trials: int) -> float:
    """How common something may be that did not happen in so many trials: the top of Wilson's interval."""
    return _Z**2 / (trials + _Z**2)


def class_intervals(by_set: Array, grouped: bool) -> dict[str, Array]:
    """(2, classes) for each rate, from counts of (sets, classes, 4)."""
    tp, fp, fn, tn = np.moveaxis(by_set, -1, 0)
    iou = wilson_interval(tp, tp + fp + fn, grouped)
    return {
        "precision": wilson_interval(tp, tp + fp, grouped),
        "recall": wilson_interval(tp, tp + fn, grouped),
        "specificity": wilson_interval(tn, tn + fp, grouped),
        "iou": iou,
        "f1": 2 * iou / (1 + iou),
    }


def mean_interval(mean: Array, values: Array, bounds: Array, weights: Array) -> Array:
    """The interval of a weighted mean over classes, from each class's own: their reaches add as errors do."""
    reaches = np.sqrt(np.nansum(((bounds - values) * ratio(weights, weights.sum())) ** 2, axis=1))
    return np.asarray(np.clip(mean + reaches * (-1, 1), 0, 1)) if reaches.any() else np.full(2, np.nan)


def widest(first: Array, second: Array) -> Array:
    """The interval that holds both, either of which may be undefined."""
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])
