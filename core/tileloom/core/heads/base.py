"""What all heads have in common."""

from collections.abc import Callable
from typing import Protocol

from tileloom.core.types import Array

OnEpoch = Callable[[], None]
"""Called after each pass of an iterative head, which can then be scored. It may raise to stop the fit."""


class Head(Protocol):
    """Features are float32 (N, D), and truth is bool (N, classes) with every class present."""

    def fit(self, features: Array, truth: Array, on_epoch: OnEpoch) -> None: ...

    def probabilities(self, features: Array) -> Array:
        """(N, classes)."""
        ...

    def matches(self, features: Array) -> Array:
        """(N, classes), within 0..1: how like each class an item is, for telling impostors apart."""
        ...
