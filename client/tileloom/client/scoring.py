"""Scoring arrays in this process, with the code that Evaluate runs. It needs no server."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tileloom.client.evaluation import as_label_map, as_names
from tileloom.client.report.result import Report
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.core.decision import Rule
from tileloom.core.limits import Limits
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.classification import Predictions, report_predictions
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.reading import MaskReader
from tileloom.core.metrics.report import ItemKey, Results, Row, plain
from tileloom.core.metrics.segmentation import THUMBNAIL_SIDE, MaskMetrics
from tileloom.core.metrics.tally import MaskTally
from tileloom.core.metrics.validation import as_prediction
from tileloom.core.types import Array, Geometry, SpatialImage
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings, Task, parse_metrics

_PICTURES = 8


def score(
    y_true: Any,
    y_score: Any,
    *,
    task: Task | None = None,
    labels: Sequence[str] = (),
    threshold: float | None = None,
    ignore: str | int | Iterable[str | int] | None = None,
    label_map: str | Mapping[str | int, str] = "",
    metrics: str | Iterable[str] = (),
    tolerance: float | None = None,
    spacing: Sequence[float] | None = None,
    groups: Iterable[Any] | None = None,
    by: Mapping[str, Iterable[Any]] | None = None,
    names: Iterable[Any] | None = None,
    targets: str | Iterable[str] = (),
    top_k: int = EvaluateSettings.top_k,
    seed: int = 0,
) -> Report:
    """The report for arrays, lists or tensors whose first axis is the items.

    classify (the default for one label an item): `y_true` holds labels or class ids. `y_score` holds probabilities as
    (items, classes), those of the second of two classes as (items,), or the predicted labels.
    multilabel: both are (items, labels).
    segment: each item is a mask of class ids, or in `y_score` probabilities with the classes on the last axis.
    segment-multilabel: both have the classes on the last axis. `spacing` is the size of a pixel in mm, for each axis.

    `groups`, `names` and each column of `by` have a value for every item. The other options are `evaluate`'s.
    """
    started = time.perf_counter()
    if len(y_true) != len(y_score) or not len(y_true):
        raise InvalidInput(f"y_true has {len(y_true):,} items and y_score {len(y_score):,}; both need one for each")
    if isinstance(labels, str) or not isinstance(by, Mapping | None):
        raise InvalidSettings('labels is a list of names, and by a dict of columns, as in by={"site": sites}')
    settings = EvaluateSettings(
        task=task,
        labels=as_names(labels if len(labels) else getattr(y_score, "columns", ())),
        threshold=threshold,
        ignore=as_names(ignore),
        label_map=as_label_map(label_map),
        metrics=parse_metrics(as_names(metrics)),
        tolerance=tolerance,
        targets=as_names(targets),
        top_k=top_k,
        seed=seed,
        states=True,
    )
    count = len(y_true)
    pictures: dict[int, dict[str, bytes]] = {}
    columns = {str(column): _column(column, values, count) for column, values in (by or {}).items()}
    keys = [
        ItemKey(index, group, {column: values[index] for column, values in columns.items()})
        for index, group in enumerate([""] * count if groups is None else _column("groups", groups, count))
    ]
    if task in ("segment", "segment-multilabel"):
        results, rows, pictures = _score_masks(y_true, y_score, keys, settings, spacing)
    elif task == "embed" or settings.metrics or settings.label_map or spacing is not None:
        raise InvalidSettings("score takes classes or masks; metrics, label_map and spacing need a segmentation task")
    else:
        results, rows = _score_labels(_as_array(y_true), _as_array(y_score), keys, settings)
    for key, name in zip(keys, _column("names", range(count) if names is None else names, count), strict=True):
        known = ({"group": key.group} if key.group else {}) | ({"slices": key.slices} if key.slices else {})
        rows[key.index] = {"item": name, **known, **rows.get(key.index, {"ignored": True})}
    data = replace(results, seconds=time.perf_counter() - started).to_json()
    shown = [Thumbnail(rows[index], panels) for index, panels in pictures.items()]
    return Report.of(data, [rows[key.index] for key in keys], results.states, shown)


def _as_array(values: Any) -> Array:
    if hasattr(values, "detach"):  # A torch tensor, which may be on a GPU or in bfloat16.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    try:
        return np.asarray(values)
    except ValueError:
        raise InvalidInput("the items have different lengths; give a 0 or 1, or a score, for each class") from None


def _column(name: str, values: Any, count: int) -> list[str]:
    texts = list(map(str, values.tolist() if hasattr(values, "tolist") else values))
    if len(texts) != count:
        raise InvalidInput(f"{name} has {len(texts):,} values, but there are {count:,} items")
    return texts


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


def _score_labels(
    truth: Array, scores: Array, keys: list[ItemKey], settings: EvaluateSettings
) -> tuple[Results, dict[int, Row]]:
    if truth.ndim > 2 or scores.ndim > 2 or (truth.ndim == 2 and not settings.task):
        raise InvalidSettings(f"y_true is {truth.shape}; give task='classify', 'multilabel' or 'segment'")
    settings = replace(settings, task=settings.task or "classify", labels=_label_names(truth, scores, settings))
    classes, labels = Classes.of(settings), settings.labels
    if len(labels) < 2 - classes.multilabel or (classes.multilabel and settings.ignore):
        raise InvalidSettings("this needs labels= for at least two classes, and multi-label scores take no ignore")
    if truth.ndim == 1:
        kept = np.flatnonzero(~np.isin(_texts(truth), settings.ignore))
        truth = _class_ids(truth[kept], labels, "y_true")[:, None] == np.arange(len(labels))
    else:
        kept = np.arange(len(truth))
    if scores.ndim == 1 and scores.dtype.kind != "f":
        scores = _class_ids(scores, labels, "y_score")[:, None] == np.arange(len(labels))
    elif classes.binary and scores.size == len(scores):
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


def _score_masks(
    y_true: Any, y_score: Any, keys: list[ItemKey], settings: EvaluateSettings, spacing: Sequence[float] | None
) -> tuple[Results, dict[int, Row], dict[int, dict[str, bytes]]]:
    multilabel = settings.task == "segment-multilabel"
    truths, predictions = list(y_true), list(y_score)
    first_truth, first = _as_array(truths[0]), _as_array(predictions[0])
    axes = first_truth.ndim - multilabel
    if axes not in (2, 3) or (spacing is not None and len(spacing) != axes):
        raise InvalidInput(
            f"the first item of y_true is {first_truth.shape}; give a list of masks, even of one, "
            "each with two or three spatial axes, and any spacing with as many"
        )
    if not settings.labels:
        size = first.shape[-1] if first.ndim > axes else 2
        names = ("background", "foreground") if size <= 2 and not multilabel else tuple(map(str, range(size)))
        settings = replace(settings, labels=names)
    classes, geometry = (
        Classes.of(settings),
        Geometry((1.0,) * axes) if spacing is None else Geometry(tuple(spacing), "mm"),
    )
    reader, metrics = MaskReader(settings, classes, Limits.from_environment()), MaskMetrics(classes, settings)
    rule, tally = Rule.for_pixels(multilabel, len(classes), settings.threshold, None), MaskTally(metrics, settings)

    def read(index: int) -> MaskPair:
        truth, prediction = _as_array(truths[index]), _as_array(predictions[index])
        try:
            if prediction.shape[:axes] != truth.shape[:axes]:
                raise InvalidInput(f"y_true is {truth.shape} and y_score {prediction.shape}; put any class axis last")
            placed = SpatialImage(truth, geometry)
            return reader.read_ready(placed, prediction, None, reader.open_ready(placed, prediction, False), rule)
        except InvalidInput as error:
            raise InvalidInput(f"item {index}: {error}") from None

    rows = {key.index: plain(tally.add(key, metrics.update(read(key.index)))) for key in keys}
    worst = sorted(rows, key=lambda index: 2 if rows[index]["mean_dice"] is None else rows[index]["mean_dice"])
    pictures = {index: metrics.draw(read(index), None, THUMBNAIL_SIDE) for index in worst[:_PICTURES]}
    return tally.report(rule.threshold), rows, pictures
