"""Evaluate for embeddings: pairs of examples, compared by cosine."""

from collections.abc import Callable

import numpy as np

from tileloom.core.metrics import verification
from tileloom.core.metrics.bootstrap import Resampler
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.report import Figures, Results, Slice, build_report
from tileloom.core.types import Array
from tileloom.server.tasks.evaluate.features import FeatureEvaluation
from tileloom.server.tasks.evaluate.records import Example, ItemResult


class VerificationEvaluation(FeatureEvaluation):
    def report(self, check: Callable[[], None]) -> tuple[Results, list[ItemResult]]:
        states, unit = self.collected()
        for vector in unit:
            vector /= np.linalg.norm(vector.astype(np.float64)) or 1
        examples = [state.example for state in states]
        identities = [next(iter(example.truth_labels), None) for example in examples]
        results: list[ItemResult] = []

        def score(rows: Array, _: Resampler, scope: Slice | None) -> Figures:
            comparisons = self._compare([examples[row] for row in rows], unit[rows] if scope else unit, check)
            metrics, details = verification.summarize(comparisons)
            if scope is None:
                for example, identity, rank in zip(examples, identities, comparisons.ranks.tolist(), strict=True):
                    results.append(ItemResult(example, {"truth": identity, "rank": rank or None}))
            notes = [] if details else ["Verification needs pairs of the same identity, and pairs of different ones."]
            return Figures(metrics, verification=details, settings=self.feature_settings(), notes=notes)

        classes = Classes("embed", tuple(sorted(set(filter(None, identities)))))
        report = build_report(self.settings, classes, [example.key for example in examples], score, None)
        report.figures.settings["pairs"] = len(self.settings.pairs) or "all"
        return report, results

    def _compare(self, examples: list[Example], unit: Array, check: Callable[[], None]) -> verification.Comparisons:
        if not self.settings.pairs:
            ids = np.unique([example.truth_labels[0] for example in examples], return_inverse=True)[1]
            return verification.all_pairs(unit, ids, check)
        rows = {example.id: row for row, example in enumerate(examples)}
        pairs = [(rows[a], rows[b], same) for a, b, same in self.settings.pairs if a in rows and b in rows]
        return verification.listed_pairs(unit, pairs)
