"""Heads that learn weights: logistic regression, and a network with one hidden layer."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from tileloom.core.heads.base import OnEpoch
from tileloom.core.types import Array
from tileloom.wire.settings import HeadSettings

_ROUNDS, _ROUND_STEPS = 30, 10
_PATIENCE = 10


class _Weighted:
    """Features are centred, and share one scale: a scale for each would blow up those that are nearly constant."""

    def __init__(self, multilabel: bool) -> None:
        self.multilabel = multilabel

    def _learn_scale(self, features: Array) -> None:
        self.mean: Array = features.mean(axis=0)
        self.scale = float(np.sqrt(features.var(axis=0).mean())) or 1.0

    def _standardize(self, features: Array) -> Array:
        standard: Array = (features - self.mean) / self.scale
        return standard

    def layers(self) -> list[tuple[Array, Array]]:
        """Each layer's matrix and bias. ReLU lies between them; two classes have one output."""
        raise NotImplementedError

    def probabilities(self, features: Array) -> Array:
        raise NotImplementedError

    def matches(self, features: Array) -> Array:
        return self.probabilities(features)


class LogisticHead(_Weighted):
    def fit(self, features: Array, truth: Array, on_epoch: OnEpoch) -> None:
        self._learn_scale(features)
        standard = self._standardize(features)
        targets = list(truth.T) if self.multilabel else [truth.argmax(axis=1)]
        # Short rounds, so that the fit can be watched and cancelled.
        self._models = [LogisticRegression(max_iter=_ROUND_STEPS, warm_start=True) for _ in targets]
        for _ in range(_ROUNDS):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                for model, target in zip(self._models, targets, strict=True):
                    model.fit(standard, target)
            on_epoch()
            if all(model.n_iter_.max() < _ROUND_STEPS for model in self._models):
                break

    def layers(self) -> list[tuple[Array, Array]]:
        return [(np.vstack([m.coef_ for m in self._models]).T, np.hstack([m.intercept_ for m in self._models]))]

    def probabilities(self, features: Array) -> Array:
        found = [model.predict_proba(self._standardize(features)) for model in self._models]
        return np.column_stack([unit[:, 1] for unit in found]) if self.multilabel else np.asarray(found[0])


class MlpHead(_Weighted):
    def __init__(self, multilabel: bool, settings: HeadSettings, seed: int) -> None:
        super().__init__(multilabel)
        self._settings, self._seed = settings, seed

    def fit(self, features: Array, truth: Array, on_epoch: OnEpoch) -> None:
        self._learn_scale(features)
        standard = self._standardize(features)
        many = self.multilabel and truth.shape[1] > 1
        target = truth.astype(int) if many else truth[:, 0].astype(int) if self.multilabel else truth.argmax(axis=1)
        self._model = MLPClassifier(
            (self._settings.hidden,),
            alpha=0.01,
            batch_size=min(32, len(features)),
            # Adam moves every weight by about this much, so a unit's step grows with the number of features.
            learning_rate_init=min(1e-3, 1 / features.shape[1]),
            random_state=np.random.RandomState(self._seed),
        )
        for _ in range(self._settings.epochs):
            self._model.partial_fit(standard, target, classes=np.arange(truth.shape[1] if many else target.max() + 1))
            on_epoch()
            losses = self._model.loss_curve_
            if len(losses) > _PATIENCE and min(losses[:-_PATIENCE]) - min(losses) < 2e-3:
                break

    def layers(self) -> list[tuple[Array, Array]]:
        return list(zip(self._model.coefs_, self._model.intercepts_, strict=True))

    def probabilities(self, features: Array) -> Array:
        found: Array = self._model.predict_proba(self._standardize(features))
        return found[:, 1:] if self.multilabel and len(self._model.intercepts_[-1]) == 1 else found
