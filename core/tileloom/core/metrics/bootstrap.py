"""95% intervals, by resampling groups of items with replacement. An item with no group is a group of its own.

Past SETS groups, the groups are dealt at random into that many sets, and the sets are resampled, so that the cost
does not grow with the data set.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tileloom.core.metrics.student import critical_value
from tileloom.core.types import Array

SETS = 256
RESAMPLES = 1000
_ROUNDING = 1e-12


def number_groups(groups: Sequence[str], items: Sequence[int] | None = None) -> Array:
    """A number for each row: its group's, or its item's where it has no group. By default each row is an item."""
    numbers: dict[str | int, int] = {}
    keys = (group or item for group, item in zip(groups, range(len(groups)) if items is None else items, strict=True))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)


class Resampler:
    """Sums over the rows of a table: in draw 0 over the rows as they are, and in each later draw over a resample.

    The same groups and seed give the same draws, which pairs the draws of two tables.
    """

    def __init__(self, groups: Array, seed: int) -> None:
        distinct, numbers = np.unique(groups, return_inverse=True)
        rng = np.random.default_rng(seed)
        self.grouped = len(distinct) < len(groups)
        self.count = min(len(distinct), SETS)
        self.sets: Array = numbers if len(distinct) <= SETS else rng.permutation(len(distinct))[numbers] % SETS
        self._members = [np.flatnonzero(self.sets == number) for number in range(self.count)]
        draws = rng.integers(0, max(self.count, 1), (RESAMPLES, self.count))
        cells = draws + self.count * np.arange(RESAMPLES)[:, None]
        drawn = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
        self._weights = np.vstack([np.ones(self.count), drawn])

    def by_set(self, values: Array) -> Array:
        """(sets, ...) for (rows, ...)."""
        sums = [values[rows].sum(axis=0, dtype=float) for rows in self._members]
        return np.array(sums, float).reshape(self.count, *values.shape[1:])

    def draw(self, by_set: Array) -> Array:
        """(draws, ...) for (sets, ...)."""
        return np.tensordot(self._weights, by_set, axes=1)

    def sums(self, values: Array) -> Array:
        """(draws, ...) for (rows, ...)."""
        return self.draw(self.by_set(values))


@cache
def _tail(sets: int) -> float:
    """The share of the resamples to leave out on each side.

    Resamples of a few groups vary less than new samples would. Hesterberg's expanded percentile interval makes up
    for that, by the factor that separates a t interval from a normal one.
    """
    reach = math.sqrt(sets / (sets - 1)) * critical_value(sets - 1) if sets > 1 else 0
    return math.erfc(reach / math.sqrt(2)) / 2


def percentile_interval(draws: Array, sets: Array | int) -> Array:
    """(2, ...) for a figure's (draws, ...), to which so many sets contribute.

    NaN for one set, for a figure that is undefined in most resamples, and where the resamples do not differ:
    a width of 0 would claim a certainty that is not there.
    """
    ordered = np.sort(draws[1:], axis=0)
    defined = np.count_nonzero(~np.isnan(ordered), axis=0)
    tail = np.array([_tail(count) for count in np.ravel(sets).tolist()]).reshape(np.shape(sets))
    skipped = np.floor(tail * defined).astype(int)
    low, high = (np.take_along_axis(ordered, at[None] % RESAMPLES, 0)[0] for at in (skipped, defined - 1 - skipped))
    return np.where((defined > RESAMPLES / 2) & (np.greater(sets, 1)) & (high - low > _ROUNDING), [low, high], np.nan)
