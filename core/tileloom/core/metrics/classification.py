"""Scoring classification, with one label for each item or any number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.core.metrics.bootstrap import Resampler, group_of, stack_classes
from tileloom.core.metrics.confusion import (
    class_rates,
    confusion_matrix,
    from_totals,
    headline,
    mean_defined,
    ratio,
    support,
)
from tileloom.core.metrics.curves import areas, best_f1, curve_points
from tileloom.core.metrics.histogram import Histogram, to_keys
from tileloom.core.types import Array

_EPSILON = float(np.finfo(np.float32).eps)
_MOST_CURVES = 10
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Predictions:
    """Arrays of (items, classes)."""

    truth: Array
    scores: Array
    """float32, within 0..1."""
    chosen: Array
    multilabel: bool = False

    @property
    def normalized(self) -> bool:
        """Whether the scores can be read as probabilities."""
        return self.multilabel or bool(np.allclose(self.scores.sum(axis=1), 1, atol=0.02))

    def item_figures(self, top_k: int) -> dict[str, Array]:
        """The figures that are a mean over items, for each item."""
        if self.multilabel:
            right = np.where(self.truth, self.scores, 1 - self.scores.astype(np.float64))
            wrong = self.truth != self.chosen
            exact = ~wrong.any(axis=1)
            loss = _log_loss(right).sum(axis=1)
            return {
                "accuracy": exact,
                "exact_match": exact,
                "error_rate": wrong.mean(axis=1),
                "cross_entropy": loss,
            }
        right, classes = self.scores[self.truth][:, None], self.truth.shape[1]
        earlier = np.arange(classes) < self.truth.argmax(axis=1)[:, None]
        rank = ((self.scores > right) | ((self.scores == right) & earlier)).sum(axis=1)
        undefined = np.full(len(rank), np.nan)
        return {
            "top_k_accuracy": rank < top_k if top_k < classes else undefined,
            "log_loss": _log_loss(right[:, 0]) if self.normalized else undefined,
        }

    def class_counts(self, group: Array | None = None) -> Array:
        """(classes, 4); or with each item's group, numbered from 0 with none empty, (groups, classes, 4)."""
        flags = (self.truth & self.chosen, self.chosen, self.truth)
        if group is None:
            hits, predicted, actual = (flag.sum(axis=0) for flag in flags)
            return from_totals(hits, predicted, actual, len(self.truth))
        order, sizes = np.argsort(group), np.bincount(group)
        hits, predicted, actual = (np.add.reduceat(flag[order], sizes.cumsum() - sizes, dtype=int) for flag in flags)
        return from_totals(hits, predicted, actual, sizes[:, None])

    def brief(self) -> dict[str, float]:
        """The few figures that are given for each fold and each epoch."""
        totals, items = self.class_counts(), self.item_figures(1)
        figures = headline(class_figures(totals, {}), totals, self.multilabel)
        figures |= {name: values.mean() for name, values in items.items()}
        figures["loss"] = figures["cross_entropy" if self.multilabel else "log_loss"]
        figures["error"] = figures["error_rate"] if self.multilabel else 1 - figures["accuracy"]
        return {name: float(figures[name]) for name in ("accuracy", "precision", "recall", "f1", "loss", "error")}

    @classmethod
    def join(cls, parts: Sequence["Predictions"], classes: int, multilabel: bool) -> "Predictions":
        truth, scores, chosen = (
            np.concatenate([np.empty((0, classes), bool), *(getattr(part, name) for part in parts)])
            for name in ("truth", "scores", "chosen")
        )
        return cls(truth, scores.astype(np.float32, copy=False), chosen, multilabel)

    def confusion(self) -> Array:
        """With a last column for "unknown" if any item is. Multi-label: summed over labels."""
        if self.multilabel:
            tp, fp, fn, tn = self.class_counts().sum(axis=0)
            return np.array([[tn, fp], [fn, tp]])
        classes, known = self.truth.shape[1], self.chosen.any(axis=1)
        predicted = np.where(known, self.chosen.argmax(axis=1), classes)
        matrix = confusion_matrix(self.truth.argmax(axis=1), predicted, classes + 1)
        return matrix[:classes, : classes + (not known.all())]


def _log_loss(probabilities: Array) -> Array:
    loss: Array = -np.log(np.clip(probabilities.astype(np.float64), _EPSILON, 1 - _EPSILON))
    return loss


def class_figures(totals: Array, found: dict[str, Array]) -> dict[str, Array]:
    """Rates and areas for each class. A class with no test items is undefined, not zero."""
    present = support(totals) > 0
    return {name: np.where(present, v, np.nan) for name, v in (class_rates(totals) | found).items()}


