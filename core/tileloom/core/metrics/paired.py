"""The difference between two models' figures on the same items.

Both are resampled with the same draws of groups, so what makes an item hard for both cancels out. The spread of the
differences gives a standard error, and Student's t gives the interval and the p-value, which therefore agree.
"""

import math
from typing import Any

import numpy as np

from tileloom.core.metrics.bootstrap import RESAMPLES
from tileloom.core.metrics.student import critical_value, p_value
from tileloom.core.types import Array

_ROUNDING = 1e-12


def paired_difference(a: Array, b: Array, sets: int) -> dict[str, Any]:
    """For a figure's draws, to which so many sets contribute. A figure with no resamples has only draw 0."""
    difference = float(b[0] - a[0])
    found = {"a": float(a[0]), "b": float(b[0]), "difference": difference, "interval": None, "p": None}
    drawn = b[1:] - a[1:] if len(a) == len(b) else np.empty(0)
    drawn = drawn[~np.isnan(drawn)]
    if sets < 2 or len(drawn) <= RESAMPLES / 2 or math.isnan(difference):
        return found
    error = float(drawn.std()) * math.sqrt(sets / (sets - 1))
    if error > _ROUNDING:
        reach, p = critical_value(sets - 1) * error, float(p_value(np.array(difference / error), sets - 1))
        return found | {"interval": [difference - reach, difference + reach], "p": p}
    if abs(difference) <= _ROUNDING:
        return found | {"interval": [0.0, 0.0], "p": 1.0}
    p = 2.0 ** (1 - sets)  # Every group moved alike, which is as likely by chance as so many equal coin tosses.
    return found | {"interval": [difference, difference] if p < 0.05 else None, "p": p}
