"""ROC and precision-recall curves, from histograms."""

from typing import Any

import numpy as np

from tileloom.core.metrics.confusion import ratio
from tileloom.core.metrics.histogram import Histogram, to_scores
from tileloom.core.types import Array

AREAS = ("roc_auc", "pr_auc", "average_precision")
_POINTS = 200
_MOST_CURVES = 10
_ROUNDING = 1e-12
_TINY = 1e-30


def binned_areas(negatives: Array, positives: Array, tied: Array | None = None) -> dict[str, Array]:
    """The areas for counts of (bins,) or (draws, bins), lowest score first.

    `tied` marks the bins of a single histogram in which all scores are equal.
    """
    # The areas are sums over the positives, so once the negatives are added up, the other bins can go.
    kept = np.flatnonzero(positives.any(axis=0) if positives.ndim > 1 else positives > 0)
    below, positives = np.cumsum(negatives, axis=-1), positives.take(kept, axis=-1)
    all_negatives, all_positives = below[..., -1:].astype(float), positives.sum(axis=-1, keepdims=True).astype(float)
    tp_before, fp_before = all_positives - np.cumsum(positives, axis=-1), all_negatives - below.take(kept, axis=-1)
    negatives, positives = (counts.astype(float, copy=False) for counts in (negatives.take(kept, axis=-1), positives))

    def precision(hits: Array, misses: Array) -> Array:
        """1 where nothing is called yet."""
        value: Array = (hits + _TINY) / (hits + misses + _TINY)
        return value

    def over_recall(heights: Array) -> Array:
        return ratio(np.einsum("...i,...i", heights, positives), all_positives[..., 0])

    # Positives and negatives mingle in a bin of many scores, so its typical precision is halfway through.
    tp_halfway, fp_halfway = tp_before + positives / 2, fp_before + negatives / 2
    steps, trapezoids = precision(tp_halfway + 0.5, fp_halfway), precision(tp_halfway, fp_halfway)
    if tied is not None:
        at = np.flatnonzero(tied.take(kept))
        tp, fp = tp_before.take(at), fp_before.take(at)
        steps[at] = after = precision(tp + positives.take(at), fp + negatives.take(at))
        trapezoids[at] = (precision(tp, fp) + after) / 2
    return {
        "roc_auc": 1 - ratio(over_recall(fp_halfway), all_negatives[..., 0]),
        "pr_auc": over_recall(trapezoids),
        "average_precision": over_recall(steps),
    }


def areas(histogram: Histogram) -> dict[str, Array]:
    if not len(histogram.low):
        return {name: np.array(np.nan) for name in AREAS}
    return binned_areas(*histogram.with_ties_apart())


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


def _rates(histogram: Histogram) -> dict[str, Array]:
    thresholds, tp, fp = sweep(histogram)
    return {"threshold": thresholds, "fpr": fp / fp[-1], "recall": tp / tp[-1], "precision": tp / (tp + fp)}


def _has_both(histogram: Histogram) -> bool:
    return bool(histogram.positives.any() and histogram.negatives.any())


def operating_point(histogram: Histogram, metric: str, least: float) -> dict[str, float | None]:
    """The threshold at which a rate reaches a wanted value at the least cost, with the rates that it gives.

    For recall that is the highest such threshold; for precision and specificity, the one with the most recall.
    """
    names = ("threshold", "precision", "recall", "specificity")
    if not _has_both(histogram):
        return dict.fromkeys(names)
    rates = _rates(histogram)
    rates["specificity"] = 1 - rates["fpr"]
    reached = np.flatnonzero(rates[metric] >= least - _ROUNDING)
    if not len(reached):
        return dict.fromkeys(names)
    best = reached[0 if metric == "recall" else rates["recall"][reached].argmax()]
    return {name: float(rates[name][best]) for name in names}


def curve_points(histograms: dict[str, Histogram]) -> list[dict[str, Any]]:
    """Both curves of each class for which they are defined, with their areas. Many classes give one mean curve."""
    defined = {label: histogram for label, histogram in histograms.items() if _has_both(histogram)}
    if len(defined) > _MOST_CURVES:
        return [_mean_curve(list(defined.values()))]
    curves = []
    for label, histogram in defined.items():
        rates = _rates(histogram)
        picked = thin(rates["fpr"], rates["recall"], rates["precision"])
        points = {name: values[picked].round(6) for name, values in rates.items()}
        curves.append({"label": label, **points, "threshold": rates["threshold"][picked], **areas(histogram)})
    return curves


def _mean_curve(histograms: list[Histogram]) -> dict[str, Any]:
    """The classes' mean rates at each recall, so that the area under the curve is the mean of theirs."""
    recall = np.concatenate([[0], (np.arange(_POINTS) + 0.5) / _POINTS, [1]])
    rates, found = list(map(_rates, histograms)), list(map(areas, histograms))
    curve: dict[str, Any] = {"label": f"mean of {len(histograms):,} classes", "threshold": None, "recall": recall}
    for name, start in (("fpr", 0), ("precision", 1)):
        lines = [np.interp(recall, np.append(0, own["recall"]), np.append(start, own[name])) for own in rates]
        curve[name] = np.mean(lines, axis=0).round(6)
    return curve | {name: np.mean([own[name] for own in found]) for name in AREAS}


def class_areas(histograms: dict[int, Histogram], classes: int) -> dict[str, Array]:
    """Each area as (classes,), undefined for a class with no histogram."""
    found = {name: np.full(classes, np.nan) for name in AREAS}
    for index, histogram in histograms.items():
        for name, value in areas(histogram).items():
            found[name][index] = value
    return found
