"""Student's t distribution. The base install has no SciPy, and it compares reports."""

import math
from functools import cache

import numpy as np

from tileloom.core.types import Array

_ANGLES = np.linspace(0, np.pi / 2, 4097)


@cache
def _tails(degrees: int) -> Array:
    """The two-sided tail beyond t = sqrt(degrees) * tan(angle), where the density is cos(angle) ** (degrees - 1)."""
    density = np.cos((_ANGLES[1:] + _ANGLES[:-1]) / 2) ** (degrees - 1)
    tails: Array = np.append(density[::-1].cumsum()[::-1], 0) / density.sum()
    return tails


def p_value(t: Array, degrees: int) -> Array:
    """Two-sided."""
    return np.asarray(np.interp(np.arctan(np.abs(t) / math.sqrt(degrees)), _ANGLES, _tails(degrees)))


@cache
def critical_value(degrees: int) -> float:
    """The t of a 95% interval."""
    return math.sqrt(degrees) * math.tan(np.interp(0.05, _tails(degrees)[::-1], _ANGLES[::-1]))
