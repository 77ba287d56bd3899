"""Metrics that follow from counts. An undefined one is NaN.

Counts are (..., classes, 4): each class's true positives, false positives, false negatives and true
negatives. Leading axes, such as resamples, carry through every function.
"""

import numpy as np

from tileloom.core.types import Array

_CHUNK = 2**22


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.equal(denominator, 0), np.nan, np.divide(numerator, denominator))


def mean_defined(values: Array, weights: Array | float = 1.0) -> Array:
    """The weighted mean, along the last axis, of the values that are not NaN."""
    counted = np.where(np.isnan(values), 0, weights)
    return ratio((np.nan_to_num(values) * counted).sum(axis=-1), counted.sum(axis=-1))


def confusion_matrix(truth: Array, predicted: Array, classes: int) -> Array:
    """Rows are the truth. Both arguments are ids, of one dimension."""
    total = np.zeros(classes * classes, np.int64)
    for start in range(0, len(truth), _CHUNK):
        part = slice(start, start + _CHUNK)
        total += np.bincount(truth[part].astype(np.intp) * classes + predicted[part], minlength=len(total))
    return total.reshape(classes, classes)


def from_totals(hits: Array, predicted: Array, actual: Array, total: Array | int) -> Array:
    return np.stack([hits, predicted - hits, actual - hits, total - predicted - actual + hits], axis=-1)


def from_confusion(confusion: Array) -> Array:
    return from_totals(confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1), confusion.sum())


def support(counts: Array) -> Array:
    total: Array = counts[..., 0] + counts[..., 2]
    return total


def class_rates(counts: Array) -> dict[str, Array]:
    """Each class against the rest, (..., classes)."""
    tp, fp, fn, tn = np.moveaxis(counts.astype(np.float64), -1, 0)
    return {
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "mcc": ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }


def exclusive_rates(counts: Array) -> dict[str, Array]:
    """Accuracy and Matthews' correlation, where each item has exactly one true class."""
    counts = counts.astype(np.float64)
    actual, predicted = support(counts), counts[..., 0] + counts[..., 1]
    total, hits = actual.sum(axis=-1), counts[..., 0].sum(axis=-1)
    unknown = total - predicted.sum(axis=-1)  # Counts as one more predicted class.
    covariance = hits * total - (actual * predicted).sum(axis=-1)
    spreads = (total**2 - (actual**2).sum(axis=-1)) * (total**2 - (predicted**2).sum(axis=-1) - unknown**2)
    return {"accuracy": ratio(hits, total), "mcc": ratio(covariance, np.sqrt(np.maximum(spreads, 0)))}


def headline(per_class: dict[str, Array], counts: Array, multilabel: bool = False) -> dict[str, Array]:
    """One figure for each metric: the second class's where there are two, else the mean over classes."""
    binary = counts.shape[-2] == 2 and not multilabel
    figures = {name: values[..., 1] if binary else mean_defined(values) for name, values in per_class.items()}
    figures["sensitivity"] = figures["recall"]
    return figures if multilabel else figures | exclusive_rates(counts)
