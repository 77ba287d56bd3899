"""Scoring classification, with one label for each item or any number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tileloom.core.decision import Rule, confidence
from tileloom.core.metrics import verification
from tileloom.core.metrics.bootstrap import Resampler
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.confusion import class_rates, from_totals, overall_figures
from tileloom.core.metrics.curves import class_areas
from tileloom.core.metrics.estimates import estimate
from tileloom.core.metrics.histogram import Histogram, to_keys
from tileloom.core.metrics.report import Figures, ItemKey, Results, Row, Slice, build_report
from tileloom.core.metrics.table import ItemTable
from tileloom.core.types import Array
from tileloom.wire.settings import UNKNOWN, EvaluateSettings

_EPSILON = float(np.finfo(np.float32).eps)
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Predictions:
    """Arrays of (items, classes)."""

    truth: Array
    scores: Array
    """float32, within 0..1."""
    chosen: Array
    multilabel: bool = False
    hard: bool = False
    """Whether some predictions are only decisions, whose scores of 0 and 1 mean nothing more."""

    @property
    def normalized(self) -> bool:
        """Whether the scores can be read as probabilities."""
        return not self.hard and (self.multilabel or bool(np.allclose(self.scores.sum(axis=1), 1, atol=0.02)))

    def item_figures(self, top_k: int) -> dict[str, Array]:
        """The figures that are a mean over items, for each item."""
        undefined = np.full(len(self.truth), np.nan)
        if self.multilabel:
            right = np.where(self.truth, self.scores, 1 - self.scores.astype(np.float64))
            wrong = self.truth != self.chosen
            exact = ~wrong.any(axis=1)
            loss = undefined if self.hard else _log_loss(right).sum(axis=1)
            return {
                "accuracy": exact,
                "exact_match": exact,
                "error_rate": wrong.mean(axis=1),
                "cross_entropy": loss,
            }
        right, classes = self.scores[self.truth][:, None], self.truth.shape[1]
        earlier = np.arange(classes) < self.truth.argmax(axis=1)[:, None]
        rank = ((self.scores > right) | ((self.scores == right) & earlier)).sum(axis=1)
        return {
            "top_k_accuracy": rank < top_k if top_k < classes and not self.hard else undefined,
            "log_loss": _log_loss(right[:, 0]) if self.normalized else undefined,
        }

    @classmethod
    def decide(cls, truth: Array, scores: Array, hard: Array, rule: Rule) -> "Predictions":
        """The rule chooses labels from the scores, but for the rows that are `hard`: decisions already."""
        scores = scores.astype(np.float32, copy=False)
        chosen = np.where(hard[:, None], scores > 0, rule.choose(scores)) if hard.any() else rule.choose(scores)
        return cls(truth, scores, chosen, rule.multilabel, bool(hard.any()))

    def take(self, rows: Array) -> "Predictions":
        return Predictions(self.truth[rows], self.scores[rows], self.chosen[rows], self.multilabel, self.hard)

    @classmethod
    def join(cls, parts: Sequence["Predictions"], classes: int, multilabel: bool) -> "Predictions":
        truth, scores, chosen = (
            np.concatenate([np.empty((0, classes), bool), *(getattr(part, name) for part in parts)])
            for name in ("truth", "scores", "chosen")
        )
        return cls(truth, scores.astype(np.float32, copy=False), chosen, multilabel, any(part.hard for part in parts))

    def table(self, classes: Classes, top_k: int) -> ItemTable:
        scores, truth = (values[:, int(classes.binary) :, None] for values in (self.scores, self.truth))
        histograms = {} if self.hard else {"keys": to_keys(scores), "negatives": ~truth, "positives": truth}
        sizes = np.ones(len(truth), np.int64)
        return ItemTable(sizes, self.truth & self.chosen, self.chosen, self.truth, histograms, self.item_figures(top_k))

    def brief(self, labels: Sequence[str]) -> dict[str, float]:
        """The few figures that are given for each fold and each epoch."""
        classes = Classes("multilabel" if self.multilabel else "classify", tuple(labels))
        hits, predicted, actual = (flags.sum(axis=0) for flags in (self.truth & self.chosen, self.chosen, self.truth))
        counts = from_totals(hits, predicted, actual, len(self.truth))
        figures = overall_figures(classes, np.arange(len(classes)), counts, class_rates(counts))
        figures |= {name: values.mean() for name, values in self.item_figures(1).items()}
        figures["loss"] = figures["cross_entropy" if self.multilabel else "log_loss"]
        figures["error"] = figures["error_rate"] if self.multilabel else 1 - figures["accuracy"]
        return {name: float(figures[name]) for name in ("accuracy", "precision", "recall", "f1", "loss", "error")}

    def predicted_ids(self) -> Array:
        """For exclusive classes. "Unknown" has the id after the last class's."""
        return np.asarray(np.where(self.chosen.any(axis=1), self.chosen.argmax(axis=1), self.chosen.shape[1]))

    def qualities(self) -> Array:
        """For ranking the items: lowest for the most confident mistake."""
        correct = (self.truth == self.chosen).all(axis=1)
        if self.multilabel:
            return np.asarray(correct - np.abs(self.truth - self.scores).max(axis=1))
        return np.asarray(np.where(correct, 1, -1) * confidence(self.scores, self.chosen))

    def rows(self, labels: Sequence[str]) -> list[Row]:
        """Each item's row of the report."""
        sides: list[Sequence[object]]
        if self.multilabel:
            sides = [
                [[labels[i] for i in np.flatnonzero(row).tolist()] for row in side]
                for side in (self.truth, self.chosen)
            ]
        else:
            names = [*labels, UNKNOWN]
            sides = [[names[i] for i in ids.tolist()] for ids in (self.truth.argmax(axis=1), self.predicted_ids())]
        sure, correct = confidence(self.scores, self.chosen).tolist(), (self.truth == self.chosen).all(axis=1).tolist()
        return [
            {"truth": truth, "label": label, "score": None if self.hard else score, "correct": right}
            for truth, label, score, right in zip(*sides, sure, correct, strict=True)
        ]


