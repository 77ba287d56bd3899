"""Metrics that follow from counts. An undefined one is NaN.

Counts are (..., classes, 4): each class's true positives, false positives, false negatives and true
negatives. Leading axes, such as resamples, carry through every function.
"""

import numpy as np

from tileloom.core.metrics.classes import Classes
from tileloom.core.types import Array

_CHUNK = 2**22


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    return np.asarray(numerator / np.where(denominator == 0, np.nan, denominator))


def mean_defined(values: Array, weights: Array | float = 1.0) -> Array:
    """The weighted mean, along the last axis, of the values that are not NaN."""
    undefined = np.isnan(values)
    counted = np.where(undefined, 0, weights)
    return ratio((np.where(undefined, 0, values) * counted).sum(axis=-1), counted.sum(axis=-1))


def confusion_matrix(truth: Array, predicted: Array, classes: int) -> Array:
    """Rows are the truth. Both arguments are ids, of one dimension."""
    if classes == 2:  # Counting is ten times as fast as binning.
        hits, actual, called = map(np.count_nonzero, (truth & predicted, truth, predicted))
        return np.array([[len(truth) - actual - called + hits, called - hits], [actual - hits, hits]], np.int64)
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


def occurs(counts: Array) -> Array:
    """bool (..., classes): whether a class is in the truth or in the predictions."""
    return np.asarray(counts[..., :3].any(axis=-1))


def overall_figures(classes: Classes, ids: Array, counts: Array, per_class: dict[str, Array]) -> dict[str, Array]:
    """One figure for each metric, from the counts and figures of the classes with these ids.

    It is the second class's where there are two. Else it is the mean over the classes that occur and are not
    ignored. As in scikit-learn, an undefined precision or recall counts as 0 there, so that a model gains nothing
    by never predicting a class.
    """
    counted = occurs(counts) & classes.counted[ids]

    def mean(name: str, weights: Array | float = 1.0) -> Array:
        values = per_class[name]
        return mean_defined(np.nan_to_num(values) if name in ("precision", "recall") else values, counted * weights)

    figures = {name: values[..., 1] if classes.binary else mean(name) for name, values in per_class.items()}
    figures["sensitivity"] = figures["recall"]
    if not classes.multilabel:
        figures |= exclusive_rates(counts)
    if classes.task == "classify":
        figures["balanced_accuracy"] = mean_defined(per_class["recall"], counted)
    for name in () if classes.segments else ("precision", "recall", "f1"):
        figures |= {f"macro_{name}": mean(name), f"weighted_{name}": mean(name, support(counts))}
    return figures | {"macro_iou": mean("iou")}
