"""The way back from the grid that a model sees to the grid of its input."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from tileloom.core.transforms.resampling import Weights, resample, selection
from tileloom.core.types import Array, Geometry, Shape


@dataclass(frozen=True)
class _Axis:
    """One of the model's axes."""

    source: int
    """Which of the input's axes it is."""
    covers: range
    """The input's indices along that axis, in the model's direction."""
    resamplings: tuple[Callable[[], Weights], ...] = ()
    """Each gives the weights that undo one resampling. They are built on use, since a header may claim any size."""

    @property
    def window(self) -> slice:
        return slice(self.covers.start, self.covers.stop if self.covers.stop >= 0 else None, self.covers.step)

    def weights(self) -> Weights | None:
        return reduce(operator.matmul, (build() for build in self.resamplings)) if self.resamplings else None


@dataclass(frozen=True)
class Inverse:
    """A grid, and how it came from the input's. Each step that moves pixels records itself here."""

    input_size: Shape
    size: Shape
    geometry: Geometry
    axes: tuple[_Axis, ...]

    @classmethod
    def identity(cls, size: Shape, geometry: Geometry) -> "Inverse":
        return cls(size, size, geometry, tuple(_Axis(axis, range(side)) for axis, side in enumerate(size)))

    def transposed(self, order: Sequence[int]) -> "Inverse":
        size, axes = tuple(self.size[axis] for axis in order), tuple(self.axes[axis] for axis in order)
        return Inverse(self.input_size, size, self.geometry.transposed(order), axes)

    def sliced(self, axis: int, part: slice) -> "Inverse":
        """After an axis is cut or flipped."""
        kept, old = range(self.size[axis])[part], self.axes[axis]
        if not old.resamplings:
            return self._changed(axis, len(kept), kept.start, kept.step, replace(old, covers=old.covers[part]))
        back = partial(_nearest_kept, self.size[axis], kept)
        if len(kept) == self.size[axis]:
            return self.resampled(axis, len(kept), kept.start, kept.step, back)
        # Only the input's pixels that lie mostly within the cut still have a result.
        weights = old.weights()
        assert weights is not None
        shares = weights[:, part].sum(axis=1)
        inside = np.flatnonzero(shares >= min(0.5, shares.max()))
        rows = slice(int(inside[0]), int(inside[-1]) + 1)
        new = _Axis(old.source, old.covers[rows], (lambda: weights[rows], back))
        return self._changed(axis, len(kept), kept.start, kept.step, new)

    def resampled(self, axis: int, length: int, first: float, step: float, back: Callable[[], Weights]) -> "Inverse":
        """After an axis is sampled at `first + i * step`. `back` gives the weights that undo that."""
        old = self.axes[axis]
        return self._changed(axis, length, first, step, replace(old, resamplings=(*old.resamplings, back)))

    def _changed(self, axis: int, length: int, first: float, step: float, new: _Axis) -> "Inverse":
        size = (*self.size[:axis], length, *self.size[axis + 1 :])
        axes = (*self.axes[:axis], new, *self.axes[axis + 1 :])
        return Inverse(self.input_size, size, self.geometry.resampled(axis, first, step), axes)

    @property
    def resamples(self) -> bool:
        """Whether the way back needs class scores. If not, `restore` takes the class ids themselves."""
        return any(axis.resamplings for axis in self.axes)

    @property
    def covered_size(self) -> Shape:
        """The part of the input that the model saw, in the input's pixels and the model's order of axes."""
        return tuple(len(axis.covers) for axis in self.axes)

    def restore(self, values: Array) -> Array:
        """Undo flips, transposes and trimming, which leaves 0, for (..., *covered_size) values."""
        if [(axis.source, axis.covers) for axis in self.axes] == list(enumerate(map(range, self.input_size))):
            return values
        restored = np.zeros((*values.shape[: -len(self.size)], *self.input_size), values.dtype)
        self.view(restored)[...] = values
        return restored

    def view(self, array: Array) -> Array:
        """The part of (..., *input_size) that the model saw, with the model's order and direction of axes."""
        leading = array.ndim - len(self.axes)
        turned = array.transpose(*range(leading), *(leading + axis.source for axis in self.axes))
        return turned[(slice(None),) * leading + tuple(axis.window for axis in self.axes)]

    def needed(self, region: Array) -> Array:
        """The model's pixels that the result within a region depends on. Both are bool."""
        needed = self.view(region)
        for index, axis in enumerate(self.axes):
            if (weights := axis.weights()) is not None:
                needed = resample(needed, weights.T.tocsr(), index) > 0
        return needed


def _nearest_kept(length: int, kept: range) -> Weights:
    """The weights that undo keeping only these indices of an axis."""
    return selection(np.clip((np.arange(length) - kept.start) * kept.step, 0, len(kept) - 1), len(kept))
