"""The report: its fields, and the one function that builds it for every task. docs/reports.md describes them."""

import io
import math
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tileloom.core.metrics.bootstrap import Resampler, number_groups
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.curves import best_f1, curve_points, operating_point
from tileloom.core.metrics.estimates import Interval
from tileloom.core.metrics.histogram import Histogram
from tileloom.core.metrics.table import ItemTable
from tileloom.core.types import Array
from tileloom.wire.settings import UNKNOWN, EvaluateSettings, parse_target

Row = dict[str, Any]
Slice = tuple[str, str]
"""A column's name, and one of its values."""

FORMAT = 2
"""The version of report.json and of the stored item states. Reports of format 1 do not state theirs."""
MAIN_METRICS = {
    "segment": "mean_dice",
    "segment-multilabel": "mean_dice",
    "classify": "accuracy",
    "multilabel": "f1",
    "embed": "roc_auc",
}
"""What slices are ranked by."""
_MOST_CLASSES_IN_MATRIX = 1000
_MOST_CONFUSED = 100
_MOST_STORED_SCORES = 2**21


@dataclass(frozen=True, slots=True)
class ItemKey:
    index: int
    """The item's position among the examples."""
    group: str = ""
    slices: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Figures:
    """The figures of some items: all of them, or a slice. A task leaves out those that it does not have."""

    metrics: dict[str, Any]
    intervals: dict[str, Interval] = field(default_factory=dict)
    per_class: list[Row] = field(default_factory=list)
    confusion: Array | None = None
    confused: list[Row] = field(default_factory=list)
    best_f1: dict[str, float] | None = None
    operating_points: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    calibration: dict[str, Array] | None = None
    per_item_mean: dict[str, Any] | None = None
    verification: Row | None = None
    folds: list[Row] = field(default_factory=list)
    fold_spread: list[Row] = field(default_factory=list)
    history: list[Row] = field(default_factory=list)
    tiles: int = 0
    settings: Row = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_curves(self, classes: Classes, histograms: dict[int, Histogram], targets: Sequence[str]) -> None:
        named = {classes.labels[index]: histogram for index, histogram in histograms.items() if classes.counted[index]}
        self.curves = curve_points(named)
        for index, histogram in histograms.items():
            self.per_class[index]["best_f1"] = best_f1(histogram)
        self.best_f1 = self.per_class[1].get("best_f1") if classes.binary else None
        self.operating_points = [
            {"label": label, "target": target, **operating_point(histogram, *parse_target(target))}
            for target in targets
            for label, histogram in named.items()
        ]

    def add_confusion(self, classes: Classes, truth: Array, predicted: Array, counts: Array) -> None:
        """From the cells that are not empty. The id after the last class's stands for "unknown"."""
        names, size = [*classes.labels, UNKNOWN], len(classes)
        if size <= _MOST_CLASSES_IN_MATRIX:
            self.confusion = np.zeros((size, size + bool((predicted == size).any())), np.int64)
            self.confusion[truth, predicted] = counts
        totals, wrong = np.bincount(truth, counts), np.flatnonzero(truth != predicted)
        self.confused = [
            {
                "truth": names[truth[cell]],
                "predicted": names[predicted[cell]],
                "count": counts[cell],
                "share": counts[cell] / totals[truth[cell]],
            }
            for cell in wrong[np.argsort(-counts[wrong], kind="stable")[:_MOST_CONFUSED]]
        ]


@dataclass(frozen=True)
class Results:
    task: str
    labels: Sequence[str]
    count: int
    groups: int | None
    figures: Figures
    slices: dict[str, list[Row]]
    states: bytes = b""
    """The table of items as a .npz file, if it was asked for."""
    model: Row = field(default_factory=dict)
    seconds: float = 0

    def to_json(self) -> Row:
        own = {name: value for name, value in vars(self).items() if name not in ("figures", "states")}
        return dict(plain({"format": FORMAT, **own, **vars(self.figures)}))


Score = Callable[[Array, Resampler, Slice | None], Figures]
"""Gives the figures of some rows, which are a slice or else the whole."""


def build_report(
    settings: EvaluateSettings, classes: Classes, keys: Sequence[ItemKey], score: Score, table: ItemTable | None
) -> Results:
    """There is a key for each row, in the order of the items. Cross-validation may test an item in several rows."""
    items = np.array([key.index for key in keys], np.int64)
    groups = number_groups([key.group for key in keys], items.tolist())
    figures = score(np.arange(len(keys)), Resampler(groups, settings.seed), None)
    figures.settings |= {"ignore": ",".join(settings.ignore) or None, "seed": settings.seed}
    members: dict[Slice, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        for entry in key.slices.items():
            members[entry].append(row)
    slices: dict[str, list[Row]] = defaultdict(list)
    for (column, value), rows in sorted(members.items()):
        own = score(np.array(rows), Resampler(groups[rows], settings.seed), (column, value))
        per_class = [entry for entry in own.per_class if entry["support"] or entry["fp"]]
        counts = {"value": value, "count": len(np.unique(items[rows])), "groups": len(np.unique(groups[rows]))}
        slices[column].append(counts | {"metrics": own.metrics, "intervals": own.intervals, "per_class": per_class})
    for entries in slices.values():
        entries.sort(key=lambda entry: _last_if_undefined(entry["metrics"][MAIN_METRICS[classes.task]]))
    grouped = len(np.unique(groups)) if any(key.group for key in keys) else None
    states = _store(table, items) if table is not None and settings.states else b""
    return Results(classes.task, classes.labels, len(np.unique(items)), grouped, figures, slices, states)


def _last_if_undefined(value: float | None) -> float:
    return math.inf if value is None or math.isnan(value) else value


def _store(table: ItemTable, items: Array) -> bytes:
    """Scores are left out where they would make the file large. Areas then compare without intervals."""
    if table.scores and table.scores["keys"].size > _MOST_STORED_SCORES:
        table = replace(table, scores={})
    arrays: dict[str, Any] = {"format": FORMAT, "items": np.unique(items, return_inverse=True)[1], **table.to_arrays()}
    # As np.savez_compressed, which has no choice of level, and takes three times as long for nearly the same size.
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return buffer.getvalue()


def plain(value: Any) -> Any:
    """As JSON can hold it: an undefined figure is None."""
    if value is None or type(value) in (str, bool, int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f":
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
