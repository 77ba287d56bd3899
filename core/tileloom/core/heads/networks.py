"""Heads that learn weights: logistic regression, and a network with one hidden layer."""

import itertools

import numpy as np
from scipy import optimize, special
from sklearn.neural_network import MLPClassifier

from tileloom.core.heads.base import OnEpoch
from tileloom.core.types import Array
from tileloom.wire.settings import HeadSettings

_MOST_STEPS, _EPOCH_STEPS = 300, 10
_PATIENCE = 10


def _balancing_weights(truth: Array, multilabel: bool) -> Array:
    """Weights under which a rare class counts as much as a common one: (N, 1), or (N, labels) for multi-label."""
    shares = truth.mean(axis=0)
    if multilabel:
        return np.asarray(0.5 / np.where(truth, shares, 1 - shares))
    return np.asarray(1 / (len(shares) * shares[truth.argmax(axis=1), None]))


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
    """scikit-learn's LogisticRegression(class_weight="balanced"), in a form that can be watched and cancelled."""

    def fit(self, features: Array, truth: Array, on_epoch: OnEpoch) -> None:
        self._learn_scale(features)
        standard, weights = self._standardize(features), _balancing_weights(truth, self.multilabel) / len(truth)
        self._sigmoid = self.multilabel or truth.shape[1] == 2
        target = truth[:, 1:] if self._sigmoid and not self.multilabel else truth
        shape, steps = (features.shape[1] + 1, target.shape[1]), itertools.count(1)

        def loss_and_gradient(flat: Array) -> tuple[float, Array]:
            matrix, bias = flat.reshape(shape)[:-1], flat.reshape(shape)[-1]
            logits = standard @ matrix.astype(standard.dtype) + bias
            if self._sigmoid:
                losses, found = np.logaddexp(0, logits) - target * logits, special.expit(logits)
            else:
                logarithms = special.log_softmax(logits, axis=1)
                losses, found = -logarithms * target, np.exp(logarithms)
            errors = weights * (found - target)
            gradient = np.vstack([standard.T @ errors.astype(standard.dtype) + matrix / len(truth), errors.sum(axis=0)])
            return (weights * losses).sum() + np.square(matrix).sum() / (2 * len(truth)), gradient.ravel()

        def after_step(flat: Array) -> None:
            if next(steps) % _EPOCH_STEPS == 0:
                self._weights = flat.reshape(shape)
                on_epoch()

        options = {"maxiter": _MOST_STEPS, "gtol": 1e-4}
        start = np.zeros(shape).ravel()
        fitted = optimize.minimize(
            loss_and_gradient, start, method="L-BFGS-B", jac=True, callback=after_step, options=options
        )
        self._weights = fitted.x.reshape(shape)
        on_epoch()

    def layers(self) -> list[tuple[Array, Array]]:
        return [(self._weights[:-1].astype(np.float32), self._weights[-1].astype(np.float32))]

    def probabilities(self, features: Array) -> Array:
        ((matrix, bias),) = self.layers()
        logits = self._standardize(features) @ matrix + bias
        found: Array = special.expit(logits) if self._sigmoid else special.softmax(logits, axis=1)
        return np.hstack([1 - found, found]) if self._sigmoid and not self.multilabel else found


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
        classes = np.arange(truth.shape[1] if many else target.max() + 1)
        weights = _balancing_weights(truth, self.multilabel).mean(axis=1).astype(standard.dtype)
        for _ in range(self._settings.epochs):
            self._model.partial_fit(standard, target, sample_weight=weights, classes=classes)
            on_epoch()
            losses = self._model.loss_curve_
            if len(losses) > _PATIENCE and min(losses[:-_PATIENCE]) - min(losses) < 2e-3:
                break

    def layers(self) -> list[tuple[Array, Array]]:
        return list(zip(self._model.coefs_, self._model.intercepts_, strict=True))

    def probabilities(self, features: Array) -> Array:
        found: Array = self._model.predict_proba(self._standardize(features))
        return found[:, 1:] if self.multilabel and len(self._model.intercepts_[-1]) == 1 else found
