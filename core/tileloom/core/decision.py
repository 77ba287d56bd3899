"""How probabilities choose classes, for images and for pixels. A score equal to the threshold passes."""

from dataclasses import dataclass

import numpy as np

from tileloom.core.types import Array
from tileloom.wire.errors import InvalidSettings

_IS_SECOND = np.array([False, True])


@dataclass(frozen=True)
class Rule:
    multilabel: bool
    classes: int
    threshold: float | None

    @classmethod
    def settle(cls, multilabel: bool, classes: int, asked: float | None, stored: float | None) -> "Rule":
        """The threshold is the caller's, else the manifest's, else 0.5 wherever one is needed."""
        default = 0.5 if multilabel or classes == 2 else None
        return cls(multilabel, classes, next((t for t in (asked, stored) if t is not None), default))

    @classmethod
    def for_pixels(cls, multilabel: bool, classes: int, asked: float | None, stored: float | None) -> "Rule":
        """A pixel cannot be "unknown", so of more than two exclusive classes the most probable always wins."""
        if multilabel or classes == 2:
            return cls.settle(multilabel, classes, asked, stored)
        if asked is not None:
            raise InvalidSettings(f"a threshold applies to two classes, and there are {classes}")
        return cls(multilabel, classes, None)

    def _passes(self, scores: Array) -> Array:
        passed: Array = scores >= np.float32(self.threshold or 0)
        return passed

    def choose(self, scores: Array) -> Array:
        """bool (N, classes) for float32 (N, classes). A row of single-label scores with none is "unknown"."""
        passed = self._passes(scores)
        if self.multilabel:
            return passed
        if self.classes == 2:
            chosen: Array = passed[:, 1:] == _IS_SECOND
        else:
            chosen = passed & (np.arange(self.classes) == scores.argmax(axis=1)[:, None])
        return chosen

    def mask(self, scores: Array) -> Array:
        """The uint8 mask for saved scores of (classes, *pixels), or for the second of two classes, (1, *pixels).

        A multi-label mask has a plane of 0 and 1 for each class, and any other holds class ids.
        """
        if self.threshold is not None:
            return self._passes(scores if self.multilabel else scores[0]).view(np.uint8)
        # argmax along the first axis would copy every score.
        ids, best = np.zeros(scores.shape[1:], np.uint8), scores[0].copy()
        for index in range(1, len(scores)):
            np.putmask(ids, scores[index] > best, index)
            np.maximum(best, scores[index], out=best)
        return ids


def confidence(scores: Array, chosen: Array) -> Array:
    """For each row, the score of the best chosen class, or of the best class if none is chosen."""
    best: Array = np.where(chosen | ~chosen.any(axis=1, keepdims=True), scores, 0).max(axis=1)
    return best


def painted_probabilities(sigmoids: Array, regions: tuple[int, ...]) -> Array:
    """Each class's probability, where channel i paints the class regions[i] over what earlier channels painted."""
    probabilities = np.zeros((max(regions) + 1, *sigmoids.shape[1:]), np.float32)
    probabilities[0] = 1
    for sigmoid, painted in zip(sigmoids, regions, strict=True):
        probabilities *= 1 - sigmoid
        probabilities[painted] += sigmoid
    return probabilities
