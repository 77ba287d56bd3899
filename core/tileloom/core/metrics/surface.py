"""Distances between the surfaces of two masks, and the overlap of their centrelines.

The definitions are those of MONAI and Metrics Reloaded. A surface is the pixels of a class that have a face
neighbour outside it. Where only one mask holds a class, each figure takes its worst value, so that missing a class
cannot improve a mean: for a distance, that is the image's diagonal.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.masks import MaskPair, WholeMaskMetric
from tileloom.core.types import Array

SURFACE_FIGURES = ("hd95", "assd", "surface_dice")
_ROUNDING = 1 + 1e-6
"""Files store their spacing as float32, which must not push a distance past an equal tolerance."""


def _label_maps(masks: MaskPair, classes: Classes) -> Iterator[tuple[Array, Array, dict[int, int]]]:
    """A true and a predicted map in which 0 is nothing, with the class of each other value. Foreground only."""
    wanted = np.flatnonzero(classes.foreground).tolist()
    if classes.multilabel:
        for index in wanted:
            truth, predicted = (masks.within(side[index]).view(np.uint8) for side in (masks.truth, masks.predicted))
            yield truth, predicted, {1: index}
    else:
        swap = np.uint8(classes.background or 0)  # An exclusive or makes the background 0, and keeps the rest apart.
        truth, predicted = (masks.within(side ^ swap if swap else side) for side in (masks.truth, masks.predicted))
        yield truth, predicted, {index ^ int(swap): index for index in wanted}


def surfaces(ids: Array) -> dict[int, Array]:
    """For each value but 0, the flat indices of its surface, in order. One pass serves every class."""
    inside = np.ones(ids.shape, bool)
    for axis in range(ids.ndim):
        values, flags = np.moveaxis(ids, axis, 0), np.moveaxis(inside, axis, 0)
        same = values[1:] == values[:-1]
        flags[1:] &= same
        flags[:-1] &= same
        flags[0] = flags[-1] = False
    places = np.flatnonzero((ids != 0) > inside)
    found = ids.ravel()[places]
    parts = np.split(places[np.argsort(found, kind="stable")], np.bincount(found).cumsum()[:-1])
    return {value: part for value, part in enumerate(parts) if len(part)}


def _distances(sources: Array, targets: Array, shape: tuple[int, ...], spacing: tuple[float, ...]) -> Array:
    """From each source to the nearest target. Most lie on both surfaces, and need no search."""

    def points(places: Array) -> Array:
        return np.asarray(np.column_stack(np.unravel_index(places, shape)) * spacing)

    distances = np.zeros(len(sources))
    apart = targets[np.minimum(targets.searchsorted(sources), len(targets) - 1)] != sources
    if apart.any():
        tree = KDTree(points(targets), leafsize=32, balanced_tree=False, compact_nodes=False)
        distances[apart] = tree.query(points(sources[apart]))[0]
    return distances


class SurfaceDistances(WholeMaskMetric):
    name = "surfaces/1"

    def __init__(self, classes: Classes, tolerance: float) -> None:
        super().__init__(classes, SURFACE_FIGURES)
        self._tolerance = tolerance

    def update(self, masks: MaskPair) -> Array:
        state = np.full((len(self.figures), len(self.classes)), np.nan)
        for truth, predicted, ids in _label_maps(masks, self.classes):
            spacing = masks.geometry.spacing
            diagonal = math.hypot(*np.multiply(truth.shape, spacing))
            true, called = surfaces(truth), surfaces(predicted)
            for value, index in ids.items():
                if value in true and value in called:
                    state[:, index] = self._measure(true[value], called[value], truth.shape, spacing)
                elif value in true or value in called:
                    state[:, index] = diagonal, diagonal, 0
        return state

    def _measure(self, a: Array, b: Array, shape: tuple[int, ...], spacing: tuple[float, ...]) -> tuple[float, ...]:
        there, back = _distances(a, b, shape, spacing), _distances(b, a, shape, spacing)
        both = np.concatenate([there, back])
        hd95 = max(np.percentile(there, 95), np.percentile(back, 95))
        return float(hd95), float(both.mean()), float((both <= self._tolerance * _ROUNDING).mean())


class CentrelineDice(WholeMaskMetric):
    """clDice: the harmonic mean of the share of each mask's skeleton that lies within the other mask."""

    name = "cldice/1"

    def __init__(self, classes: Classes) -> None:
        super().__init__(classes, ("cldice",))

    def update(self, masks: MaskPair) -> Array:
        state = np.full((1, len(self.classes)), np.nan)
        for truth, predicted, ids in _label_maps(masks, self.classes):
            boxes = [ndimage.find_objects(side, max(ids, default=1)) for side in (truth, predicted)]
            for value, index in ids.items():
                true, called = (found[value - 1] for found in boxes)
                if true and called:
                    sensitivity = _skeleton_within(truth[true] == value, predicted[true] == value)
                    precision = _skeleton_within(predicted[called] == value, truth[called] == value)
                    state[0, index] = 2 * precision * sensitivity / (precision + sensitivity or 1)
                elif true or called:
                    state[0, index] = 0
        return state


def _skeleton_within(mask: Array, other: Array) -> float:
    from skimage.morphology import skeletonize

    skeleton = skeletonize(mask)  # type: ignore[no-untyped-call, unused-ignore]
    # In three dimensions, thinning can erase a small compact shape altogether. It then stands for itself.
    return float(other[skeleton if skeleton.any() else mask].mean())
