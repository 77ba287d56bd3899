"""Evaluate for embeddings: every pair of examples, compared by cosine."""

import numpy as np

from tileloom.core.metrics import verification
from tileloom.core.metrics.histogram import Histogram
from tileloom.core.types import Array
from tileloom.server.tasks.evaluate.collecting import FeatureEvaluation
from tileloom.server.tasks.evaluate.records import Example, ItemResult, Summary


class VerificationEvaluation(FeatureEvaluation):
    def _unit_vectors(self) -> tuple[list[Example], Array]:
        examples, features = self.collected()
        for vector in features:
            vector /= np.linalg.norm(vector.astype(np.float64)) or 1
        return examples, features

    async def summarize(self) -> Summary:
        examples, unit = await self.engine.run_in_background(self._unit_vectors)
        names, ids = np.unique([example.truth_labels[0] for example in examples], return_inverse=True)
        pairs = verification.Comparisons(Histogram.empty(), np.empty(0, int))
        for start, stop in verification.blocks(len(unit)):
            block = await self.engine.run_in_background(verification.compare_block, unit, ids, start, stop)
            pairs = await self.engine.run_in_background(verification.join, pairs, block)
        metrics, details = verification.summarize(pairs)
        figures: dict[str, object] = {"metrics": metrics, "intervals": {}, "verification": details, "labels": names}
        figures |= {"confusion": None, "per_class": [], "settings": self.feature_settings()}
        if details is None:
            figures["notes"] = ["Verification needs two identities, and two pictures of at least one."]
        results = [
            ItemResult(example.index, example.id, {"truth": example.truth_labels[0], "rank": rank or None})
            for example, rank in zip(examples, pairs.ranks.tolist(), strict=True)
        ]
        return Summary(figures, results=results)
