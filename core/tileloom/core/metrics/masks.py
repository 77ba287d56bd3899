"""The metrics of a segmentation. Each turns an item's masks into a small state, from which its figures follow."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from tileloom.core.metrics import histogram
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.confusion import class_rates, confusion_matrix, from_confusion, from_totals
from tileloom.core.metrics.curves import class_areas
from tileloom.core.metrics.histogram import Histogram
from tileloom.core.types import Array, Geometry
from tileloom.wire.errors import InvalidInput


@dataclass(frozen=True)
class MaskPair:
    """An item's truth and prediction, on any number of axes."""

    truth: Array
    """Class ids, (*spatial); or for overlapping classes bool (classes, *spatial)."""
    predicted: Array
    scores: Array | None = None
    """float32 (classes with scores, *spatial). None for a hard mask."""
    scored: Array | None = None
    """bool (*spatial): the pixels that count. Default: all."""
    geometry: Geometry = field(default_factory=Geometry)
    cut: bool = False
    """Whether a mask had soft edges or JPEG noise, and was cut at half range."""

    def pick(self, plane: Array) -> Array:
        """The pixels that count, in one dimension."""
        return plane.ravel() if self.scored is None else plane[self.scored]

    def within(self, masks: Array) -> Array:
        """With 0 where pixels do not count."""
        return masks if self.scored is None else masks * self.scored

    @cached_property
    def true_ids(self) -> Array:
        return self.pick(self.truth)


class Metric(Protocol):
    """A state is one array, so that it can cross the network and come back."""

    name: str
    """With a version, which changes whenever the state's layout or meaning does."""

    def update(self, masks: MaskPair) -> Array: ...

    def merge(self, a: Array, b: Array) -> Array:
        """The state of an item, from those of two of its parts."""
        ...

    def compute(self, state: Array) -> dict[str, Array]:
        """Each figure, as (classes,)."""
        ...

    def fits(self, state: Array) -> bool:
        """Whether a state that came back has this metric's layout."""
        ...


class Overlap:
    """The confusion matrix; or for overlapping classes, each one's counts."""

    name = "overlap/1"

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self.shape = (len(classes), 4 if classes.multilabel else len(classes))

    def update(self, masks: MaskPair) -> Array:
        if not self._classes.multilabel:
            return confusion_matrix(masks.true_ids, masks.pick(masks.predicted), len(self._classes))
        planes = zip(map(masks.pick, masks.truth), map(masks.pick, masks.predicted), strict=True)
        totals = [(*map(np.count_nonzero, (true & called, called, true)), len(true)) for true, called in planes]
        return from_totals(*np.array(totals, np.int64).T)

    def merge(self, a: Array, b: Array) -> Array:
        return np.asarray(a + b)

    def counts(self, state: Array) -> Array:
        return state if self._classes.multilabel else from_confusion(state)

    def compute(self, state: Array) -> dict[str, Array]:
        return class_rates(self.counts(state))

    def fits(self, state: Array) -> bool:
        return state.shape == self.shape


class Curves:
    """A histogram of scores for each class that has them.

    The state has a column for each bin: its lowest and highest key, its negatives and its positives. Before each
    histogram comes a column with its length and its dropped bits, and after it comes that of its ties. For a hard
    mask the state is a single 0.
    """

    name = "histograms/2"

    def __init__(self, classes: Classes) -> None:
        self._classes = classes

    def update(self, masks: MaskPair) -> Array:
        found = []
        for index, plane in zip(self._classes.with_scores, () if masks.scores is None else masks.scores, strict=False):
            truth = masks.pick(masks.truth[index]) if self._classes.multilabel else masks.true_ids == index
            found.append(Histogram.of(masks.pick(plane), truth))
        return self.pack(found)

    def pack(self, histograms: list[Histogram]) -> Array:
        tables = [
            table
            for whole in histograms
            for own in (whole, whole.ties or Histogram.empty())
            for table in (
                [[len(own.low)], [own.dropped_bits], [0], [0]],
                [own.low, own.high, own.negatives, own.positives],
            )
        ]
        return np.concatenate(tables, axis=1, dtype=np.int64) if tables else np.zeros(1, np.int64)

    def unpack(self, state: Array) -> dict[int, Histogram]:
        """By class id."""
        found, start = {}, 0

        def read() -> Histogram:
            nonlocal start
            length, dropped = state[:2, start].tolist()
            low, high, negatives, positives = state[:, start + 1 : start + 1 + length]
            start += 1 + length
            return Histogram(low.astype(np.uint32), high.astype(np.uint32), negatives, positives, dropped)

        for index in self._classes.with_scores if state.ndim == 2 else ():
            whole, ties = read(), read()
            found[index] = replace(whole, ties=ties) if len(ties.low) else whole
        return found

    def merge(self, a: Array, b: Array) -> Array:
        pairs = zip(self.unpack(a).values(), self.unpack(b).values(), strict=False)
        return self.pack([histogram.merge(pair) for pair in pairs])

    def compute(self, state: Array) -> dict[str, Array]:
        return class_areas(self.unpack(state), len(self._classes))

    def fits(self, state: Array) -> bool:
        try:
            found = [own for whole in self.unpack(state).values() for own in (whole, whole.ties) if own]
            return state.dtype == np.int64 and all(0 <= own.dropped_bits < 32 for own in found)
        except (IndexError, ValueError):
            return False


class WholeMaskMetric:
    """A figure for each class, as (figures, classes), which cannot be put together from parts of a mask."""

    name: str

    def __init__(self, classes: Classes, figures: tuple[str, ...]) -> None:
        self.classes, self.figures = classes, figures

    def merge(self, a: Array, b: Array) -> Array:
        raise InvalidInput(f"{', '.join(self.figures)} need the whole mask at once, and this item comes in parts")

    def compute(self, state: Array) -> dict[str, Array]:
        return dict(zip(self.figures, state, strict=True))

    def fits(self, state: Array) -> bool:
        return state.shape == (len(self.figures), len(self.classes))


def truth_checksum(masks: MaskPair, classes: Classes) -> int:
    """Of the truth where it counts, so that two reports can be shown to share it."""
    truth = masks.within(masks.truth) if classes.multilabel else masks.true_ids
    return zlib.crc32(np.ascontiguousarray(truth).data)
