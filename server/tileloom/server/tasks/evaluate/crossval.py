"""Evaluate as cross-validation: features are extracted once, and a head is fitted in each fold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.heads.splits import held_out
from tileloom.core.heads.training import Tested, Trainer
from tileloom.core.metrics.classification import Predictions, report_predictions
from tileloom.core.metrics.report import Results
from tileloom.core.types import Array
from tileloom.server.runtime.model import Model
from tileloom.server.scheduling.engine import Engine
from tileloom.server.tasks.evaluate.features import FeatureEvaluation
from tileloom.server.tasks.evaluate.gallery import Gallery
from tileloom.server.tasks.evaluate.records import Example, ItemResult, ItemState
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import CrossValidation, EvaluateSettings

_FOLD_FIGURES = ("accuracy", "precision", "recall", "f1")


def _number_groups(examples: list[Example]) -> Array | None:
    names = [example.key.group for example in examples]
    if any(names) and not all(names):
        raise InvalidInput("some examples have a group and some do not")
    return np.unique(names, return_inverse=True)[1] if any(names) else None


def _spread(folds: list[dict[str, Any]]) -> list[dict[str, Any]]:
    columns = {name: [fold[name] for fold in folds if not np.isnan(fold[name])] for name in _FOLD_FIGURES}
    statistics: dict[str, Any] = {"mean": np.mean, "std": lambda v: np.std(v, ddof=1), "min": min, "max": max}
    return [
        {"statistic": label} | {name: how(values) if len(values) > 1 else None for name, values in columns.items()}
        for label, how in statistics.items()
    ]


def _describe(plan: CrossValidation, folds: int, grouped: bool) -> dict[str, Any]:
    head = vars(plan.head) if plan.head.head == "mlp" else {"head": plan.head.head}
    own = {"kfold": {"shuffle": plan.shuffle}, "random": {"test_share": plan.test_share}}.get(plan.scheme, {})
    return {**head, "scheme": plan.scheme, "folds": folds, "grouped": grouped, **own}  # type: ignore[dict-item]


class CrossValidationEvaluation(FeatureEvaluation):
    def __init__(self, engine: Engine, model: Model | None, settings: EvaluateSettings, gallery: Gallery) -> None:
        super().__init__(engine, model, settings)
        self._gallery = gallery
        self._rule = Rule.settle(settings.task == "multilabel", len(settings.labels), settings.threshold, None)

    def report(self, check: Callable[[], None]) -> tuple[Results, list[ItemResult]]:
        settings, plan, limits = self.settings, self.settings.cross_validation, self.engine.limits
        assert plan is not None
        states, features = self.collected()
        examples = [state.example for state in states]
        truth, groups = self.labels.matrix(examples), _number_groups(examples)
        limits.check("values", features.shape[1] * plan.head.hidden, "the hidden layer")
        folds = held_out(truth, settings.labels, groups, plan, settings.seed, limits)
        limits.check("values", sum(map(len, folds)) * truth.shape[1], "keeping every fold's scores")
        trainer = Trainer(features, truth, settings.labels, plan.head, self._rule, settings.seed, check)
        results, rows = self._pool(states, folds, [trainer.test(fold, len(folds) == 1) for fold in folds])
        results.figures.settings |= self.feature_settings() | _describe(plan, len(folds), groups is not None)
        return results, rows

    def _pool(
        self, states: list[ItemState], folds: list[Array], tested: list[Tested]
    ) -> tuple[Results, list[ItemResult]]:
        labels, rule, items = self.settings.labels, self._rule, np.concatenate(folds).tolist()
        pooled = Predictions.join([fold.predictions for fold in tested], rule.classes, rule.multilabel)
        matches = None if rule.multilabel else np.concatenate([fold.matches for fold in tested])
        keys = [states[item].example.key for item in items]
        results = report_predictions(pooled, keys, self.settings, rule.threshold, matches)
        figures = results.figures
        figures.metrics.setdefault("eer", None)
        figures.folds = [
            {"fold": number, "count": len(fold.matches), **fold.predictions.brief(labels)}
            for number, fold in enumerate(tested, 1)
        ]
        figures.fold_spread, figures.history = _spread(figures.folds), tested[0].history

        # An item that several random splits held out gets the row of its last.
        places = {item: place for place, item in enumerate(items)}
        rows, qualities = pooled.rows(labels), pooled.qualities().tolist()
        numbers = np.repeat(np.arange(len(folds)) + 1, list(map(len, folds)))
        for item, place in places.items():
            states[item].quality = qualities[place]
            self._gallery.offer(states[item])
        if len(places) < len(states):
            figures.notes.append(f"{len(states) - len(places):,} pictures served only for training.")
        tested_rows = {item: rows[place] | {"fold": numbers[place]} for item, place in places.items()}
        return results, [ItemResult(state.example, tested_rows.get(item)) for item, state in enumerate(states)]
