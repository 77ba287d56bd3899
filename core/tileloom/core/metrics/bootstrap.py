"""95% intervals, by resampling images with replacement.

Images fall into a bounded number of groups, and it is the groups that are resampled, so the cost does
not grow with the data set. Up to GROUPS images, each is a group of its own.
"""

import numpy as np

from tileloom.core.metrics.curves import AREAS, areas, binned_areas
from tileloom.core.metrics.histogram import Histogram
from tileloom.core.types import Array

GROUPS = 256
RESAMPLES = 1000
_ROUNDING = 1e-12
# Bin edges, as shares of the positives and of the negatives; closer at the ends, where curves bend.
_SHARES = (1 - np.cos(np.linspace(0, np.pi, 48))) / 2


def group_of(indices: Array) -> Array:
    """Scatter later images by a hash, since a data set's order usually follows its classes."""
    mixed = indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.where(indices < GROUPS, indices, (mixed >> np.uint64(40)).astype(np.intp) % GROUPS)


class Resampler:
    def __init__(self, groups: int, seed: int) -> None:
        self._groups = groups
        draws = np.random.default_rng(seed).integers(0, groups, (RESAMPLES, groups))
        cells = draws + groups * np.arange(RESAMPLES)[:, None]
        self._weights = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)

    def sums(self, by_group: Array) -> Array:
        """(resamples, ...) for (groups, ...)."""
        return np.tensordot(self._weights, by_group, axes=1)

    def areas(
        self, whole: Histogram, group: Array, keys: Array, negatives: Array, positives: Array
    ) -> dict[str, Array]:
        """Each resample's areas, for entries of so many negatives and positives at a key in a group.

        They are taken on coarse bins, and moved by what those bins change in the whole's own areas.
        """
        if not whole.positives.any():
            return {name: np.full(RESAMPLES, np.nan) for name in AREAS}
        marks = np.unique([_quantiles(whole.positives), _quantiles(whole.negatives)])
        edges = np.unique([whole.low[marks], whole.high[marks] + 1])
        bins = len(edges) + 1
        cells = group * bins + edges.searchsorted(keys, side="right")
        tables = [np.bincount(cells, n, self._groups * bins).reshape(-1, bins) for n in (negatives, positives)]
        filled = (tables[0] + tables[1]).any(axis=0)
        tables = [table[:, filled] for table in tables]
        exact, coarse = areas(whole), binned_areas(tables[0].sum(axis=0), tables[1].sum(axis=0), False)
        drawn = binned_areas(self.sums(tables[0]), self.sums(tables[1]), False)
        return {name: np.clip(drawn[name] + exact[name] - coarse[name], 0, 1) for name in AREAS}

    def intervals(self, drawn: dict[str, Array]) -> dict[str, list[float] | None]:
        """Undefined for one image, and for a figure that is undefined in most resamples.

        Also where resamples do not differ, as with no mistakes: a width of 0 would claim a certainty that is not there.
        """
        found: dict[str, list[float] | None] = {}
        for name, values in drawn.items():
            defined = values[~np.isnan(values)]
            enough = self._groups > 1 and len(defined) > RESAMPLES / 2
            low, high = np.percentile(defined, [2.5, 97.5]).tolist() if enough else (0, 0)
            found[name] = [low, high] if high - low > _ROUNDING else None
        return found


def _quantiles(counts: Array) -> Array:
    running = counts.cumsum()
    found: Array = running.searchsorted(np.maximum(_SHARES * running[-1], min(1, running[-1])))
    return found


def stack_classes(per_class: list[dict[str, Array]]) -> dict[str, Array]:
    """(..., classes) for each name."""
    return {name: np.stack([entry[name] for entry in per_class], axis=-1) for name in per_class[0]}
