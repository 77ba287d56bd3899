"""Checking scores that were made elsewhere."""

import numpy as np

from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_ROUNDING = 1e-5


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
