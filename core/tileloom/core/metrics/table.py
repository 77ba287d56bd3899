"""What is kept of each scored item, in one form for every task.

A classified item is a mask of one pixel. Intervals, slices and comparisons are all sums over this table's rows.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tileloom.core.metrics.bootstrap import RESAMPLES, Resampler
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.confusion import class_rates, from_totals, mean_defined, overall_figures, ratio
from tileloom.core.metrics.curves import AREAS, binned_areas
from tileloom.core.types import Array

# Bin edges, as shares of the positives and of the negatives; closer at the ends, where curves bend.
_SHARES = (1 - np.cos(np.linspace(0, np.pi, 48))) / 2


@dataclass(frozen=True)
class Draws:
    """Every figure in each of a resampler's draws."""

    ids: Array
    """The classes that occur."""
    by_set: Array
    """Their counts, (sets, ids, 4)."""
    overall: dict[str, Array]
    """(draws,)."""
    per_class: dict[str, Array]
    """(draws, ids)."""


@dataclass(frozen=True)
class ItemTable:
    """Arrays whose first axis is the items."""

    sizes: Array
    """The number of scored pixels."""
    hits: Array
    """(items, classes): how many of those are truly of a class, and predicted to be."""
    predicted: Array
    actual: Array
    scores: dict[str, Array] = field(default_factory=dict)
    """Coarse histograms: keys, negatives and positives, as (items, classes with scores, bins). Empty if unknown."""
    means: dict[str, Array] = field(default_factory=dict)
    """(items,): the figures that are means over items. NaN where undefined."""
    class_means: dict[str, Array] = field(default_factory=dict)
    """(items, classes): those that are means over items for each class, and then over the foreground."""

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: Array) -> "ItemTable":
        def pick(value: Array | dict[str, Array]) -> Array | dict[str, Array]:
            return {name: array[rows] for name, array in value.items()} if isinstance(value, dict) else value[rows]

        return replace(self, **{name: pick(value) for name, value in vars(self).items()})  # type: ignore[arg-type]

    def to_arrays(self) -> dict[str, Array]:
        flat = {name: value for name, value in vars(self).items() if not isinstance(value, dict)}
        nested = {name: value for name, value in vars(self).items() if isinstance(value, dict)}
        return flat | {f"{name}.{key}": array for name, arrays in nested.items() for key, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "ItemTable":
        def within(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        counts = arrays["sizes"], arrays["hits"], arrays["predicted"], arrays["actual"]
        return cls(*counts, within("scores."), within("means."), within("class_means."))

    def draws(self, classes: Classes, resampler: Resampler, areas: dict[str, Array]) -> Draws:
        """`areas` are each class's exact ones. Those of the coarse histograms only say how much they vary."""
        ids = np.flatnonzero(self.predicted.any(axis=0) | self.actual.any(axis=0) | classes.binary)
        hits, predicted, actual = (resampler.by_set(part)[:, ids] for part in (self.hits, self.predicted, self.actual))
        by_set = from_totals(hits, predicted, actual, resampler.by_set(self.sizes)[:, None])
        counts = resampler.draw(by_set)
        per_class = class_rates(counts) | self._areas(classes, ids, resampler, areas)
        overall = overall_figures(classes, ids, counts, per_class)
        for name, values in self.class_means.items():
            per_class[name] = item_mean(values[:, ids], resampler)
            overall[name] = mean_defined(per_class[name], classes.foreground[ids])
        overall |= {name: item_mean(values, resampler) for name, values in self.means.items()}
        per_class = {name: np.where(classes.counted[ids], values, np.nan) for name, values in per_class.items()}
        return Draws(ids, by_set, overall, per_class)

    def _areas(self, classes: Classes, ids: Array, resampler: Resampler, exact: dict[str, Array]) -> dict[str, Array]:
        found = {name: np.full((1 + RESAMPLES, len(ids)), np.nan) for name in AREAS}
        for name in AREAS:
            found[name][0] = exact[name][ids]
        for column, index in enumerate(ids.tolist() if self.scores else ()):
            if index not in classes.with_scores or np.isnan(exact["pr_auc"][index]):
                continue
            place = classes.with_scores.index(index)
            keys, negatives, positives = (self.scores[name][:, place] for name in ("keys", "negatives", "positives"))
            for name, values in _drawn_areas(keys, negatives, positives, resampler).items():
                found[name][1:, column] = np.clip(values[1:] - values[0] + exact[name][index], 0, 1)
        return found


def item_mean(values: Array, resampler: Resampler) -> Array:
    """In each draw, the mean of the items' values that are defined."""
    return ratio(resampler.sums(np.nan_to_num(values)), resampler.sums(~np.isnan(values)))


def _drawn_areas(keys: Array, negatives: Array, positives: Array, resampler: Resampler) -> dict[str, Array]:
    """For histograms of (items, bins), which are first put on common bins at the quantiles of their scores."""
    order = np.argsort(keys, axis=None)

    def quantiles(counts: Array) -> Array:
        running = counts.ravel()[order].cumsum(dtype=float)
        found: Array = keys.ravel()[order[running.searchsorted(np.maximum(_SHARES * running[-1], min(1, running[-1])))]]
        return found

    marks = np.unique([quantiles(positives), quantiles(negatives)])
    edges = np.unique([marks, marks + 1])
    bins = len(edges) + 1
    cells = (resampler.sets[:, None] * bins + edges.searchsorted(keys, side="right")).ravel()
    tables = [np.bincount(cells, n.ravel(), resampler.count * bins).reshape(-1, bins) for n in (negatives, positives)]
    # Neighbouring bins with no positives act as one. Of many classes, each has few positives and many such bins.
    filled = tables[1].sum(axis=0) > 0
    joined = np.add.reduceat(np.stack(tables, axis=1), np.flatnonzero(filled | np.append(True, filled[:-1])), axis=2)
    drawn = resampler.draw(joined)
    return binned_areas(drawn[:, 0], drawn[:, 1])
