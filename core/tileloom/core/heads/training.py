"""Fitting a head and testing it on what was held out. All that is learnt, PCA included, is learnt here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.heads.base import Head
from tileloom.core.heads.neighbours import NeighbourHead
from tileloom.core.heads.networks import LogisticHead, MlpHead
from tileloom.core.metrics.classification import Predictions
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import HeadSettings

_IMPOSTOR_FOLDS = 10


@dataclass(frozen=True)
class Tested:
    predictions: Predictions
    matches: Array
    history: list[dict[str, dict[str, float]]]
    """For each epoch, the figures on the training and the held-out examples."""


@dataclass(frozen=True)
class Trainer:
    features: Array
    truth: Array
    labels: Sequence[str]
    settings: HeadSettings
    rule: Rule
    seed: int = 0
    check: Callable[[], None] = lambda: None
    """Called often; it raises to cancel the work."""

    def _new_head(self) -> Head:
        if self.settings.head == "mlp":
            return MlpHead(self.rule.multilabel, self.settings, self.seed)
        return (
            LogisticHead(self.rule.multilabel)
            if self.settings.head == "logistic"
            else NeighbourHead(self.settings.head)
        )

    def fit_all(self) -> Head:
        head = self._new_head()
        head.fit(self.features, self.truth, self.check)
        return head

    def test(self, held_out: Array, watch: bool = False) -> Tested:
        """Fit on all but these examples. With `watch`, score both sides after each epoch."""
        self.check()
        train = np.setdiff1d(np.arange(len(self.truth)), held_out)
        for label, column in zip(self.labels, self.truth[train].T, strict=True):
            if column.all() or not column.any():
                raise InvalidInput(f"a fold leaves no training picture {'without' if column.all() else 'of'} {label!r}")
        head, history = self._new_head(), []

        def predict(rows: Array) -> Predictions:
            scores = head.probabilities(self.features[rows]).astype(np.float32)
            return Predictions(self.truth[rows], scores, self.rule.choose(scores), self.rule.multilabel)

        def on_epoch() -> None:
            self.check()
            if watch:
                history.append(
                    {"training": predict(train).brief(self.labels), "held_out": predict(held_out).brief(self.labels)}
                )

        head.fit(self.features[train], self.truth[train], on_epoch)
        return Tested(predict(held_out), head.matches(self.features[held_out]).astype(np.float32), history)

    def impostor_threshold(self, far: float) -> float:
        """The least match that lets in at most this share of impostors.

        Each class takes a turn as impostors to a head that was fitted without it.
        """
        count, classes = self.truth.shape
        if self.rule.multilabel or classes < 3:
            raise InvalidInput("--far needs one label for each picture, and at least three classes")
        if far * count < 1:
            raise InvalidInput(
                f"a false accept rate of {far:g} needs {np.ceil(1 / far):,.0f} pictures; there are {count}"
            )
        best = []
        for outside in np.array_split(
            np.random.default_rng(self.seed).permutation(classes), min(classes, _IMPOSTOR_FOLDS)
        ):
            impostors, head = self.truth[:, outside].any(axis=1), self._new_head()
            head.fit(self.features[~impostors], np.delete(self.truth[~impostors], outside, axis=1), self.check)
            best.append(head.matches(self.features[impostors]).max(axis=1))
        # The margin covers the rounding between this head and its ONNX graph.
        threshold = float(np.sort(np.concatenate(best))[-1 - int(far * count)]) + 1e-5
        if threshold > 1:
            raise InvalidInput(
                f"the {self.settings.head} head is as sure of impostors as of anyone; try --head nearest"
            )
        return threshold
