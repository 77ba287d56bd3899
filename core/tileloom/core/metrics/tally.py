"""From the states of segmented items to their report."""

import threading
from dataclasses import dataclass, replace

import numpy as np

from tileloom.core.metrics.bootstrap import Resampler
from tileloom.core.metrics.confusion import mean_defined, occurs, overall_figures, support
from tileloom.core.metrics.curves import class_areas
from tileloom.core.metrics.estimates import estimate
from tileloom.core.metrics.histogram import Histogram, merge
from tileloom.core.metrics.masks import Curves, Overlap
from tileloom.core.metrics.pooling import PooledHistograms
from tileloom.core.metrics.report import Figures, ItemKey, Results, Row, Slice, build_report
from tileloom.core.metrics.segmentation import FACTS, MaskMetrics, State
from tileloom.core.metrics.table import ItemTable
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput
from tileloom.wire.geometry import UNITS
from tileloom.wire.settings import EvaluateSettings

_CLASS_COLUMNS = {"dice": "f1", "iou": "iou", "precision": "precision", "recall": "recall"}


@dataclass(frozen=True)
class _Item:
    key: ItemKey
    counts: Array
    scores: Array | None
    """A coarse histogram's keys, negatives and positives, as (3, classes with scores, bins)."""
    hard: bool
    figures: dict[str, float]
    class_figures: dict[str, Array]
    tiles: int
    cut: bool
    unit: str
    axes: int