def _log_loss(probabilities: Array) -> Array:
    loss: Array = -np.log(np.clip(probabilities.astype(np.float64), _EPSILON, 1 - _EPSILON))
    return loss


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


def report_predictions(
    predictions: Predictions,
    keys: Sequence[ItemKey],
    settings: EvaluateSettings,
    threshold: float | None,
    matches: Array | None = None,
) -> Results:
    """With a head's matches, the report has the figures of verification too."""
    classes = Classes.of(settings)
    table = predictions.table(classes, settings.top_k)

    def score(rows: Array, resampler: Resampler, scope: Slice | None) -> Figures:
        own = (predictions.take(rows), table.take(rows)) if scope else (predictions, table)
        figures = _score(*own, classes, resampler, settings)
        figures.settings = {"threshold": None if predictions.hard else threshold, "top_k": settings.top_k}
        if matches is not None:
            comparisons = verification.against_classes(matches[rows], predictions.truth[rows])
            metrics, figures.verification = verification.summarize(comparisons)
            figures.metrics |= {name: value for name, value in metrics.items() if name != "roc_auc"}
        return figures

    return build_report(settings, classes, keys, score, table)


def _score(
    predictions: Predictions, table: ItemTable, classes: Classes, resampler: Resampler, settings: EvaluateSettings
) -> Figures:
    truth, scores = predictions.truth, predictions.scores
    # A model may have thousands of classes, of which a data set shows a few. The rest have no curves.
    present = [] if predictions.hard else np.flatnonzero(truth.any(axis=0)).tolist()
    histograms = {index: Histogram.of(scores[:, index], truth[:, index], len(scores) + 1) for index in present}
    figures = Figures(**vars(estimate(table, classes, resampler, class_areas(histograms, len(classes)))))
    figures.metrics["calibration_error"], figures.calibration = calibration(predictions)
    figures.add_curves(classes, {i: h for i, h in histograms.items() if i in classes.with_scores}, settings.targets)
    if classes.multilabel:
        tp, fp, fn, tn = (sum(entry[name] for entry in figures.per_class) for name in ("tp", "fp", "fn", "tn"))
        figures.confusion = np.array([[tn, fp], [fn, tp]])
    else:
        width = len(classes) + 1
        cells, counts = np.unique(truth.argmax(axis=1) * width + predictions.predicted_ids(), return_counts=True)
        figures.add_confusion(classes, cells // width, cells % width, counts)
    if predictions.hard:
        figures.notes.append("The predictions are labels without scores, so curves and losses are undefined.")
    elif not predictions.normalized:
        figures.notes.append("The scores do not add up to 1, so log loss and calibration are undefined.")
    return figures
