"""Checking scores that were made elsewhere."""

import numpy as np

from tileloom.core.metrics.classes import Classes
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_ROUNDING = 1e-5


def as_prediction(values: Array, classes: Classes) -> Array:
    """Probabilities, or bool decisions, with the classes on the last axis."""
    if values.dtype != bool:
        return as_probabilities(values)
    if not classes.multilabel and values.sum(axis=-1).max() > 1:
        raise InvalidInput("the prediction chooses several labels; for that, the task is multilabel")
    return values


def as_class_maps(scores: Array, classes: Classes) -> Array:
    """(classes with scores, *spatial), from ready probabilities of (channels, *spatial)."""
    if len(scores) not in ({1, 2} if classes.binary else {len(classes)}):
        raise InvalidInput(
            f"the prediction has {len(scores)} scores for each pixel, but there are {len(classes)} classes; "
            "the classes are its last axis"
        )
    scores = as_probabilities(scores)
    if classes.binary and len(scores) == 2 and np.abs(scores[0] + scores[1] - 1).max() > 0.02:
        raise InvalidInput("the prediction's two channels do not add up to 1; give the second alone")
    return scores[-len(classes.with_scores) :]


def as_probabilities(scores: Array) -> Array:
    """float32 within 0..1. Other scores are refused, since any way of squashing them would be a guess."""
    low, high = float(scores.min()), float(scores.max())
    if np.isnan(low):
        raise InvalidInput("the prediction holds NaN")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise InvalidInput(
            f"the prediction's scores run from {low:.4g} to {high:.4g}, outside 0..1; "
            "apply the model's sigmoid or softmax first"
        )
    scores = scores.astype(np.float32, copy=False)
    return np.clip(scores, 0, 1) if low < 0 or high > 1 else scores
