"""Each class's histogram of scores over all items, and over each slice of them."""

from collections.abc import Iterable

from tileloom.core.metrics.histogram import FINE, Histogram, merge
from tileloom.core.metrics.report import Slice

_SLICE_BINS = 2**13
_MOST_WAITING = 64


class PooledHistograms:
    """A merge goes through the whole sum, however little is added, so small items wait and are merged together."""

    def __init__(self) -> None:
        self._sums: dict[Slice | None, dict[int, Histogram]] = {None: {}}
        self._waiting: dict[tuple[Slice | None, int], list[Histogram]] = {}
        self._waiting_items = self._waiting_bins = 0

    @property
    def slice_values(self) -> int:
        """About how many numbers the slices hold for each class."""
        return (len(self._sums) - 1) * 6 * _SLICE_BINS

    def add(self, histograms: dict[int, Histogram], slices: Iterable[Slice]) -> None:
        for scope in (None, *slices):
            self._sums.setdefault(scope, {})
            for index, own in histograms.items():
                self._waiting.setdefault((scope, index), []).append(own)
        self._waiting_items += 1
        self._waiting_bins += sum(len(own.low) for own in histograms.values())
        if self._waiting_items == _MOST_WAITING or 2 * self._waiting_bins > FINE * len(histograms):
            self._merge()

    def _merge(self) -> None:
        """Every class at once, since an item's histograms share one array, which any of them keeps in memory."""
        for (scope, index), parts in self._waiting.items():
            sums = self._sums[scope]
            sums[index] = merge([sums.get(index, Histogram.empty()), *parts], _SLICE_BINS if scope else FINE)
        self._waiting.clear()
        self._waiting_items = self._waiting_bins = 0

    def of(self, scope: Slice | None) -> dict[int, Histogram]:
        """By class id, for a slice or else for all items."""
        self._merge()
        return self._sums[scope]
