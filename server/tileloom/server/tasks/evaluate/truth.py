"""Examples' true labels, as rows of a matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tileloom.core.types import Array, ImageData
from tileloom.server.tasks.evaluate.records import Example
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings


class LabelSet:
    """With no labels in the settings, as for verification, any label will do."""

    def __init__(self, settings: EvaluateSettings, has_model: bool) -> None:
        self._ids = {label: index for index, label in enumerate(settings.labels)}
        self._labels, self._numbered = settings.labels, all(label.isdecimal() for label in settings.labels)
        self._multilabel, self._ignored = settings.task == "multilabel", set(settings.ignore)
        self._needs_one = not self._multilabel and not settings.pairs
        self._source = "image" if has_model else "prediction"
        if self._multilabel and settings.ignore:
            raise InvalidSettings("--ignore does not apply to multi-label scores")

    def resolve(self, example: Example) -> Example | None:
        """With the truth as names, however it was given. None if its label is ignored."""
        if example.truth_ids or example.truth_mask is not None:
            try:
                example = replace(example, truth_labels=self._names(example), truth_ids=(), truth_mask=None)
            except InvalidInput as error:
                return replace(example, error=InvalidInput(str(error)))
        return None if len(example.truth_labels) == 1 and example.truth_labels[0] in self._ignored else example

    def _names(self, example: Example) -> tuple[str, ...]:
        vector, ids, labels = example.truth_mask, example.truth_ids, self._labels
        if vector is not None:
            if example.truth_labels or ids:
                raise InvalidInput("the example has both a label and a truth; give one of them")
            if (
                not isinstance(vector, np.ndarray)
                or vector.shape != (len(labels),)
                or not np.isin(vector, (0, 1)).all()
            ):
                raise InvalidInput(f"the truth must be a 0 or 1 for each of the {len(labels)} classes; or give label=")
            return tuple(labels[index] for index in np.flatnonzero(vector))
        if self._multilabel and len(ids) == len(labels) > 1 and set(ids) <= {0, 1}:
            raise InvalidInput("label= takes names or class ids; give a 0 or 1 for each class as truth=")
        return example.truth_labels + tuple(
            str(i) if self._numbered or not 0 <= i < len(labels) else labels[i] for i in ids
        )

    def check(self, example: Example) -> None:
        if example.region is not None or example.part_of or example.preprocess:
            raise InvalidInput("regions, parts and an example's own steps apply only to segmentation")
        if self._needs_one and len(example.truth_labels) != 1:
            raise InvalidInput(f"the example needs one true label; it has {len(example.truth_labels)}")
        for label in example.truth_labels if self._ids else ():
            if label not in self._ids:
                raise InvalidInput(f"the true label {label!r} is not one of {listing(self._ids)}")

    def source(self, example: Example) -> ImageData:
        """The image or ready prediction of an example whose truth is sound."""
        source = example.need(self._source)
        self.check(example)
        return source

    def matrix(self, examples: Sequence[Example]) -> Array:
        truth = np.zeros((len(examples), len(self._ids)), bool)
        for row, example in enumerate(examples):
            for label in example.truth_labels:
                truth[row, self._ids[label]] = True
        return truth