class MaskTally:
    """Reduces item states to a report. Threads may add items in any order, which does not change the result."""

    def __init__(self, metrics: MaskMetrics, settings: EvaluateSettings) -> None:
        self._metrics, self._classes, self._settings = metrics, metrics.classes, settings
        self._bins = min(max(2048 // len(self._classes.with_scores), 48), 512)
        self._adding = threading.Lock()
        self._items: list[_Item] = []
        self._overlap = np.zeros(metrics.overlap.shape, np.int64)
        self._pooled = PooledHistograms()
        """Exact enough for the areas, which an item's own coarse histogram is not."""

    @property
    def values(self) -> int:
        """About how many numbers are held."""
        return len(self._classes.with_scores) * (len(self._items) * (3 * self._bins + 16) + self._pooled.slice_values)

    def describe(self, state: State) -> Row:
        """The row of a state that is not added, such as a part's."""
        return self._row(state, *self._figures(state))

    def add(self, key: ItemKey, state: State) -> Row:
        counts, per_class, figures = self._figures(state)
        histograms = self._metrics.curves.unpack(state[Curves.name])
        hard = not histograms
        if hard and not counts[self._classes.with_scores, :2].any():
            # A blank picture among probability maps is one of them, whose scores are all 0.
            zero = np.zeros(1, np.uint32)
            histograms = {i: Histogram(zero, zero, counts[i, 3:], counts[i, 2:3]) for i in self._classes.with_scores}
        _, tiles, cut, _, unit, axes = state[FACTS].tolist()
        extras = {"mean_dice": per_class["f1"]} | {name: per_class[name] for name in self._metrics.extras}
        item = _Item(
            key,
            counts,
            self._coarse(histograms),
            hard,
            figures,
            extras,
            int(tiles),
            bool(cut),
            UNITS[int(unit)],
            int(axes),
        )
        with self._adding:
            self._items.append(item)
            self._overlap += state[Overlap.name]
            self._pooled.add(histograms, key.slices.items())
        return self._row(state, counts, per_class, figures)

    def _coarse(self, histograms: dict[int, Histogram]) -> Array | None:
        table = np.zeros((3, len(histograms), self._bins), np.uint32)
        for place, own in enumerate(merge([replace(fine, ties=None)], self._bins) for fine in histograms.values()):
            table[0, place, : len(own.low)] = (own.low + own.high) // 2
            table[1:, place, : len(own.low)].view(np.float32)[:] = own.negatives, own.positives
        return table if histograms else None

    def _figures(self, state: State) -> tuple[Array, dict[str, Array], dict[str, float]]:
        """An item's counts, its figures for each class, and its overall figures."""
        classes, extras = self._classes, self._metrics.extras
        counts, per_class = self._metrics.overlap.counts(state[Overlap.name]), self._metrics.compute(state)
        pooled = {
            name: values for name, values in per_class.items() if name not in ("hd95", "assd", "surface_dice", "cldice")
        }
        figures = overall_figures(classes, np.arange(len(classes)), counts, pooled)
        figures["mean_dice"] = mean_defined(per_class["f1"], classes.foreground)
        figures |= {name: mean_defined(per_class[name], classes.foreground) for name in extras}
        return counts, per_class, {name: float(value) for name, value in figures.items()}

    def _row(self, state: State, counts: Array, per_class: dict[str, Array], figures: dict[str, float]) -> Row:
        classes, (checksum, _, cut, millilitres, *_) = self._classes, state[FACTS].tolist()
        row: Row = {**figures, "pixels": counts[0].sum()}
        if classes.binary:
            row |= zip(("tn", "fp", "fn", "tp"), state[Overlap.name].ravel(), strict=True)
        row |= {"cut_at_half": bool(cut), "truth_checksum": None if np.isnan(checksum) else f"{int(checksum):08x}"}
        columns = {name: per_class[source] for name, source in _CLASS_COLUMNS.items()}
        columns |= {name: per_class[name] for name in self._metrics.extras}
        if millilitres:
            columns["true_ml"] = support(counts) * millilitres
            columns["predicted_ml"] = counts[:, :2].sum(axis=1) * millilitres
        shown = np.flatnonzero(occurs(counts) & classes.counted).tolist()
        return row | {"classes": {classes.labels[i]: {name: v[i] for name, v in columns.items()} for i in shown}}

    def report(self, threshold: float | None, ran_model: bool = False) -> Results:
        units = sorted({item.unit or "pixels" for item in self._items})
        measures = set(self._metrics.extras) - {"cldice"}
        if measures and len(units) > 1:
            raise InvalidInput(
                f"distances would be in {' for some items and in '.join(units)} for others, so their mean would be "
                "meaningless; score those items apart, or save them all with their spacing"
            )
        self._items.sort(key=lambda item: item.key.index)
        table = self._table()

        def score(rows: Array, resampler: Resampler, scope: Slice | None) -> Figures:
            return self._score(table.take(rows) if scope else table, resampler, scope)

        results = build_report(self._settings, self._classes, [item.key for item in self._items], score, table)
        self._add_totals(results.figures)
        decided = ran_model or not all(item.hard for item in self._items)
        results.figures.settings["threshold"] = threshold if decided else None
        if measures:
            results.figures.settings["distance_unit"] = next(iter(units), None)
        if self._items and not table.scores:
            cause = (
                "An item has too many probabilities to keep" if ran_model else "Hard masks are among the predictions"
            )
            results.figures.notes.append(f"{cause}, so curves and their areas are undefined.")
        if self._items and not decided and self._settings.threshold is not None:
            results.figures.notes.append("The predictions are hard masks, to which no threshold applies.")
        return results

    def _table(self) -> ItemTable:
        items, size = self._items, len(self._classes)
        counts = np.array([item.counts for item in items], np.int64).reshape(-1, size, 4)
        coarse, scores = [item.scores for item in items if item.scores is not None], {}
        if len(coarse) == len(items) and not all(item.hard for item in items):
            keys, negatives, positives = np.stack(coarse, axis=1)
            scores = {"keys": keys, "negatives": negatives.view(np.float32), "positives": positives.view(np.float32)}
        class_means = {
            name: np.array([item.class_figures[name] for item in items]).reshape(-1, size)
            for name in ("mean_dice", *self._metrics.extras)
        }
        tp, fp, fn, _ = np.moveaxis(counts, -1, 0)
        return ItemTable(counts[:, 0].sum(axis=1), tp, tp + fp, tp + fn, scores, class_means=class_means)

    def _score(self, table: ItemTable, resampler: Resampler, scope: Slice | None) -> Figures:
        classes, histograms = self._classes, self._pooled.of(scope) if table.scores else {}
        mirrored = {0: histograms[1].mirrored()} if classes.binary and histograms else {}
        figures = Figures(**vars(estimate(table, classes, resampler, class_areas(mirrored | histograms, len(classes)))))
        true, called = table.actual > 0, table.predicted > 0
        cases = {
            "items": true.sum(axis=0),
            "missed": (true > called).sum(axis=0),
            "spurious": (called > true).sum(axis=0),
        }
        for index, entry in enumerate(figures.per_class):
            entry |= {name: values[index] for name, values in cases.items()} | {"best_f1": None}
        for name in ("missed", "spurious"):
            figures.metrics[name] = cases[name][classes.foreground].sum() if len(table) else None
        if scope is None:
            figures.add_curves(classes, histograms, self._settings.targets)
        return figures

    def _add_totals(self, figures: Figures) -> None:
        items = self._items
        if self._classes.multilabel:
            figures.confusion = self._overlap.sum(axis=0)[[3, 1, 2, 0]].reshape(2, 2)
        else:
            truth, predicted = np.nonzero(self._overlap)
            figures.add_confusion(self._classes, truth, predicted, self._overlap[truth, predicted])
        names = items[0].figures if items else ()
        figures.per_item_mean = {name: mean_defined(np.array([item.figures[name] for item in items])) for name in names}
        figures.settings["axes"] = max((item.axes for item in items), default=None)
        figures.tiles = sum(item.tiles for item in items)
        if "surface_dice" in self._metrics.extras:
            figures.settings["tolerance"] = self._settings.surface_tolerance
        if cut := sum(item.cut for item in items):
            figures.notes.append(f"{cut} of the items had a mask with soft edges or JPEG noise, cut at half range.")
