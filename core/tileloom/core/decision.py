"""How probabilities choose labels."""

from dataclasses import dataclass

import numpy as np

from tileloom.core.types import Array


@dataclass(frozen=True)
class Rule:
    """How probabilities choose labels."""

    multilabel: bool
    classes: int
    threshold: float | None

    @classmethod
    def settle(cls, multilabel: bool, classes: int, asked: float | None, stored: float | None) -> "Rule":
        default = 0.5 if multilabel or classes == 2 else None
        return cls(multilabel, classes, next((t for t in (asked, stored) if t is not None), default))

    def choose(self, scores: Array) -> Array:
        """bool (N, classes) for float32 (N, classes). A row of single-label scores with none is "unknown"."""
        passed: Array = scores >= np.float32(self.threshold or 0)
        if self.multilabel:
            return passed
        if self.classes == 2:
            return np.column_stack([~passed[:, 1], passed[:, 1]])
        chosen: Array = passed & (np.arange(self.classes) == scores.argmax(axis=1)[:, None])
        return chosen


def confidence(scores: Array, chosen: Array) -> Array:
    """For each row, the score of the best chosen class, or of the best class if none is chosen."""
    best: Array = np.where(chosen | ~chosen.any(axis=1, keepdims=True), scores, 0).max(axis=1)
    return best
