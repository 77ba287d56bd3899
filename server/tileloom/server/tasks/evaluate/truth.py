"""Examples' true labels, as rows of a matrix."""

from collections.abc import Sequence

import numpy as np

from tileloom.core.types import Array, ImageData
from tileloom.server.tasks.evaluate.records import Example, ItemResult
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings


class LabelSet:
    """With no labels in the settings, as for verification, any label will do."""

    def __init__(self, settings: EvaluateSettings, has_model: bool) -> None:
        self._ids = {label: index for index, label in enumerate(settings.labels)}
        self._multilabel, self._ignored = settings.task == "multilabel", (settings.ignore,)
        self._source = "image" if has_model and settings.stage != "merge" else "prediction"
        if self._multilabel and settings.ignore:
            raise InvalidSettings("--ignore does not apply to multi-label scores")

    def drop_ignored(self, examples: list[Example]) -> tuple[list[Example], list[ItemResult]]:
        ignored = [ItemResult(e.index, e.id, None) for e in examples if e.truth_labels == self._ignored]
        return [example for example in examples if example.truth_labels != self._ignored], ignored

    def source(self, example: Example) -> ImageData:
        """The image or ready prediction of an example whose truth is sound."""
        source = example.need(self._source)
        if not self._multilabel and len(example.truth_labels) != 1:
            raise InvalidInput(f"the example needs one true label; it has {len(example.truth_labels)}")
        for label in example.truth_labels if self._ids else ():
            if label not in self._ids:
                raise InvalidInput(f"the true label {label!r} is not one of {listing(self._ids)}")
        return source

    def matrix(self, examples: Sequence[Example]) -> Array:
        truth = np.zeros((len(examples), len(self._ids)), bool)
        for row, example in enumerate(examples):
            for label in example.truth_labels:
                truth[row, self._ids[label]] = True
        return truth
