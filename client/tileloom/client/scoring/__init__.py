"""Scoring arrays in this process, with the code that Evaluate runs. It needs no server."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tileloom.client.evaluation import as_label_map, as_names
from tileloom.client.report.result import Report
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.client.scoring.arrays import check_row_order, in_label_order
from tileloom.client.scoring.labels import score_labels
from tileloom.client.scoring.masks import score_masks
from tileloom.core.metrics.report import ItemKey
from tileloom.wire.errors import InvalidInput, InvalidSettings
from tileloom.wire.settings import EvaluateSettings, Task, parse_metrics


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
    check_row_order(
        y_true=y_true, y_score=y_score, groups=groups, names=names, **{f"by[{k!r}]": v for k, v in (by or {}).items()}
    )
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
        try:
            results, rows, pictures = score_masks(y_true, y_score, keys, settings, spacing)
        except ModuleNotFoundError as error:
            raise InvalidSettings(
                f'this needs {error.name}, from the `server` extra: pip install ".[server]"'
            ) from None
    elif task == "embed" or settings.metrics or settings.label_map or spacing is not None:
        raise InvalidSettings("score takes classes or masks; metrics, label_map and spacing need a segmentation task")
    else:
        truth, scores = (in_label_order(side, settings.labels) for side in (y_true, y_score))
        results, rows = score_labels(truth, scores, keys, settings)
    for key, name in zip(keys, _column("names", range(count) if names is None else names, count), strict=True):
        known = ({"group": key.group} if key.group else {}) | ({"slices": key.slices} if key.slices else {})
        rows[key.index] = {"item": name, **known, **rows.get(key.index, {"ignored": True})}
    data = replace(results, seconds=time.perf_counter() - started).to_json()
    shown = [Thumbnail(rows[index], panels) for index, panels in pictures.items()]
    return Report.of(data, [rows[key.index] for key in keys], results.states, shown)


def _column(name: str, values: Any, count: int) -> list[str]:
    texts = list(map(str, values.tolist() if hasattr(values, "tolist") else values))
    if len(texts) != count:
        raise InvalidInput(f"{name} has {len(texts):,} values, but there are {count:,} items")
    return texts
