"""Scoring segmentation. What is kept of an image is counts, so memory does not grow with its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.core.metrics.bootstrap import RESAMPLES, Resampler, group_of, stack_classes
from tileloom.core.metrics.confusion import class_rates, confusion_matrix, from_confusion, headline
from tileloom.core.metrics.curves import AREAS, areas, best_f1, curve_points
from tileloom.core.metrics.histogram import Histogram, merge
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_GROUP_BINS = 1024
_MOST_CURVES = 10


@dataclass(frozen=True)
class PixelCounts:
    """One image, or the sum of several."""

    confusion: Array
    histograms: list[Histogram] | None
    """One for each class, or the second's alone where there are two. None for a hard mask."""

    @classmethod
    def of(cls, truth: Array, predicted: Array, scores: Sequence[Array] | None, classes: int) -> "PixelCounts":
        """For the ids and scores of the pixels that count, each of one dimension."""
        confusion = confusion_matrix(truth, predicted, classes)
        if scores is None:
            return cls(confusion, None)
        first = classes - len(scores)
        return cls(confusion, [Histogram.of(plane, truth == first + i) for i, plane in enumerate(scores)])

    def to_arrays(self) -> list[Array]:
        """The confusion matrix, then each histogram as four rows, after a column of its dropped bits."""
        tables = [np.stack([h.low, h.high, h.negatives, h.positives]) for h in self.histograms or ()]
        bits = [histogram.dropped_bits for histogram in self.histograms or ()]
        return [
            self.confusion,
            *(np.insert(t, 0, b, axis=1).astype(np.uint32) for t, b in zip(tables, bits, strict=True)),
        ]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array], classes: int) -> "PixelCounts":
        confusion, *tables = arrays or [np.empty(0)]
        sound = all(
            table.ndim == 2 and len(table) == 4 and table.dtype == np.uint32 and table[0, 0] < 32 for table in tables
        )
        if confusion.shape != (classes, classes) or len(tables) not in (0, 1 if classes == 2 else classes) or not sound:
            raise InvalidInput("the counts are not as a counting stream gave them")
        histograms = [
            Histogram(t[0, 1:], t[1, 1:], t[2, 1:].astype(int), t[3, 1:].astype(int), int(t[0, 0])) for t in tables
        ]
        return cls(confusion.astype(np.int64), histograms or None)

    def per_class(self, both: bool = True) -> dict[str, Array]:
        """With `both` false, the first of two classes gets the second's areas, which saves their cost."""
        rates = class_rates(from_confusion(self.confusion))
        if self.histograms is None:
            return rates | {name: np.full(len(self.confusion), np.nan) for name in AREAS}
        found = [areas(histogram) for histogram in self.histograms]
        if len(found) == 1:
            found.insert(0, areas(self.histograms[0].mirrored()) if both else found[0])
        return rates | stack_classes(found)

    def metrics(self) -> dict[str, Array]:
        return headline(self.per_class(both=False), from_confusion(self.confusion))


@dataclass
class _Group:
    counts: Array
    histograms: list[Histogram]


class PixelTally:
    """The sum of a data set's images, and what its intervals need."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._confusion = np.zeros((len(labels),) * 2, np.int64)
        self._scored = range(1, 2) if len(labels) == 2 else range(len(labels))
        self._histograms = [Histogram.empty() for _ in self._scored]
        self._groups: dict[int, _Group] = {}
        self.has_scores = True
        """False once a hard mask is among the predictions."""

    def add(self, index: int, image: PixelCounts) -> None:
        self._confusion += image.confusion
        blank = _Group(np.zeros((len(self._labels), 4), np.int64), [Histogram.empty() for _ in self._scored])
        group = self._groups.setdefault(int(group_of(np.array([index]))[0]), blank)
        group.counts += from_confusion(image.confusion)
        self.has_scores &= image.histograms is not None
        for place, histogram in enumerate(image.histograms or ()):
            self._histograms[place] = merge([self._histograms[place], histogram])
            coarse = merge([histogram], _GROUP_BINS)
            group.histograms[place] = merge([group.histograms[place], coarse], _GROUP_BINS)

    def summary(self, seed: int) -> dict[str, Any]:
        whole = PixelCounts(self._confusion, self._histograms if self.has_scores else None)
        per_class, totals = whole.per_class(), from_confusion(self._confusion)
        histograms = dict(zip(self._scored, whole.histograms or (), strict=False))
        best = {index: best_f1(histogram) for index, histogram in histograms.items()}
        commonest = sorted(histograms, key=lambda index: -self._confusion[index].sum())[:_MOST_CURVES]
        return {
            "metrics": headline(per_class, totals),
            "intervals": self._intervals(seed) if self._groups else {},
            "confusion": self._confusion,
            "per_class": [
                {
                    "label": label,
                    **{name: values[index] for name, values in per_class.items()},
                    "support": self._confusion[index].sum(),
                    "best_f1": best.get(index),
                }
                for index, label in enumerate(self._labels)
            ],
            "best_f1": best.get(1) if len(self._labels) == 2 else None,
            "curves": [c for i in sorted(commonest) for c in curve_points(self._labels[i], histograms[i])],
        }

    def _intervals(self, seed: int) -> dict[str, list[float] | None]:
        groups = [self._groups[number] for number in sorted(self._groups)]
        resampler = Resampler(len(groups), seed)
        drawn = resampler.sums(np.stack([group.counts for group in groups]))
        found = [{name: np.full(RESAMPLES, np.nan) for name in AREAS} for _ in self._labels]
        for place, index in enumerate(self._scored if self.has_scores else ()):
            parts = [group.histograms[place] for group in groups]
            found[index] = resampler.areas(
                self._histograms[place],
                np.repeat(np.arange(len(parts)), [len(part.low) for part in parts]),
                np.concatenate([(part.low + part.high) // 2 for part in parts]),
                np.concatenate([part.negatives for part in parts]),
                np.concatenate([part.positives for part in parts]),
            )
        return resampler.intervals(headline(class_rates(drawn) | stack_classes(found), drawn))
