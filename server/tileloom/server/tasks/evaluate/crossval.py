"""Evaluate as cross-validation: features are extracted once, and a head is fitted in each fold."""

import asyncio
import threading
from typing import Any

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.heads.splits import held_out
from tileloom.core.heads.training import Tested, Trainer
from tileloom.core.metrics import verification
from tileloom.core.metrics.classification import Predictions, summarize
from tileloom.core.types import Array
from tileloom.server.tasks.evaluate.classification import describe_items
from tileloom.server.tasks.evaluate.collecting import FeatureEvaluation
from tileloom.server.tasks.evaluate.gallery import Gallery
from tileloom.server.tasks.evaluate.records import Example, ItemResult, Summary
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import CrossValidation

_FOLD_FIGURES = ("accuracy", "precision", "recall", "f1")


def _number_groups(examples: list[Example]) -> Array | None:
    names = [example.group for example in examples]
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
    async def summarize(self) -> Summary:
        settings, plan, run_in_background = self.settings, self.settings.cross_validation, self.engine.run_in_background
        assert plan is not None
        examples, features = await run_in_background(self.collected)
        truth, groups = self.labels.matrix(examples), _number_groups(examples)
        self.engine.limits.check("values", features.shape[1] * plan.head.hidden, "the hidden layer")
        folds = await run_in_background(
            held_out, truth, settings.labels, groups, plan, settings.seed, self.engine.limits
        )
        self.engine.limits.check("values", sum(map(len, folds)) * truth.shape[1], "keeping every fold's scores")
        over = threading.Event()

        def check() -> None:
            if over.is_set():
                raise asyncio.CancelledError

        rule = Rule.settle(settings.task == "multilabel", len(settings.labels), settings.threshold, None)
        trainer = Trainer(features, truth, settings.labels, plan.head, rule, settings.seed, check)
        try:
            tested = [await run_in_background(trainer.test, fold, len(folds) == 1) for fold in folds]
        finally:
            over.set()
        summary = await run_in_background(self._report, examples, groups, folds, tested, rule)
        summary.figures["settings"] |= _describe(plan, len(folds), groups is not None)
        return summary

    def _report(
        self, examples: list[Example], groups: Array | None, folds: list[Array], tested: list[Tested], rule: Rule
    ) -> Summary:
        settings, items = self.settings, np.concatenate(folds)
        pooled = Predictions.join([fold.predictions for fold in tested], rule.classes, rule.multilabel)
        units = items if groups is None else groups[items]
        figures = summarize(pooled, settings.labels, settings.top_k, settings.seed, units)
        figures["metrics"]["eer"] = None
        if not rule.multilabel:
            matches = np.concatenate([fold.matches for fold in tested])
            metrics, figures["verification"] = verification.summarize(
                verification.against_classes(matches, pooled.truth)
            )
            figures["metrics"] |= {name: value for name, value in metrics.items() if name != "roc_auc"}
        figures["folds"] = [
            {"fold": number, "count": len(fold.matches), **fold.predictions.brief()}
            for number, fold in enumerate(tested, 1)
        ]
        figures |= {"fold_spread": _spread(figures["folds"]), "history": tested[0].history}
        figures["settings"] = {"threshold": rule.threshold, "top_k": settings.top_k, **self.feature_settings()}

        # An item that several random splits held out gets the row of its last.
        rows, qualities = describe_items(pooled, settings.labels)
        numbers = np.repeat(np.arange(len(folds)) + 1, list(map(len, folds)))
        places = {item: place for place, item in enumerate(items.tolist())}
        gallery, results = Gallery(settings.pictures, settings.labels, self.engine.limits), []
        for item, example in enumerate(examples):
            place = places.get(item)
            results.append(
                ItemResult(example.index, example.id, None if place is None else rows[place] | {"fold": numbers[place]})
            )
            if place is not None:
                gallery.offer(example, qualities[place])
        if len(places) < len(examples):
            figures["notes"] = [f"{len(examples) - len(places):,} pictures served only for training."]
        return Summary(figures, gallery.render(), results)