def overall_figures(totals: Array, per_class: dict[str, Array], multilabel: bool) -> dict[str, Array]:
    figures = headline(per_class, totals, multilabel)
    if not multilabel:
        figures["balanced_accuracy"] = mean_defined(per_class["recall"])
    for name in ("precision", "recall", "f1"):
        figures[f"macro_{name}"] = mean_defined(per_class[name])
        figures[f"weighted_{name}"] = mean_defined(per_class[name], support(totals))
    return figures


def calibration(predictions: Predictions) -> tuple[float, dict[str, Array] | None]:
    """The expected calibration error, and its bins: of the best score, or of every multi-label score."""
    if not predictions.normalized or not len(predictions.scores):
        return np.nan, None
    scores, right = predictions.scores, predictions.truth
    if not predictions.multilabel:
        scores, right = scores.max(axis=1), right[np.arange(len(right)), scores.argmax(axis=1)]
    bins = np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1].searchsorted(scores.ravel())
    count = np.bincount(bins)
    stated, observed = (np.bincount(bins, values.ravel())[count > 0] for values in (scores, right))
    count = count[count > 0]
    error = float(np.abs(stated - observed).sum() / count.sum())
    return error, {"confidence": stated / count, "accuracy": observed / count, "count": count}


def summarize(
    predictions: Predictions, labels: Sequence[str], top_k: int, seed: int, units: Array | None = None
) -> dict[str, Any]:
    """The report's figures. Items of one unit, numbered from 0, are resampled together; by default each alone."""
    truth, scores = predictions.truth, predictions.scores
    # A model may have a thousand classes, of which a data set shows a few. The rest have no areas.
    nothing, present = Histogram.empty(), np.asarray(truth.any(axis=0))
    histograms = [
        Histogram.of(scores[:, index], truth[:, index], len(scores) + 1) if present[index] else nothing
        for index in range(len(labels))
    ]
    totals, items = predictions.class_counts(), predictions.item_figures(top_k)
    per_class = class_figures(totals, stack_classes([areas(histogram) for histogram in histograms]))
    metrics = overall_figures(totals, per_class, predictions.multilabel)
    metrics |= {name: ratio(values.sum(), len(values)) for name, values in items.items()}
    error, reliability = calibration(predictions)
    binary = len(labels) == 2 and not predictions.multilabel
    if len(labels) > _MOST_CURVES:
        curves = curve_points("all classes, pooled", Histogram.of(scores.ravel(), truth.ravel()))
    else:
        curves = [c for i in range(binary, len(labels)) for c in curve_points(labels[i], histograms[i])]
    units = np.arange(len(truth)) if units is None else units
    return {
        "metrics": metrics | {"calibration_error": error},
        "intervals": _intervals(predictions, histograms, items, units, seed) if len(truth) else {},
        "confusion": predictions.confusion(),
        "per_class": [
            {
                "label": label,
                **{name: values[index] for name, values in per_class.items()},
                "support": support(totals)[index],
                **dict(zip(("tp", "fp", "fn", "tn"), totals[index], strict=True)),
            }
            for index, label in enumerate(labels)
        ],
        "best_f1": best_f1(histograms[1]) if binary else None,
        "curves": curves,
        "calibration": reliability,
    }


def _intervals(
    predictions: Predictions, histograms: list[Histogram], items: dict[str, Array], units: Array, seed: int
) -> dict[str, list[float] | None]:
    _, group, sizes = np.unique(group_of(units), return_inverse=True, return_counts=True)
    resampler = Resampler(len(sizes), seed)
    by_group = predictions.class_counts(group)
    # Classes that are neither true nor chosen change no figure. Three stay, since two have figures of their own.
    kept = np.flatnonzero(by_group[..., :3].any(axis=(0, 2)) | (np.arange(len(histograms)) < 3)).tolist()
    totals, truth = resampler.sums(by_group[:, kept]), predictions.truth
    binary = len(histograms) == 2 and not predictions.multilabel  # Only the second's areas are reported then.
    found = [
        resampler.areas(histograms[i], group, to_keys(predictions.scores[:, i]), ~truth[:, i], truth[:, i])
        for i in kept[binary:]
    ] * (1 + binary)
    drawn = overall_figures(totals, class_figures(totals, stack_classes(found)), predictions.multilabel)
    for name, values in items.items():
        drawn[name] = resampler.sums(np.bincount(group, values)) / resampler.sums(sizes)
    return resampler.intervals(drawn)
