"""ROC and precision-recall curves, from histograms."""

from typing import Any

import numpy as np

from tileloom.core.metrics.confusion import ratio
from tileloom.core.metrics.histogram import Histogram, to_scores
from tileloom.core.types import Array

AREAS = ("roc_auc", "pr_auc", "average_precision")
_POINTS = 200


def binned_areas(negatives: Array, positives: Array, tied: Array | bool) -> dict[str, Array]:
    """The areas for counts of (..., bins), lowest score first. In a tied bin all scores are equal."""
    negatives, positives = negatives[..., ::-1], positives[..., ::-1]
    tied = np.flip(tied)
    tp, fp = np.cumsum(positives, axis=-1, dtype=float), np.cumsum(negatives, axis=-1, dtype=float)
    all_positives, all_negatives = positives.sum(axis=-1, dtype=float), negatives.sum(axis=-1, dtype=float)
    tp_before, fp_before = tp - positives, fp - negatives

    def precision(hits: Array, misses: Array) -> Array:
        called = hits + misses
        value: Array = np.divide(hits, called, out=np.ones_like(called), where=called > 0)
        return value

    def over_recall(heights: Array) -> Array:
        return ratio(np.einsum("...i,...i", heights, positives), all_positives)

    # Positives and negatives mingle in a bin of many scores, so its typical precision is halfway through.
    steps = precision(tp_before + (positives + 1) / 2, fp_before + negatives / 2)
    trapezoids = precision(tp_before + positives / 2, fp_before + negatives / 2)
    if tied.any():
        after = precision(tp, fp)
        steps = np.where(tied, after, steps)
        trapezoids = np.where(tied, (precision(tp_before, fp_before) + after) / 2, trapezoids)
    return {
        "roc_auc": 1 - ratio(over_recall(fp_before + negatives / 2), all_negatives),
        "pr_auc": over_recall(trapezoids),
        "average_precision": over_recall(steps),
    }


def areas(histogram: Histogram) -> dict[str, Array]:
    if not len(histogram.low):
        return {name: np.array(np.nan) for name in AREAS}
    return binned_areas(histogram.negatives, histogram.positives, histogram.low == histogram.high)


def sweep(histogram: Histogram) -> tuple[Array, Array, Array]:
    """Thresholds from the highest down, with the true and false positives at or above each."""
    return (
        to_scores(histogram.low[::-1]),
        histogram.positives[::-1].cumsum(),
        histogram.negatives[::-1].cumsum(),
    )


def best_f1(histogram: Histogram) -> dict[str, float] | None:
    thresholds, tp, fp = sweep(histogram)
    if not histogram.positives.any():
        return None
    f1 = 2 * tp / (tp + fp + tp[-1])
    best = f1.argmax()
    return {"threshold": float(thresholds[best]), "f1": float(f1[best])}


def thin(*coordinates: Array) -> Array:
    """The indices of a few points that are spread evenly along a curve."""
    travelled = np.cumsum(sum(np.abs(np.diff(values, prepend=values[0])) for values in coordinates))
    picked = np.searchsorted(travelled, np.linspace(0, travelled[-1], _POINTS))
    return np.unique(np.append(picked, len(travelled) - 1))


def curve_points(label: str, histogram: Histogram) -> list[dict[str, Any]]:
    """Both curves, for drawing; nothing where they are undefined."""
    if not histogram.positives.any() or not histogram.negatives.any():
        return []
    thresholds, tp, fp = sweep(histogram)
    columns = {"fpr": fp / fp[-1], "recall": tp / tp[-1], "precision": tp / (tp + fp)}
    picked = thin(*columns.values())
    points = {name: values[picked].round(6) for name, values in columns.items()}
    return [{"label": label, "threshold": thresholds[picked], **points}]
