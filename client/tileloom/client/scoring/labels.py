"""`score` for classification."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.classification import Predictions, report_predictions
from tileloom.core.metrics.report import ItemKey, Results, Row
from tileloom.core.metrics.validation import as_prediction
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings


def _texts(values: Array) -> Array:
    """Labels as text. Whole numbers are the same whatever their type."""
    whole = values.dtype.kind == "b" or (values.dtype.kind == "f" and (values == np.rint(values)).all())
    return (values.astype(np.int64) if whole else values).astype(str)


def _class_ids(values: Array, labels: Sequence[str], what: str) -> Array:
    """Numbers are class ids, unless the labels are themselves numbers."""
    known = {label: index for index, label in enumerate(labels)}
    if values.dtype.kind in "biuf" and not all(label.isdecimal() for label in labels):
        known = {str(index): index for index in range(len(labels))}
    found, places = np.unique(_texts(values), return_inverse=True)
    if strange := [value for value in found.tolist() if value not in known]:
        raise InvalidInput(
            f"{what} holds {listing(strange, 5)}, but the classes are {listing(known)}; name them with labels="
        )
    return np.array([known[value] for value in found.tolist()], np.intp)[places]


def _label_names(truth: Array, scores: Array, settings: EvaluateSettings) -> tuple[str, ...]:
    if settings.labels:
        return settings.labels
    if scores.ndim == 1 and scores.dtype.kind != "f":
        found = {*_texts(truth).tolist(), *_texts(scores).tolist()} if truth.ndim == 1 else range(truth.shape[1])
        return tuple(sorted(map(str, found), key=lambda name: (len(name) * name.isdecimal(), name)))
    if truth.dtype.kind not in "biuf":
        raise InvalidSettings("nothing says which class each score is for; give labels=[...] in the order of y_score")
    return tuple(map(str, range(2 if scores.ndim == 1 else scores.shape[1])))


def score_labels(
    truth: Array, scores: Array, keys: list[ItemKey], settings: EvaluateSettings
) -> tuple[Results, dict[int, Row]]:
    if settings.task != "multilabel":  # Keras gives one sigmoid unit as a column.
        truth, scores = (side[:, 0] if side.shape[1:] == (1,) else side for side in (truth, scores))
        settings = replace(settings, labels=settings.labels if len(settings.labels) > 1 else ())
    if truth.ndim > 2 or scores.ndim > 2 or (truth.ndim == 2 and not settings.task):
        raise InvalidSettings(f"y_true is {truth.shape}; give task='classify', 'multilabel' or 'segment'")
    settings = replace(settings, task=settings.task or "classify", labels=_label_names(truth, scores, settings))
    classes, labels = Classes.of(settings), settings.labels
    if len(labels) < 2 - classes.multilabel:
        raise InvalidSettings(f"the only class is {listing(labels)}; name every class with labels=")
    if classes.multilabel and settings.ignore:
        raise InvalidSettings("ignore does not apply to multi-label scores")
    if truth.ndim == 1:
        kept = np.flatnonzero(~np.isin(_texts(truth), settings.ignore))
        truth = _class_ids(truth[kept], labels, "y_true")[:, None] == np.arange(len(labels))
    else:
        kept = np.arange(len(truth))
    if scores.ndim == 1 and scores.dtype.kind != "f":
        scores = _class_ids(scores, labels, "y_score")[:, None] == np.arange(len(labels))
    elif classes.binary and scores.ndim == 1:
        scores = np.column_stack([1 - scores, scores])
    if truth.shape[1:] != (len(labels),) or scores.shape[1:] != (len(labels),) or scores.dtype.kind not in "biuf":
        raise InvalidInput(f"there are {len(labels)} classes, but y_true is {truth.shape} and y_score {scores.shape}")
    if not np.isin(truth, (0, 1)).all() or not (classes.multilabel or (truth.sum(axis=1) == 1).all()):
        raise InvalidInput("each row of y_true must hold only 0 and 1, and a single 1 unless task='multilabel'")
    counted = ~truth[:, ~classes.counted].any(axis=1)
    kept, truth = kept[counted], truth[counted].astype(bool)
    hard = scores.dtype.kind != "f" and np.isin(scores, (0, 1)).all()
    scores = as_prediction(scores.astype(bool) if hard else scores, classes)[kept]
    rule = Rule.settle(classes.multilabel, len(labels), settings.threshold, None)
    predictions = Predictions.decide(truth, scores, np.full(len(kept), hard), rule)
    results = report_predictions(predictions, [keys[index] for index in kept.tolist()], settings, rule.threshold)
    return results, dict(zip(kept.tolist(), predictions.rows(labels), strict=True))
